"""Samples for an ONNX model, kept as FOLDER/<input name>/<sample>.npy."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

type Sample = dict[str, npt.NDArray[Any]]


def write_samples(folder: Path, samples: Iterable[Sample]) -> None:
    """An array that the sample before also held becomes a hard link."""
    folder.mkdir()
    previous: Sample = {}
    for index, sample in enumerate(samples):
        for name, array in sample.items():
            path = folder / name / f"{index:03}.npy"
            path.parent.mkdir(exist_ok=True)
            if array is previous.get(name):
                path.hardlink_to(path.with_stem(f"{index - 1:03}"))
            else:
                np.save(path, array)
        previous = sample


def sample_names(folder: Path) -> list[str]:
    return sorted({path.name for path in folder.glob("*/*.npy")})


def read_sample(folder: Path, name: str) -> Sample:
    return {tensor.name: np.load(tensor / name) for tensor in folder.iterdir()}
