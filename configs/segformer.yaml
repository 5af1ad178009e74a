# Segmentation: sampan run configs/segformer.yaml photo.png --mask mask.png
# Needs the images extra, and an export of any SegFormer beside this file:
#   optimum-cli export onnx --model NAME configs/segformer
# yaml-language-server: $schema=deployment.schema.json
model: segformer/model.onnx
preprocess: [image: {size: 512, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}]
postprocess: [mask: {labels: segformer/config.json}]
