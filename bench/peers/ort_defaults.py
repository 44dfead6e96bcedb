"""FOLDER METHOD...: writes FOLDER/METHOD.onnx with one of ONNX Runtime's quantizers, at its default settings."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.onnx_model import ONNXModel
from sample_folders import Sample

folder = Path(sys.argv[1])
source = folder / "model.onnx"


class Reader:
    def __init__(self) -> None:
        self.files = iter(sorted((folder / "calibration").iterdir()))

    def get_next(self) -> Sample | None:
        file = next(self.files, None)
        return dict(np.load(file)) if file else None


for method in sys.argv[2:]:
    out = folder / f"{method}.onnx"
    if method == "dynamic":
        # Without this option it leaves a merged decoder as it is.
        quantize_dynamic(source, out, extra_options={"EnableSubgraph": True})
    elif method == "static":
        quantize_static(source, out, Reader())
    else:
        # It takes only MatMul, and GPT-2's layers are exported as Gemm.
        model = ONNXModel(onnx.load(source))
        model.replace_gemm_with_matmul()
        spared = [node.name for node in model.nodes() if "lm_head" in node.name and method == "nbits_without_head"]
        quantizer = MatMulNBitsQuantizer(model.model, nodes_to_exclude=spared)
        quantizer.process()
        quantizer.model.save_model_to_file(str(out))
