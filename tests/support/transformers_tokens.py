"""Prints the greedy tokens of `transformers`: transformers_tokens.py REPOSITORY CLASS FOLDER

It runs among the exporters. FOLDER has request.json, and perhaps audio.npy, whose features it writes there.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

repository, loader, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
request = json.loads((folder / "request.json").read_text())
inputs = {name: torch.tensor([ids]) for name, ids in request["inputs"].items()}
if (folder / "audio.npy").exists():
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    features = extractor(np.load(folder / "audio.npy"), sampling_rate=16000, return_tensors="pt").input_features
    np.save(folder / "features.npy", inputs.setdefault("input_features", features).numpy())
model = getattr(transformers, loader).from_pretrained(repository, dtype=torch.float32)
# Plain greedy search, without the penalties and suppressed tokens of the model's own settings.
model.generation_config = transformers.GenerationConfig(
    max_new_tokens=request["count"], eos_token_id=request["stop"], pad_token_id=request["stop"]
)
prompt = inputs.get("decoder_input_ids", inputs.get("input_ids"))
model.generation_config.decoder_start_token_id = int(prompt[0, 0])
text = transformers.GenerationMixin.generate(model, **inputs, attention_mask=None)
print(json.dumps(text[0, prompt.shape[1] :].tolist()))
