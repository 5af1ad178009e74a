# Speech to text: sampan run configs/whisper.yaml speech.mp3
# Needs the audio and text extras, and an export beside this file:
#   optimum-cli export onnx --model openai/whisper-tiny configs/whisper_tiny
# yaml-language-server: $schema=deployment.schema.json
model: whisper_tiny/encoder_model.onnx
preprocess: [audio: {features: log_mel}]
postprocess:
  - transcribe: {decoder: whisper_tiny/decoder_model_merged.onnx, tokenizer: whisper_tiny/tokenizer.json, times: true}
