# Sentence embeddings: sampan run configs/minilm.yaml "A sampan is a light boat."
# Needs the text and hub extras. The first run fetches 90 MB.
# yaml-language-server: $schema=deployment.schema.json
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
warmup: [[1, 16]]
preprocess:
  - text: {tokenizer: "hf://Xenova/all-MiniLM-L6-v2/tokenizer.json", max_length: 256}
postprocess:
  - embedding: {pooling: mean, normalize: true}
