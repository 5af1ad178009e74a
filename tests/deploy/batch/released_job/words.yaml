model: words.onnx
seed: 7
threads: 1
preprocess: [text: {tokenizer: tokenizer.json}]
postprocess: [embedding: {normalize: false}]
