# Reranking: sampan run configs/rerank.yaml "What is a sampan?" --pair "A sampan is a light boat."
# Needs the text extra, and an export beside this file:
#   optimum-cli export onnx --library transformers --model cross-encoder/ms-marco-MiniLM-L6-v2 configs/ms_marco
# yaml-language-server: $schema=deployment.schema.json
model: ms_marco/model.onnx
preprocess: [text: {tokenizer: ms_marco/tokenizer.json}]
postprocess: [score]
