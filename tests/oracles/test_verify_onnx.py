"""`tare verify` passes what ONNX Runtime's quantizers and tare write, and finds faults put into those files."""

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from onnx import numpy_helper
from onnx_graphs import Quantized, error_between, model_of, node, normal, port, samples_for
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def network():
    nodes = [node("Conv", "x k shift", "c"), node("Relu", "c", "r"), node("Reshape", "r rows", "f")]
    nodes += [node("MatMul", "f a", "p"), node("Tanh", "p", "t"), node("Gemm", "t b bias", "y", transB=1)]
    spread = np.geomspace(0.2, 2, 32).astype(np.float32)
    constants = {"k": normal(8, 3, 3, 3, scale=0.2), "shift": normal(8), "rows": np.array([-1, 32])}
    constants |= {"a": normal(32, 32, scale=0.1) * spread, "b": normal(40, 32), "bias": normal(40)}
    return model_of(nodes, [port("x", [1, 3, 10, 10])], [port("y", [16, 40])], constants, 21)


class Reader:
    def __init__(self, model):
        feeds = iter(samples_for(model))
        self.get_next = lambda: next(feeds, None)


def static(source, out, **options):
    quantize_static(source, out, Reader(onnx.load(source)), **options)


def nbits(source, out, **options):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(out))


@pytest.fixture
def files(tmp_path):
    onnx.save(network(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx", tmp_path / "theirs.onnx"


@pytest.mark.parametrize(
    ("quantizer", "options", "linears", "limit"),
    [
        (static, {}, 3, 0.03),
        (static, {"per_channel": True, "activation_type": QuantType.QUInt16}, 3, 0.01),
        (static, {"per_channel": True, "extra_options": {"AddQDQPairToWeight": True}}, 3, 0.01),
        (static, {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}, 3, 0.03),
        (static, {"quant_format": QuantFormat.QOperator, "per_channel": True}, 3, 0.01),
        (quantize_dynamic, {"weight_type": QuantType.QUInt8}, 3, 0.03),
        (quantize_dynamic, {"per_channel": True}, 3, 0.01),
        (nbits, {}, 1, 0.1),
        (nbits, {"is_symmetric": True}, 1, 0.1),
        (nbits, {"is_symmetric": True, "quant_format": QuantFormat.QDQ}, 1, 0.1),
    ],
)
def test_onnx_runtimes_files_pass(quantizer, options, linears, limit, files, tare):
    quantizer(*files, **options)
    report = tare("verify", files[1], "--against", files[0])
    assert all("VNNI" in own["message"] for own in report["findings"])
    assert (report["layout"], report["notes"], len(report["weight_errors"])) == ("onnx", [], linears)
    assert all(0.001 < own < limit for own in report["weight_errors"].values())


def test_the_errors_are_numpys_and_saturation_is_named(files, tare):
    static(*files, per_channel=True)
    report = tare("verify", files[1], "--against", files[0])
    codes, scales, _ = Quantized(files[1]).stored("/p", 1)
    wanted = numpy_helper.to_array(network().graph.initializer[3])
    assert report["weight_errors"]["/p"] == pytest.approx(
        np.linalg.norm(codes * scales - wanted) / np.linalg.norm(wanted)
    )
    assert "saturate in 3 layers" in report["findings"][0]["message"]
    static(*files, per_channel=True, reduce_range=True)
    assert tare("verify", files[1])["findings"] == []


@pytest.mark.parametrize("make", [network, graphs.block, graphs.convnet, graphs.residual_stream])
def test_tares_own_files_pass(make, tare, tmp_path):
    job = graphs.write_job(tmp_path, make(), samples_for(make()))
    own = ["quantize", tmp_path / "model.onnx", "-o", tmp_path / "out", "--calib", tmp_path / "x.tar.gz", "--overwrite"]
    for arguments in (job, [*job, "--method", "best", "--steps", "equalization"], own):
        tare(*arguments)
        report = tare("verify", tmp_path / "out", "--against", tmp_path / "model.onnx")
        assert report["findings"] == []
        assert 0 < max(report["weight_errors"].values()) < 0.2
    assert tare("inspect", tmp_path / "out")["kind"] == "onnx"


def changed(name, change):
    def damage(model):
        tensor = next(own for own in model.graph.initializer if own.name == name)
        value = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(value), value.dtype), name))

    return damage


def other_axis(model):
    next(own for own in model.graph.node if own.input[0] == "a_quantized").attribute[0].i = 0


def unpaired(model):
    next(own for own in model.graph.node if own.name == "t_DequantizeLinear").input[1] = "y_scale"


@pytest.mark.parametrize(
    ("damage", "needs_source", "said"),
    [
        (changed("t_scale", lambda _: np.inf), False, "holds inf"),
        (changed("t_scale", lambda _: 0), False, "holds 0"),
        (changed("a_scale", lambda own: -own), False, "holds -"),
        (changed("a_scale", lambda own: own[1:]), False, "cannot run it"),
        (changed("shift_quantized_scale", lambda own: 8 * own), False, "bias's scale"),
        (changed("shift_quantized", lambda own: own * 0 + (2**31 - 1)), False, "clipped"),
        (other_axis, False, "axis 0"),
        (unpaired, False, "scale is not that of t_QuantizeLinear"),
        (changed("a_quantized", lambda own: own.T), True, "off the source's"),
        (changed("a_zero_point", lambda own: own + 60), True, "off the source's"),
        (changed("a_scale", lambda own: own[::-1]), True, "nothing was found that undoes it"),
    ],
)
def test_a_fault_is_found(damage, needs_source, said, files, tare):
    static(*files, per_channel=True, reduce_range=True)
    model = onnx.load(files[1])
    damage(model)
    onnx.save(model, files[1])
    report = tare("verify", files[1], *(("--against", files[0]) if needs_source else ()), status=1)
    assert any(said in own["message"] and own["severity"] == "error" for own in report["findings"])
    if needs_source:
        assert error_between(*files, samples_for(network(), 2)) > 0.02


def test_a_calibrated_mask_is_found(files, tare):
    nodes = [node("MatMul", "x w", "s"), node("Add", "s mask", "m"), node("Softmax", "m", "y")]
    constants = {"w": normal(16, 16), "mask": np.triu(np.full((16, 16), -10000, np.float32), 1)}
    onnx.save(model_of(nodes, [port("x", [16, 16])], [port("y", [16, 16])], constants), files[0])
    static(*files, op_types_to_quantize=["MatMul", "Add", "Softmax"])
    assert error_between(*files, samples_for(onnx.load(files[0]), 2)) > 0.1
    assert "wipe out the scores" in tare("verify", files[1], status=1)["findings"][0]["message"]


def test_other_files(files, run, build, tare):
    assert "no Conv, Gemm or MatMul" in tare("verify", files[0])["findings"][0]["message"]
    static(*files)
    assert "quantized already" in run(build / "tare", "verify", files[0], "--against", files[1], status=2).stderr
    onnx.save(graphs.mlp(), files[0])
    assert not tare("verify", files[1], "--against", files[0], status=1)["ok"]
    files[1].write_bytes(files[1].read_bytes()[:-100])
    assert "not a whole" in tare("verify", files[1], status=1)["findings"][0]["message"]
