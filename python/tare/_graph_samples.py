"""Turns an iterable of an ONNX model's inputs into the archive that --calib or --data takes."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tare._calibration import ALL_SAMPLES, DEFAULT_SAMPLES, store
from tare._errors import InputError


def is_graph(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().endswith(".onnx")


def _zipped(members: Iterable[tuple[str, bytes]]) -> bytes:
    """The members have no date, so the same samples give the same bytes."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, data in members:
            archive.writestr(zipfile.ZipInfo(name), data)
    return contents.getvalue()


def _npy(value: Any, place: str) -> bytes:
    import numpy as np

    contents = io.BytesIO()
    try:
        np.save(contents, value.detach().cpu().numpy() if hasattr(value, "detach") else value, allow_pickle=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"it is no array of numbers: {error}", "give only the model's inputs", place=place) from error
    return contents.getvalue()


def _npz(sample: Any, place: str) -> bytes:
    arrays = sample if isinstance(sample, Mapping) else {"arr_0": sample}
    given = {name: value for name, value in arrays.items() if value is not None}
    return _zipped((f"{name}.npy", _npy(value, f"{place}[{name!r}]")) for name, value in given.items())


def file_of(samples: Any, arguments: dict[str, Any], option: str = "calib") -> Path:
    """A lone dict holds stacked arrays, or one sample."""
    wanted = arguments["calib_samples"] or DEFAULT_SAMPLES if option == "calib" else arguments["samples"] or ALL_SAMPLES
    taken = islice([samples] if isinstance(samples, Mapping) else samples, wanted if wanted > 0 else None)
    members = [(f"{index:06}.npz", _npz(sample, f"{option}[{index}]")) for index, sample in enumerate(taken)]
    if not members:
        raise InputError("it gave no sample", "check that it is not used up", place=option)
    return store(_zipped(members), ".zip")
