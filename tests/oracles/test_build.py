"""`tare build` writes the grids that the ONNX specification and NumPy give, in files that ONNX Runtime runs."""

import json
import sys

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from conftest import ROOT
from onnx import TensorProto
from onnx_graphs import Quantized, error_between, everything, model_of, node, normal, port, samples_for


@pytest.fixture
def built(tare, tmp_path):
    """Gives the report and the model, which has passed compiler.check."""

    def build_it(model, *options, samples=None, **quant):
        arguments = graphs.write_job(tmp_path, model, samples or samples_for(model), quant, compiler={"check": 2})
        report = tare(*arguments, *options)
        assert {own["optimized"] for own in report["check"]["outputs"]} == {False, True}
        return report, Quantized(report["output"])

    return build_it


@pytest.fixture
def error(tmp_path):
    """Of the last model that was built, on other samples than its calibration's."""
    source, out = tmp_path / "model.onnx", tmp_path / "out" / "model.quant.onnx"
    return lambda feeds=None: error_between(source, out, feeds or samples_for(onnx.load(source), seed=100))


@pytest.mark.parametrize(("kind", "top"), [("U8", 255), ("S8", 127), ("U16", 65535), ("S16", 32767)])
def test_min_max_grids(kind, top, built, error):
    model = graphs.mlp(opset=11)
    report, out = built(model, "--method", "max", layer_configs=[everything(kind)])
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    values = np.array([own["x"] @ weights for own in samples_for(model)])
    scale, zero = out.grid("h")
    span = abs(values).max() if kind[0] == "S" else values.max() - values.min()
    assert scale == pytest.approx(span / top, rel=1e-5)
    assert zero == (0 if kind[0] == "S" else round(-values.min() / scale))
    codes, scales, _ = out.stored("/h", 1)
    # Products of 8 bits need room for the sum of each two neighbouring weights.
    pairs = abs(weights[::2] + weights[1::2]).max(axis=0) if top <= 255 else 0
    assert scales == pytest.approx(np.maximum(abs(weights).max(axis=0), pairs) / 127)
    assert (codes == np.rint(weights / scales)).all()
    assert report["opset"] == (21 if top > 255 else 13)
    assert error() < 2e-4


def test_ranges_by_histogram(built):
    model = graphs.mlp()
    samples = samples_for(model, 400)
    samples[0]["x"][0, 0] = 60
    values = np.array([own["x"] for own in samples])

    def grid_by(method):
        scale, zero = built(model, samples=samples, calibration_method=method)[1].grid("x")
        return float(scale), int(zero)

    def squared_error(scale, zero):
        return ((np.clip(np.rint(values / scale), -zero, 255 - zero) * scale - values) ** 2).sum()

    low, high = np.quantile(values, [1e-4, 1 - 1e-4])
    assert grid_by("Percentile")[0] == pytest.approx((high - low) / 255, rel=0.03)
    tried = [((top - values.min()) / 255, top) for top in np.linspace(3, 60, 100)]
    least = min(squared_error(scale, round(255 - top / scale)) for scale, top in tried)
    assert squared_error(*grid_by("MSE")) < 1.03 * least
    assert 5 / 255 < grid_by("KL")[0] < 15 / 255


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_beats_a_type_and_that_a_range(order, built):
    rules = [
        {"layer_name": "/g", "data_type": "FP32"},
        {"op_types": ["MatMul"], "data_type": "S16", "weight_data_type": "U16"},
        {"start_tensor_names": "x", "end_tensor_names": ["t"], "data_type": "U16"},
        everything("S8"),
    ]
    _, out = built(graphs.mlp(), layer_configs=rules[::order])
    assert [out.type_into(name) for name in ("/h", "/t", "/y")] == ["int16", "uint16", "int8"]
    assert [out.type_into(name, 1) for name in ("/h", "/g")] == ["uint16", "float"]


def test_convolutions(built, error):
    _, out = built(graphs.convnet(opset=11), "--method", "max")
    assert "/n" not in out.nodes
    assert "n" not in out.rounded
    assert out.grid("r")[1] == 0
    codes, scales, _ = out.stored("/d", 2)
    assert scales == pytest.approx(out.grid("r")[0] * out.stored("/d", 1)[1])
    assert codes * scales == pytest.approx(normal(6), abs=float(scales.max()))
    assert out.stored("/y", 1)[1].shape == (5,)
    assert error() < 0.05
    assert built(graphs.convnet(), conv_bias_data_type="FP32")[1].type_into("/d", 2) == "float"


@pytest.mark.parametrize(
    ("make", "step", "share"),
    [
        (graphs.convnet, "equalization", 0.2),
        (graphs.block, "smoothing", 0.5),
        (graphs.residual_stream, "residual_smoothing", 0.2),
        (graphs.convnet, "solver", 0.95),
    ],
)
def test_each_step_lowers_the_error(make, step, share, built, error):
    built(make(), "--method", "max")
    plain = error()
    assert built(make(), "--method", "max", "--steps", step)[0]["step_counts"][step] > 0
    assert error() < share * plain


def pre_norm_block():
    model = graphs.block()
    model.graph.node[5].input[1] = "x"
    return model


@pytest.mark.parametrize(
    ("make", "smoothed", "share"), [(pre_norm_block, 1, 0.5), (graphs.block, 0, 1.02), (graphs.convnet, 0, 0.95)]
)
def test_the_default_lowers_the_error_with_the_same_operators_and_types(make, smoothed, share, built, error):
    """Only an added Mul could cure the post-norm block, so that one gains nothing."""

    def outline(out):
        types = {name: out.grid(name)[1].dtype for name in out.rounded}
        return types, [(own.name, own.op_type) for own in out.nodes.values() if "uantizeLinear" not in own.op_type]

    _, plain = built(make(), "--method", "max", calibration_method="MinMax")
    plain_error = error()
    report, usual = built(make(), calibration_method="MinMax")
    assert outline(usual) == outline(plain)
    assert (report["calibration"]["method"], report["step_counts"]["smoothing"]) == ("MinMax", smoothed)
    assert error() < share * plain_error


def test_what_the_npu_cannot_run_is_named(built, tare, tmp_path):
    nodes = [node("Conv", "x w", "c", auto_pad="SAME_UPPER"), node("Cos", "c", "o"), node("Log", "e", "l")]
    nodes += [node("Exp", "o", "e"), node("Shape", "l", "s"), node("Mod", "s large", "m"), node("Reshape", "l m", "y")]
    constants = {"w": normal(4, 3, 3, 3), "large": np.int64(100)}
    model = model_of(nodes, [port("x", [1, 3, 8, 8])], [port("y", [1, 4, 8, 8])], constants)
    report, _ = built(model, layer_configs=[{"op_type": "Conv", "data_type": "FP32"}])
    expected = {"Conv with auto_pad": ["/c"], "Log": ["/l"]}
    assert report["npu_limits"] == expected | {"Conv with data_type FP32": ["/c"]}
    assert any("AX650" in own and "Log (/l)" in own for own in report["warnings"])
    job = graphs.write_job(tmp_path, model, samples_for(model, 2), target_hardware="AX620E")
    assert tare(*job)["npu_limits"] == expected | {"Cos": ["/o"]}
    report, _ = built(graphs.mlp())
    assert (report["npu_limits"], report["warnings"]) == ({}, [])


@pytest.mark.parametrize("make", [graphs.convnet, graphs.block, graphs.residual_stream])
def test_balancing_keeps_the_function(make, built, error):
    rules = [everything("U16", weight_data_type="S16")]
    samples = samples_for(make())
    report, _ = built(make(), "--steps", "smoothing,residual_smoothing,equalization", layer_configs=rules)
    assert sum(report["step_counts"].values()) > 0
    assert error(samples) < 1e-5


def test_bias_correction_restores_the_mean(built, tmp_path):
    nodes = [node("Conv", "x w", "y", pads=[1, 0, 0, 1], strides=[1, 2], group=2)]
    model = model_of(nodes, [port("x", [1, 16, 9, 9])], [port("y", [1, 4, 8, 4])], {"w": normal(4, 8, 3, 3) ** 3})
    samples = [{"x": own["x"] + 20} for own in samples_for(model)]
    rules = [everything("U8", output_data_type="FP32")]

    def shift(*options):
        report, _ = built(model, "--method", "max", *options, samples=samples, layer_configs=rules)
        gap = graphs.outputs_of(report["output"], samples) - graphs.outputs_of(tmp_path / "model.onnx", samples)
        return abs(gap.reshape(-1, 4, 32).mean(axis=(0, 2))).max()

    assert shift("--steps", "bias_correction") < 0.02 * shift()


@pytest.mark.parametrize("kind", ["U8", "S8", "U16"])
def test_a_tied_table_and_a_mask_that_no_sample_uses(kind, built, error):
    nodes = [
        node("Gather", "table ids", "e"),
        node("Transpose", "e", "columns"),
        node("MatMul", "table columns", "scores"),
        node("Cast", "hidden", "flags", to=TensorProto.FLOAT),
        node("Mul", "flags fill", "mask"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "y"),
    ]
    inputs = [port(name, [6], TensorProto.INT64) for name in ("ids", "hidden")]
    model = model_of(
        nodes, inputs, [port("y", [20, 6])], {"table": normal(20, 20, scale=0.3), "fill": np.float32(-1e4)}
    )
    samples = [{"ids": (np.arange(6) * 3 + i) % 20, "hidden": np.zeros(6, np.int64)} for i in range(20)]
    _, out = built(model, samples=samples, layer_configs=[everything(kind)])
    assert not {"ids", "flags", "mask", "masked"} & set(out.rounded)
    assert (out.stored("/e", 0)[1].shape, out.stored("/scores", 0)[1].shape) == ((), (20,))
    assert error([own | {"hidden": np.array([0, 0, 0, 0, 0, 1])} for own in samples]) < 0.01


def test_a_cache_keeps_its_history(built):
    nodes = [
        node("MatMul", "x w", "new"),
        node("Slice", "past one end", "kept"),
        node("Concat", "kept new", "history", axis=0),
        node("Identity", "history", "state"),
        node("Tanh", "history", "y"),
    ]
    constants = {"w": normal(8, 8), "one": np.array([1]), "end": np.array([5])}
    inputs, outputs = [port("x", [1, 8]), port("past", [5, 8])], [port("state", [5, 8]), port("y", [5, 8])]
    model = model_of(nodes, inputs, outputs, constants)
    report, out = built(model)
    assert report["cache_loops"] == [{"input": "past", "output": "state"}]
    assert out.grid("past") == out.grid("state_float") == out.grid("new")
    feed = samples_for(model, 1)[0]
    first = graphs.outputs_of(report["output"], [feed])[0, :40].astype(np.float32)
    second = graphs.outputs_of(report["output"], [feed | {"past": first.reshape(5, 8)}])[0]
    assert (second[:32] == first[8:]).all()


def test_the_bodies_of_if_and_loop(built, error):
    def branch(op, seed):
        nodes = [node("MatMul", "h w", "product"), node(op, "product", "result")]
        return graphs.graph_of(nodes, [], [port("result", [4, 8])], {"w": normal(8, 8, seed=seed, scale=0.3)})

    flags = [port(name, [], TensorProto.BOOL) for name in ("go", "again")]
    body = graphs.graph_of(
        [node("Identity", "go", "again"), node("MatMul", "v shared", "next"), node("Tanh", "next", "seen")],
        [port("turn", [], TensorProto.INT64), flags[0], port("v", [4, 8])],
        [flags[1], port("next", [4, 8]), port("seen", [4, 8])],
        {},
    )
    nodes = [
        node("MatMul", "x shared", "h"),
        node("ReduceMean", "x", "mean", keepdims=0),
        node("Greater", "mean zero", "positive"),
        node("If", "positive", "chosen", then_branch=branch("Tanh", 1), else_branch=branch("Sigmoid", 2)),
        node("Loop", "three true chosen", "y all", body=body),
    ]
    constants = {"shared": normal(8, 8, scale=0.3), "zero": np.float32(0), "three": np.int64(3), "true": np.True_}
    model = model_of(nodes, [port("x", [4, 8])], [port("y", [4, 8]), port("all", [3, 4, 8])], constants)
    _, out = built(model, "--method", "best", layer_configs=[everything("U16")])
    products = [name for name, own in out.nodes.items() if own.op_type == "MatMul"]
    assert [(out.type_into(name), out.type_into(name, 1)) for name in products] == [("uint16", "int8")] * 4
    assert error() < 1e-3


def test_external_data(tare, run, build, tmp_path, error):
    model = graphs.block()
    arguments = graphs.write_job(tmp_path, model, samples_for(model))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    Quantized(tare(*arguments)["output"])
    assert (tmp_path / "out" / "model.quant.onnx.data").stat().st_size > 2 * 32 * 48
    assert error() < 0.02
    (tmp_path / "weights.bin").write_bytes(b"short")
    assert "weights.bin" in run(build / "tare", *arguments, status=2).stderr


def test_precision_analysis(built, tmp_path):
    model = graphs.mlp()
    samples = samples_for(model, 8)
    report, out = built(model, samples=samples, precision_analysis=True)
    rows = {row["node"]: row for row in report["precision_analysis"]}
    wanted, got = (graphs.outputs_of(path, samples) for path in (tmp_path / "model.onnx", report["output"]))
    assert rows["/y"]["end_to_end"]["mse"] == pytest.approx(((wanted - got) ** 2).mean(), rel=0.1)

    def rounded(values, tensor):
        scale, zero = out.grid(tensor)
        return np.clip(np.rint(values / scale), -int(zero), 255 - int(zero)) * scale

    hidden = np.array([own["x"] for own in samples]) @ normal(16, 16, scale=0.2)
    alone = rounded(np.tanh(rounded(hidden, "h")), "t") - np.tanh(hidden)
    assert rows["/t"]["per_layer"]["mse"] == pytest.approx((alone**2).mean(), rel=0.01)
    assert "Sigmoid" in (tmp_path / "out" / "quant" / "debug" / "precision_analysis.txt").read_text()


def test_the_search_raises_no_layer_in_vain(built, tmp_path):
    target = 0.9997
    report, searched = built(graphs.block(), "--method", "max", "--target-cosine", target)
    (rule,) = json.loads((tmp_path / "out" / "model.quant.layer_configs.json").read_text())["layer_configs"]
    assert report["output_cosines"]["y"] >= target
    assert 0 < len(rule["layer_names"]) < 6
    assert built(graphs.block(), "--method", "max", layer_configs=[rule])[1].model.graph == searched.model.graph
    for name in rule["layer_names"]:
        fewer = rule | {"layer_names": [own for own in rule["layer_names"] if own != name]}
        rules = [fewer] if fewer["layer_names"] else []
        assert built(graphs.block(), "--method", "max", layer_configs=rules)[0]["output_cosines"]["y"] < target


def test_the_check_can_fail(run, build, tmp_path):
    arguments = graphs.write_job(tmp_path, graphs.convnet(), samples_for(graphs.convnet(), 2))
    assert "FAILED" in run(build / "tare", *arguments, "--compiler.check", 3, status=1).stdout


def test_whisper_from_the_config_as_it_was_pasted(shared, tare, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "examples" / "whisper"), *sys.path])
    monkeypatch.chdir(tmp_path)
    import export
    import make_archives
    import speech
    import transcribe

    source = tmp_path / "decoder_loop.onnx"
    export.export(source)
    make_archives.make_archives(source, tmp_path, speech.synthesize(speech.CALIBRATION))
    config = shared / "samples" / "as-pasted" / "whisper-tiny-decoder-loop.pulsar2.txt"
    report = tare("build", "--config", config, "--input", source, "--output_dir", "out")
    out = Quantized(report["output"])
    named = {f"/Add_{4 * i + 1}" for i in range(4)} | {"/Softmax", "/Softmax_2", "/Softmax_4", "/Softmax_6"}
    gathers = {name for name, own in out.nodes.items() if own.op_type == "Gather"}
    assert set(report["fp32_nodes"]) == named | gathers
    assert {out.type_into(name) for name in gathers | {name for name in named if "Softmax" in name}} == {"float"}
    assert {out.type_into(name, 1) for name in named if "Add" in name} == {"float"}
    assert {out.grid(name)[1].dtype.name for name in out.rounded} == {"uint16"}
    pairs = list(transcribe.transcribe([source, report["output"]], speech.synthesize(speech.HELD_OUT[:4])))
    assert [own.tokens for _, own in pairs] == [floats.tokens for floats, _ in pairs]
    # A last bit in the solver's sums can take one step's cosine to 0.99, so a single clip's mean says too little.
    assert np.mean([cosine for _, own in pairs for cosine in own.cosines]) >= 0.999


def patterns():
    """Graphs from input_1 [4, 8] to output_1, each with a trap for a quantizer: nodes, constants and the last size."""
    weights = {"w": normal(8, 8), "two": np.float32(2), "small": np.float32(1e-6), "fill": np.float32(-1e9)}
    broadcast = [node("MatMul", "input_1 one", "h"), node("Add", "h b", "s"), node("MatMul", "s w", "output_1")]
    yield broadcast, {"one": normal(8, 1), "b": normal(8) * 9, "w": weights["w"]}, 8
    yield [node("MatMul", "input_1 faint", "output_1")], {"faint": weights["w"] * 1e-3}, 8
    kept = [node("Where", "keep input_1 fill", "h"), node("ReduceMax", "h", "output_1", axes=[1])]
    yield kept, {"keep": np.arange(8) < 6, "fill": weights["fill"]}, 1
    rms = [node("Mul", "input_1 rows", "x"), node("Pow", "x two", "p"), node("ReduceMean", "p", "m", axes=[1])]
    rms += [node("Add", "m small", "a"), node("Sqrt", "a", "r"), node("Div", "x r", "output_1")]
    yield (
        rms,
        {"rows": np.array([[12], [1], [1], [1]], np.float32), "two": weights["two"], "small": weights["small"]},
        8,
    )


@pytest.mark.parametrize("pattern", patterns(), ids=["broadcast", "keras-names", "masked-maximum", "rms-norm"])
def test_patterns_that_rounding_could_ruin(pattern, built, error):
    nodes, constants, width = pattern
    model = model_of(nodes, [port("input_1", [4, 8])], [port("output_1", [4, width])], constants)
    assert built(model, "--method", "best")[0]["cache_loops"] == []
    assert error() < 0.02
