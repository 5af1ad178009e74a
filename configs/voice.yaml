# Finds speech: sampan run configs/voice.yaml speech.mp3
# Needs the audio and hub extras. The first run fetches Silero's package.
# yaml-language-server: $schema=deployment.schema.json
model: pypi://silero-vad==6.2.3/silero_vad/data/silero_vad.onnx
preprocess: [audio: {input: input, rate: 16000}]
postprocess: [voice]
