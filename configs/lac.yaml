# Cuts Chinese text into words and tags them, with a Paddle model over LoD: sampan run configs/lac.yaml 百度是一家高科技公司
# Needs the hub extra. The first run fetches Baidu's LAC, in a package of 65 MB.
# yaml-language-server: $schema=deployment.schema.json
model: pypi://lac==2.1.2/LAC/lac_model/model
preprocess:
  - characters:
      vocabulary: pypi://lac==2.1.2/LAC/lac_model/conf/word.dic
      replace: pypi://lac==2.1.2/LAC/lac_model/conf/q2b.dic
      unknown: OOV
postprocess:
  - tags: {labels: "pypi://lac==2.1.2/LAC/lac_model/conf/tag.dic", group: true}
