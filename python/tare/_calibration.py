"""Turns an iterable of samples into the file that --calib or --data takes."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from tare import _embedding
from tare._errors import InputError, MachineError

ALL_SAMPLES = -1
DEFAULT_SAMPLES = 128
_CHAT_KEYS = (
    "messages",
    "conversations",
    "conversation",
    "instruction",
    "prompt",
    "question",
    "completion",
    "input",
    "request",
)
_FORMS = "give a text, token ids, chat messages, or a dict with `text`, `input_ids`, `messages` or `inputs_embeds`"


class _Array(Protocol):
    def tolist(self) -> Any: ...


Sample = str | Sequence[int] | _Array | Sequence[Mapping[str, Any]] | Mapping[str, Any]


def _plain(value: Any) -> Any:
    """Without NumPy's and torch's types, and without the batch of one that a tokenizer puts around its ids."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return value
    items = [_plain(item) for item in value]
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _as_json(value: Any) -> Any:
    """What is neither JSON nor an array, such as a picture, is left out."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else None


def _record(sample: Any, place: str) -> dict[str, Any]:
    given = sample
    if not isinstance(sample, Mapping):
        value = _plain(sample)
        is_chat = value and _is_list_of(Mapping, value)
        sample = {"text" if isinstance(value, str | None) else "messages" if is_chat else "input_ids": value}
    if sample.get("inputs_embeds") is not None:
        return {"inputs_embeds": store(_embedding.serialized(sample, place), ".safetensors").name}
    if any(str(key).startswith("pixel_values") for key in sample):
        cause = "it has pixel_values, and its ids alone say nothing of those pictures"
        raise InputError(cause, "pass the samples through tare.embed", place=place)
    if _is_list_of(int, ids := _plain(sample.get("input_ids"))):
        mask = _plain(sample.get("attention_mask"))
        if mask is None:
            return {"input_ids": ids}
        if _is_list_of(int, mask) and len(mask) == len(ids):
            return {"input_ids": [token for token, attended in zip(ids, mask, strict=True) if attended]}
        raise InputError("its attention_mask does not match its input_ids", "give one entry per id", place=place)
    if isinstance(sample.get("text"), str):
        return {"text": sample["text"]}
    if any(_plain(sample.get(key)) for key in _CHAT_KEYS):
        return dict(sample)
    if sample.keys() & {"text", *_CHAT_KEYS} and not _plain(sample.get("text")):
        return {"text": ""}
    raise InputError(f"{given!r:.200} is not a sample", _FORMS, place=place)


def _lines(samples: Iterable[Sample], column: str | None, option: str) -> Iterator[bytes]:
    """Leaves out what is too short for a window, as the blank lines of a data set are."""
    for index, sample in enumerate(samples):
        if column is not None and not (isinstance(sample, Mapping) and column in sample):
            raise InputError(f"it has no column {column!r}", "check the column's name", place=f"{option}[{index}]")
        chosen = sample[column] if column is not None and isinstance(sample, Mapping) else sample
        record = _record(chosen, f"{option}[{index}]")
        is_whole = record.keys() & {*_CHAT_KEYS, "inputs_embeds"}
        if is_whole or record.get("text", "").strip() or len(record.get("input_ids", ())) > 1:
            yield json.dumps(record, default=_as_json).encode() + b"\n"


def _cache() -> Path:
    if own := os.environ.get("TARE_CACHE"):
        return Path(own)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tare"


def store(contents: bytes, ending: str) -> Path:
    """Under its hash, so that the same samples make the same command: one that resumes, and that a report can give."""
    file = _cache().absolute() / "calibration" / f"{hashlib.sha256(contents).hexdigest()[:32]}{ending}"
    try:
        if not (file.is_file() and file.read_bytes() == contents):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                draft = Path(scratch) / file.name
                draft.write_bytes(contents)
                draft.replace(file)
    except OSError as error:
        remedy = "set TARE_CACHE to a folder that can be written"
        raise MachineError(f"cannot write the samples: {error.strerror}", remedy, str(file)) from error
    return file


def file_of(samples: Iterable[Sample], arguments: dict[str, Any], option: str = "calib") -> Path:
    """Each sample gives at least one window, so one is taken for each window wanted. It uses up the column."""
    prefix = "calib_" if option == "calib" else ""
    if isinstance(samples, Mapping | bytes) or not (isinstance(samples, Iterable) or hasattr(samples, "__getitem__")):
        raise TypeError(f"{option} must be a path, a name or an iterable of samples, not {type(samples).__name__}")
    column, arguments[f"{prefix}column"] = arguments[f"{prefix}column"], None
    if arguments.get("dry_run") and not isinstance(samples, Sequence):
        return Path(os.devnull)  # Reading would use the samples up, so the dry run learns only that there is a file.
    wanted = arguments.get(f"{prefix}samples") or DEFAULT_SAMPLES
    takes_all = option == "data" and wanted == ALL_SAMPLES
    lines = list(islice(_lines(samples, column, option), None if takes_all else max(1, wanted)))
    if not lines:
        raise InputError("it gave no sample of at least 2 tokens", "check that it is not used up", place=option)
    return store(b"".join(lines), ".jsonl")
