"""FOLDER MODEL...: prints, as JSON, each model's seconds for a held-out sample in ONNX Runtime with default options."""

import json
import sys
from functools import partial
from pathlib import Path

import onnxruntime
from best_time import best_seconds
from sample_folders import read_sample, sample_names

ROUNDS = 3

folder = Path(sys.argv[1]) / "held_out"
sample = read_sample(folder, sample_names(folder)[0])
seconds = dict.fromkeys(sys.argv[2:], float("inf"))
for _ in range(ROUNDS):
    for path in seconds:
        model = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        seconds[path] = min(seconds[path], best_seconds(50, partial(model.run, None, sample)))
print(json.dumps(seconds))
