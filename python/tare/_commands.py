"""One function per command. Each parameter is the option of that name, and None is the option's default."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from tare import _calibration, _graph_samples, _native
from tare._report import Progress, Report

_Path = str | os.PathLike[str]
_Size = str | int  # Such as "2G", or bytes.
_Sink = Callable[[Progress], object]


def _for_native(parameters: Mapping[str, Any]) -> dict[str, Any]:
    arguments = dict(parameters)
    for name in ("max_memory", "shard_size", "size"):
        if isinstance(arguments.get(name), int):
            arguments[name] = str(arguments[name])
    if isinstance(arguments.get("target"), list | tuple):
        arguments["target"] = ",".join(arguments["target"])
    for name in ("progress", "on_text"):
        if arguments.get(name) is not None and not callable(arguments[name]):
            raise TypeError(f"{name} must be a function, not {arguments[name]!r}")
    if (sink := arguments["progress"]) is not None:
        arguments["progress"] = lambda task, done, left: sink(Progress(task, done, left if left >= 0 else None))
    return arguments


def _report(result: tuple[str, str, list[str], bool]) -> Report:
    text, summary, notes, passed = result
    return Report(json.loads(text), summary, notes, passed)


def _as_typed(value: object) -> str:
    """As it would be written after a flag."""
    if isinstance(value, list | tuple):
        return " ".join(map(_as_typed, value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _assignments(name: str, fields: Mapping[str, object] | None) -> list[str]:
    if not isinstance(fields, Mapping | None):
        raise TypeError(f"{name} must be a dict of fields, not {fields!r}")
    return [f"{field}={_as_typed(value)}" for field, value in (fields or {}).items()]


def quantize(
    model: _Path,
    output: _Path | None = None,
    *,
    revision: str | None = None,
    algo: str | None = None,
    formats: Sequence[str] | None = None,
    bits: float | None = None,
    size: _Size | None = None,
    recipe: _Path | None = None,
    kv_cache: str | None = None,
    layout: str | None = None,
    target: str | Sequence[str] | None = None,
    gpu: str | None = None,
    method: str | None = None,
    transforms: bool = False,
    distill_tokens: int | None = None,
    adapter: _Path | None = None,
    group_size: int | None = None,
    scale_fmt: str | None = None,
    scope: str | None = None,
    exclude: Sequence[str] | None = None,
    calib: _Path | Iterable[_calibration.Sample] | None = None,
    calib_samples: int | None = None,
    calib_length: int | None = None,
    calib_split: str | None = None,
    calib_column: str | None = None,
    calib_order: str | None = None,
    shard_size: _Size | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Writes a quantized checkpoint of a folder or a hub model, or a quantized ONNX model.

    `calib` is a file, a folder, a data set on the hub, "self", "builtin", "none", or any iterable of texts, token ids
    or chats, or of samples with `inputs_embeds`. For an ONNX model, each sample is a dict of arrays. It is read no
    further than is needed.
    """
    arguments = _for_native(locals())
    if calib is not None and not isinstance(calib, str | os.PathLike):
        is_graph = _graph_samples.is_graph(model)
        arguments["calib"] = (_graph_samples if is_graph else _calibration).file_of(calib, arguments)
    return _report(_native.quantize(arguments))


def compare(
    model: _Path,
    *,
    revision: str | None = None,
    gpu: str | None = None,
    algo: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    calib: _Path | Iterable[_calibration.Sample] | None = None,
    calib_split: str | None = None,
    calib_column: str | None = None,
    calib_order: str | None = None,
    dry_run: bool = False,
    html: _Path | None = None,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Sets schemes side by side for a model and a GPU, and recommends one. `calib` is as for `quantize`."""
    arguments = _for_native(locals())
    if calib is not None and not isinstance(calib, str | os.PathLike):
        arguments["calib"] = _calibration.file_of(calib, arguments)
    return _report(_native.compare(arguments))


def inspect(
    path: _Path,
    *,
    revision: str | None = None,
    gpu: str | None = None,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Says what a checkpoint or a lone config, index, reference table, safetensors or ONNX file is."""
    return _report(_native.inspect(_for_native(locals())))


def verify(
    checkpoint: _Path,
    *,
    revision: str | None = None,
    against: _Path | None = None,
    target: str | Sequence[str] | None = None,
    gpu: str | None = None,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Finds faults in a checkpoint that would load all the same. They are not raised: the report is then false."""
    return _report(_native.verify(_for_native(locals())))


def convert(
    checkpoint: _Path,
    output: _Path,
    *,
    layout: str | None = None,
    adapter: _Path | None = None,
    revision: str | None = None,
    shard_size: _Size | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Stores a checkpoint's codes in another layout, with no second rounding, or rewrites an adapter for it."""
    return _report(_native.convert(_for_native(locals())))


def evaluate(
    model: _Path,
    *,
    task: str | None = None,
    revision: str | None = None,
    against: _Path | None = None,
    target: str | None = None,
    gpu: str | None = None,
    data: _Path | Iterable[_calibration.Sample] | None = None,
    samples: int | Literal["all"] | None = None,
    length: int | None = None,
    split: str | None = None,
    column: str | None = None,
    order: str | None = None,
    chat: bool = False,
    system: str | None = None,
    protocol: str | None = None,
    shots: int | None = None,
    batch_size: int | None = None,
    answers: _Path | None = None,
    html: _Path | None = None,
    max_loss: float | None = None,
    references: _Path | None = None,
    reference_model: str | None = None,
    reference_spec: Mapping[str, object] | None = None,
    record: bool = False,
    temperature: float | None = None,
    top_p: float | None = None,
    attention_window: int | None = None,
    kv_cache: str | None = None,
    speculate: str | None = None,
    draft: _Path | None = None,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Measures a model, alone or against its source, as `tare eval` does. The report is false if a gate fails."""
    arguments = _for_native(locals())
    arguments["samples"] = _calibration.ALL_SAMPLES if samples == "all" else samples
    if data is not None and not isinstance(data, str | os.PathLike):
        is_graph = _graph_samples.is_graph(model) or _graph_samples.is_graph(against)
        arguments["data"] = (_graph_samples if is_graph else _calibration).file_of(data, arguments, "data")
    arguments["reference_spec"] = _assignments("reference_spec", reference_spec)
    return _report(_native.evaluate(arguments))


def generate(
    model: _Path,
    *,
    prompt: str | Iterable[str],
    chat: bool = False,
    system: str | None = None,
    revision: str | None = None,
    max_tokens: int | None = None,
    on_text: Callable[[str], object] | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    attention_window: int | None = None,
    kv_cache: str | None = None,
    speculate: str | None = None,
    draft: _Path | None = None,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Continues a text, or answers a chat. `on_text` is given the new text as it comes.

    With `chat`, `prompt` may be an iterable of the user's turns. Each is taken once the one before it is answered.
    """
    arguments = _for_native(locals()) | {"turns": None}
    if chat and not isinstance(prompt, str):
        turns = iter(prompt)
        arguments |= {"prompt": None, "turns": lambda: next(turns, None)}
    return _report(_native.generate(arguments))


def build(
    config: _Path | None = None,
    *,
    input: _Path | None = None,
    output_dir: _Path | None = None,
    output_name: str | None = None,
    settings: Mapping[str, object] | None = None,
    method: str | None = None,
    steps: Sequence[str] | None = None,
    target_cosine: float | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    device: str | None = None,
    max_memory: _Size | None = None,
    compute: str | None = None,
    seed: int = 0,
    progress: _Sink | None = None,
) -> Report:
    """Quantizes an ONNX model as a Pulsar2 config says. `settings` are other flags, as in {"compiler.check": 2}."""
    arguments = _for_native(locals())
    arguments["settings"] = _assignments("settings", settings)
    return _report(_native.build(arguments))
