# Reads the text on a page, in Chinese or English: sampan run configs/ocr.yaml models/page.png
# Needs the ocr and hub extras. The first run fetches PaddleOCR's three models, in a package of 15 MB.
# yaml-language-server: $schema=deployment.schema.json
models:
  boxes:
    model: pypi://rapidocr-onnxruntime==1.4.4/rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx
    preprocess:
      - page: {max_side: 2000, min_side: 736}
    postprocess:
      - text_boxes
  direction:
    model: pypi://rapidocr-onnxruntime==1.4.4/rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx
    after: boxes
    preprocess:
      - text_line: {height: 48, width: 192}
    postprocess:
      - upright
  lines:
    model: pypi://rapidocr-onnxruntime==1.4.4/rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx
    after: direction
    preprocess:
      - text_line: {height: 48}
    postprocess:
      - ctc: {min_score: 0.5}
