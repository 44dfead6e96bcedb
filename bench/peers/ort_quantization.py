"""FOLDER FLOAT.onnx TARE.onnx OUT [METHOD...]: quantizes with ONNX Runtime the tensors that tare's model quantizes.

Writes OUT/<method>.onnx. Prints, as JSON, how many tensors each side rounds, and the MinMax job's seconds.
"""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import onnx
import onnxruntime.tools.symbolic_shape_infer  # noqa: F401 (or else preprocessing would import it while timed)
from best_time import best_seconds
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType, quant_pre_process, quantize_static
from onnxruntime.quantization.calibrate import CalibraterBase
from same_tensors import Rounded, keep_only, producers, rounded_by_tare
from sample_folders import Sample, read_sample, sample_names

METHODS = ("MinMax", "Percentile", "Entropy")
HISTOGRAM_STRIDE = 16
PER_CHANNEL_OPSET = 13


class Reader:
    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, sample_names(folder)
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.names)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.samples = (read_sample(self.folder, name) for name in self.names[start_index:end_index])

    def get_next(self) -> Sample | None:
        return next(self.samples, None)


def masked_tensors(graph: onnx.GraphProto) -> set[str]:
    """The sums that a Softmax reads, the masks in them, and what those are made from."""
    made_by, scores = producers(graph), set[str]()
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm") or scores.intersection(node.input):
            scores.update(node.output)
    masked = set()
    for softmax in (node for node in graph.node if node.op_type == "Softmax"):
        total = made_by[softmax.input[0]]
        if total.op_type == "Flatten":  # left by an upgrade from opset 11
            total = made_by[total.input[0]]
        if total.op_type == "Add":
            masked |= {softmax.input[0], total.output[0], *(name for name in total.input if name not in scores)}
    for node in reversed(graph.node):
        if (masked - scores).intersection(node.output):
            masked.update(node.input)
    return masked


class Peer:
    def __init__(self, source: Path, samples: Path, rounded: Rounded, out: Path) -> None:
        self.source, self.samples, self.out = source, samples, out
        self.preprocessed = out / "preprocessed.onnx"
        self.symbolic = True
        try:
            self.preprocess()
        except Exception:  # The bare type is what symbolic shape inference raises where it gives up.
            self.symbolic = False
            self.preprocess()
        self.graph = onnx.load(self.preprocessed).graph
        self.masked = masked_tensors(self.graph)
        # A Gather's output would take the scale of its whole table, even of one that is to stay float.
        tables = rounded.activations | rounded.tables
        self.excluded = [
            node.name
            for node in self.graph.node
            if self.masked.intersection([*node.input, *node.output])
            or (node.op_type == "Gather" and node.input[0] not in tables)
        ]
        # By default a left-hand weight gets its scales along the axis that is summed over.
        self.overrides = {
            node.input[0]: [{"quant_type": QuantType.QInt8, "symmetric": True, "axis": 0}]
            for node in self.graph.node
            if node.op_type == "MatMul" and node.input[0] in rounded.weights
        }

    def preprocess(self) -> None:
        quant_pre_process(self.source, self.preprocessed, skip_symbolic_shape=not self.symbolic)

    def quantize(self, method: str) -> None:
        reader = Reader(self.samples)
        # A Relu that is folded into a range would go with the range's Q/DQ pair.
        options = {"QDQKeepRemovableActivations": True, "TensorQuantOverrides": self.overrides}
        stride = {} if method == "MinMax" else {"CalibStridedMinMax": math.gcd(len(reader), HISTOGRAM_STRIDE)}
        select = CalibraterBase.select_tensors_to_calibrate

        def unmasked(calibrator: CalibraterBase, model: onnx.ModelProto) -> tuple[set[str], dict[str, Any]]:
            """The calibrators also observe excluded nodes, and a histogram fails on a mask's range."""
            tensors, types = select(calibrator, model)
            return tensors - self.masked, types

        with patch.object(CalibraterBase, "select_tensors_to_calibrate", unmasked):
            quantize_static(
                self.preprocessed,
                self.out / f"{method}.onnx",
                reader,
                quant_format=QuantFormat.QDQ,
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                nodes_to_exclude=self.excluded,
                calibrate_method=CalibrationMethod[method],
                extra_options=options | stride,
            )

    def whole_job(self) -> None:
        self.preprocess()
        self.quantize("MinMax")


def main(folder: Path, source: Path, tare: Path, out: Path, methods: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    model = onnx.load(source)
    rounded = rounded_by_tare(model.graph, onnx.load(tare).graph)
    if any(not opset.domain and opset.version < PER_CHANNEL_OPSET for opset in model.opset_import):
        source = out / "upgraded.onnx"
        onnx.save(onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET), source)
    peer = Peer(source, folder / "calibration", rounded, out)
    report: dict[str, object] = {"tare": rounded.counts()}
    for method in methods:
        if method == "MinMax":
            report["seconds"] = best_seconds(2, peer.whole_job)
        else:
            peer.quantize(method)
        model = onnx.load(out / f"{method}.onnx")
        kept = keep_only(rounded, model.graph, peer.graph)
        onnx.save(model, out / f"{method}.onnx")
        report |= {"peer": kept.counts(), "only_tare": sorted(rounded.names() - kept.names())}
    print(json.dumps(report))


if __name__ == "__main__":
    folder, source, tare, out = (Path(word).resolve() for word in sys.argv[1:5])
    os.chdir(folder)  # Preprocessing leaves files in the working folder when its shape inference fails.
    main(folder, source, tare, out, sys.argv[5:] or list(METHODS))
