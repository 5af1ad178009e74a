# Object detection: sampan run configs/detr.yaml photo.png --draw found.png
# Needs the images extra, and an export beside this file:
#   optimum-cli export onnx --model facebook/detr-resnet-50 configs/detr
# yaml-language-server: $schema=deployment.schema.json
model: detr/model.onnx
preprocess:
  - image:
      size: 800
      fit: shortest
      longest: 1333
      rounding: down
      scale: 1/255
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]
postprocess: [boxes: {layout: detr, labels: detr/config.json}]
