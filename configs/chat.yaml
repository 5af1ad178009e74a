# Text generation: sampan run configs/chat.yaml "What is the capital of France?"
# Needs the text extra, and an export beside this file:
#   optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct configs/smollm
# yaml-language-server: $schema=deployment.schema.json
model: smollm/model.onnx
preprocess: [prompt: {tokenizer: smollm/tokenizer.json, template: smollm/chat_template.jinja}]
postprocess: [generate: {max_new_tokens: 256, stop: 2}]
