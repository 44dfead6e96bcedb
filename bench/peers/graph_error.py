"""FOLDER MODEL...: prints, as JSON, each model's mean 1 - cosine against the float model on the held-out samples.

Only the float model's first output counts.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnxruntime
from sample_folders import read_sample, sample_names


def open_model(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def directions(model: onnxruntime.InferenceSession, output: str, folder: Path) -> Iterator[npt.NDArray[np.float64]]:
    for name in sample_names(folder):
        values = model.run([output], read_sample(folder, name))[0].astype(np.float64).ravel()
        yield values / np.linalg.norm(values)


def errors(folder: Path, models: list[str]) -> dict[str, float]:
    source = open_model(folder / "model.onnx")
    output = source.get_outputs()[0].name
    expected = list(directions(source, output, folder / "held_out"))

    def error(model: str) -> float:
        found = directions(open_model(Path(model)), output, folder / "held_out")
        return float(np.mean([1 - a @ b for a, b in zip(expected, found, strict=True)]))

    return {model: error(model) for model in models}


if __name__ == "__main__":
    print(json.dumps(errors(Path(sys.argv[1]), sys.argv[2:])))
