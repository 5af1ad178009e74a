# Classifies a picture of one handwritten digit, offline: sampan run configs/digits.yaml models/seven.png
# yaml-language-server: $schema=deployment.schema.json
model: ../models/digits.onnx
threads: 2
l3_size: 16MB
l3_autotune: true
preprocess:
  - image: {size: [8, 8], color: gray}
postprocess:
  - top_k: {k: 3, softmax: true, labels: ../models/digits.txt}
