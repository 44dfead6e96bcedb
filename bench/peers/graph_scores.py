"""FOLDER MODEL...: prints a line of JSON for each model, with its scores against FOLDER/model.onnx on the held-out
samples. Lower is better in all of them."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
from scipy.special import log_softmax

TIMED_SAMPLES, ROUNDS = 4, 5

type Outputs = list[npt.NDArray[Any]]


def open_model(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def distance(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> float:
    a, b = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    return float(1 - a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))


def other_labels(source: Outputs, own: Outputs) -> float:
    return float(np.mean(source[0].argmax(-1) != own[0].argmax(-1)))


def box_error(source: Outputs, own: Outputs) -> float:
    """Only the queries in which the source finds an object count."""
    found = source[0][0].argmax(-1) != source[0].shape[-1] - 1
    boxes = np.stack([source[1][0, found], own[1][0, found]])
    centers, sizes = boxes[..., :2], boxes[..., 2:]
    common = np.clip((centers + sizes / 2).min(0) - (centers - sizes / 2).max(0), 0, None).prod(-1)
    return float(1 - np.mean(common / (sizes.prod(-1).sum(0) - common))) if found.any() else np.nan


def divergence(source: Outputs, own: Outputs) -> float:
    wanted, got = log_softmax(source[0], -1), log_softmax(own[0], -1)
    return float((np.exp(wanted) * (wanted - got)).sum(-1).mean())


TASKS: dict[str, dict[str, Callable[[Outputs, Outputs], float]]] = {
    "minilm": {"1 - cosine of the sentence": lambda source, own: distance(source[0].mean(1), own[0].mean(1))},
    "distilbert": {"share of other labels": other_labels},
    "dinov2": {"1 - cosine of the class token": lambda source, own: distance(source[0][:, 0], own[0][:, 0])},
    "resnet50": {"share of other labels": other_labels},
    "detr": {"share of other labels": other_labels, "1 - IoU of the boxes": box_error},
    "gpt2": {"KL": divergence},
}


def print_scores(folder: Path, files: list[Path]) -> None:
    samples = [dict(np.load(file)) for file in sorted((folder / "held_out").iterdir())]
    measures = {"1 - cosine": lambda source, own: distance(source[0], own[0])} | TASKS.get(folder.name, {})
    source, *models = map(open_model, [folder / "model.onnx", *files])
    scores = np.zeros((len(models), len(measures), len(samples)))
    for index, sample in enumerate(samples):
        expected = source.run(None, sample)
        for own, model in zip(scores, models, strict=True):
            outputs = model.run(None, sample)
            own[:, index] = [measure(expected, outputs) for measure in measures.values()]
    seconds = np.zeros((len(models), min(TIMED_SAMPLES, len(samples)), ROUNDS))
    for turn, index, place in np.ndindex(seconds.shape[::-1]):
        start = time.process_time()
        models[place].run(None, samples[index])
        seconds[place, index, turn] = time.process_time() - start
    for file, own, times in zip(files, scores, seconds, strict=True):
        costs = {"MB": file.stat().st_size / 1e6, "ms": 1000 * times.min(-1).mean()}
        print(json.dumps(dict(zip(measures, np.nanmean(own, -1), strict=True)) | costs))


if __name__ == "__main__":
    print_scores(Path(sys.argv[1]), [Path(file) for file in sys.argv[2:]])
