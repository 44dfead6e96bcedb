"""ONNX models at 8 bits, beside ONNX Runtime's quantize_static on the same samples and tensors."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD, Row, Run, peer, run

METHODS = ("MinMax", "Percentile", "Entropy")
ROUNDS = 3


def prepare(model: str, folder: Path, samples: int = 64) -> Path:
    peer("graph_samples.py", model, folder, samples)
    return folder


def build(folder: Path, out: Path, *options: str) -> Run:
    files = ["--config", folder / "config.json", "--input", folder / "model.onnx", "--output_dir", out]
    return run(BUILD / "tare", "build", *files, "--json", "--overwrite", *options)


def measure(script: str, folder: Path, *models: Path) -> list[float]:
    figures = json.loads(peer(script, folder, *models).output)
    return [figures[str(model)] for model in models]


def compare(title: str, folder: Path, scratch: Path) -> Iterator[Row]:
    """Leaves the model of `--method max` in scratch/plain."""
    plain, usual, best, theirs = (scratch / name for name in ("plain", "usual", "best", "peer"))
    seconds = min(build(folder, plain, "--method", "max").seconds for _ in range(ROUNDS))
    build(folder, plain, "--method", "max", "--debug.dump_frontend_graph", "true")
    usual_seconds = build(folder, usual).seconds
    build(folder, best, "--method", "best")
    graphs = plain / "frontend" / "optimized.onnx", plain / "model.quant.onnx"
    report = json.loads(peer("ort_quantization.py", folder, *graphs, theirs, *METHODS).output.splitlines()[-1])

    models = [out / "model.quant.onnx" for out in (plain, usual, best)]
    models += [theirs / f"{method}.onnx" for method in METHODS]
    plain_error, usual_error, error, *errors = measure("graph_error.py", folder, *models)
    least, method = min(zip(errors, METHODS, strict=True))
    rounds = "{activations} activations and {constants} constants rounded".format_map
    yield Row(
        f"{title} at 8 bits, held-out 1 - cosine, against quantize_static",
        f"{error:.2e} ({rounds(report['tare'])})",
        f"{least:.2e} ({method}; {rounds(report['peer'])})",
        least / error,
        4 / 3,
    )
    usual_figures = f"{usual_error:.2e} in {usual_seconds:.1f} s"
    yield Row("The default, against `--method max`", usual_figures, f"{plain_error:.2e}", plain_error / usual_error, 1)
    yield Row(
        "Its time with `--method max`", f"{seconds:.1f} s", f"{report['seconds']:.1f} s", report["seconds"] / seconds, 1
    )


def whisper(scratch: Path) -> Iterator[Row]:
    yield from compare("Whisper-tiny's decoder", prepare("whisper", scratch / "source"), scratch)


def resnet(scratch: Path) -> Iterator[Row]:
    folder = prepare("resnet", scratch / "source")
    yield from compare("ResNet-18", folder, scratch)
    ours, theirs = measure("graph_speed.py", folder, scratch / "plain" / "model.quant.onnx", folder / "model.onnx")
    name = "U8 ResNet-18 in ONNX Runtime, against the float one"
    yield Row(name, f"{ours * 1000:.1f} ms", f"{theirs * 1000:.1f} ms", theirs / ours, 1.5)


def minilm(scratch: Path) -> Iterator[Row]:
    yield from compare("MiniLM", prepare("minilm", scratch / "source"), scratch)


def samples(scratch: Path) -> Iterator[Row]:
    folders = [prepare("resnet", scratch / str(count), count) for count in (200, 20)]
    for options in ("--method max --quant.calibration_method KL", "--method best"):
        many, few = (build(folder, scratch / "out", *options.split()).peak_megabytes for folder in folders)
        name = f"Peak memory for ResNet-18 with `{options}`, 200 samples against 20"
        yield Row(name, f"{many:,.0f} MB", f"{few:,.0f} MB", few / many, 1 / 1.2)
