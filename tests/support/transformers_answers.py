"""Prints what a pipeline of transformers gives: TASK REPOSITORY ITEM SETTINGS, the last two as JSON."""

import json
import sys

import numpy as np
from transformers import pipeline

task, repository, item, settings = *sys.argv[1:3], *map(json.loads, sys.argv[3:])
if task == "sentences":
    from sentence_transformers import SentenceTransformer

    answer = SentenceTransformer(repository).encode(item)
else:
    answer = pipeline(task, repository)(np.load(item) if str(item).endswith(".npy") else item, **settings)
print(json.dumps(answer, default=lambda value: np.asarray(value).tolist()))
