"""FOLDER METHOD...: writes FOLDER/METHOD.onnx with one of ONNX Runtime's quantizers, with the defaults but for
what the method's name says."""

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
    per_channel = method.endswith("_per_channel")
    if method.startswith("dynamic"):
        # Without EnableSubgraph it leaves a merged decoder as it is.
        quantize_dynamic(source, out, per_channel=per_channel, extra_options={"EnableSubgraph": True})
    elif method.startswith("static"):
        given = onnx.load(source)
        if per_channel:
            # Below opset 13 it writes a DequantizeLinear with an axis, which ONNX Runtime then refuses.
            given = onnx.version_converter.convert_version(given, 14)
        quantize_static(given, out, Reader(), per_channel=per_channel)
    else:
        # It takes only MatMul, and GPT-2's layers are exported as Gemm.
        model = ONNXModel(onnx.load(source))
        model.replace_gemm_with_matmul()
        spared = [node.name for node in model.nodes() if "lm_head" in node.name and method == "nbits_without_head"]
        quantizer = MatMulNBitsQuantizer(model.model, nodes_to_exclude=spared)
        quantizer.process()
        quantizer.model.save_model_to_file(str(out))
