"""`tare quantize` and `tare eval` on ONNX models without a config, against ONNX Runtime with its default settings."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_graphs import (
    Quantized,
    error_between,
    graph_of,
    model_of,
    node,
    normal,
    npy,
    outputs_of,
    port,
    samples_for,
    write_job,
    write_tar,
)
from onnxruntime.quantization import quantize_dynamic
from PIL import Image


@pytest.fixture
def quantize(tare, tmp_path):
    """Writes model.onnx and out/model.quant.onnx."""

    def report_of(model, samples=(), *options):
        onnx.save(model, tmp_path / "model.onnx")
        members = {}
        for index, sample in enumerate(samples):
            np.savez(contents := io.BytesIO(), **sample)
            members[f"{index:03}.npz"] = contents.getvalue()
        data = ("--calib", write_tar(tmp_path / "samples.tar.gz", members)) if samples else ()
        return tare("quantize", tmp_path / "model.onnx", "-o", tmp_path / "out", "--overwrite", *data, *options)

    return report_of


@pytest.fixture
def error(tmp_path):
    return lambda feeds, file="out/model.quant.onnx": error_between(tmp_path / "model.onnx", tmp_path / file, feeds)


def transformer_mlp(rows=16):
    """A norm with one loud channel, then a MatMul and a Gemm."""
    nodes = [node("LayerNormalization", "x gain", "n"), node("MatMul", "n a", "p"), node("Add", "p bias", "h")]
    nodes += [node("Tanh", "h", "t"), node("Gemm", "t b last", "y", transB=1)]
    gain = np.array([20] + [1] * 127, np.float32)
    constants = {"gain": gain, "a": normal(128, 96, scale=0.1) / gain[:, None], "bias": normal(96)}
    constants |= {"b": normal(48, 96), "last": normal(48)}
    return model_of(nodes, [port("x", [rows, 128])], [port("y", [rows, 48])], constants)


def residual_convnet():
    """The first convolution has a frozen batch norm."""
    pads = {"pads": [1] * 4}
    nodes = [node("Conv", "x a", "c", **pads), node("Mul", "c gain", "m"), node("Add", "m shift", "n")]
    nodes += [node("Relu", "n", "r"), node("Conv", "r b", "d", **pads), node("Add", "d r", "s"), node("Relu", "s", "t")]
    nodes += [node("Conv", "t e", "f"), node("Tanh", "f", "y")]
    constants = {"a": normal(16, 3, 3, 3, scale=0.2), "gain": 1 + normal(1, 16, 1, 1, scale=0.2)}
    constants |= {"shift": normal(16, 1, 1), "b": normal(16, 16, 3, 3, scale=0.1), "e": normal(8, 16, 1, 1, scale=0.1)}
    return model_of(nodes, [port("x", [1, 3, 12, 10])], [port("y", [1, 8, 12, 10])], constants)


def kernels_in(file):
    """The operators that ONNX Runtime runs once it has fused what it can."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(file.with_name("fused.onnx"))
    onnxruntime.InferenceSession(file, options)
    return [own.op_type for own in onnx.load(options.optimized_model_filepath).graph.node]


def test_samples_halve_the_error_of_quantize_dynamic(quantize, error, tmp_path):
    model = transformer_mlp()
    feeds = samples_for(model, 8, seed=100)
    assert quantize(model)["node_types"] == {"W8A8 dynamic": 2}
    quantize_dynamic(tmp_path / "model.onnx", tmp_path / "theirs.onnx")
    theirs, without = error(feeds, "theirs.onnx"), error(feeds)
    assert 0 < without < 1.2 * theirs

    report = quantize(model, samples_for(model))
    assert report["calibration"] == {"samples": 18, "held_back": 6, "method": None}
    assert error(feeds) < min(theirs, without) / 2
    assert 1 - report["output_cosines"]["y"] == pytest.approx(error(feeds), rel=0.3)
    onnx.checker.check_model(tmp_path / "out/model.quant.onnx", full_check=True)
    assert kernels_in(tmp_path / "out/model.quant.onnx").count("DynamicQuantizeMatMul") == 2


def test_convolutions_and_what_joins_them_run_on_integers(quantize, error, tmp_path):
    model = residual_convnet()
    assert quantize(model, samples_for(model))["node_types"] == {"W8A8 static": 3}
    assert 0 < error(samples_for(model, 4, seed=100)) < 1e-3
    on_codes = ["QLinearConv", "QLinearConv", "QLinearAdd", "QLinearConv"]
    assert kernels_in(tmp_path / "out/model.quant.onnx") == ["QuantizeLinear", *on_codes, "DequantizeLinear", "Tanh"]

    assert "no faster" in quantize(model)["warnings"][0]
    assert 0 < error(samples_for(model, 4, seed=100)) < 1e-4
    assert "Cast" not in kernels_in(tmp_path / "out/model.quant.onnx")


@pytest.mark.parametrize(
    "activation",
    [node("Clip", "c low high", "r"), node("LeakyRelu", "c", "r", alpha=0.3), node("HardSigmoid", "c", "r", beta=0.2)],
    ids=lambda own: own.op_type,
)
def test_a_graph_that_onnx_runtime_has_fused(activation, quantize, error, tmp_path):
    nodes = [node("Conv", "x k", "c"), activation, node("Flatten", "r", "f"), node("Gemm", "f w", "g", transB=1)]
    constants = {
        "k": normal(16, 8, 3, 3, scale=0.2),
        "w": normal(32, 256),
        "low": np.float32(-1),
        "high": np.float32(2),
    }
    nodes.append(node("LeakyRelu", "g", "y", alpha=0.4))
    model = model_of(nodes, [port("x", [1, 8, 6, 6])], [port("y", [1, 32])], constants)
    onnx.save(model, tmp_path / "plain.onnx")
    assert kernels_in(tmp_path / "plain.onnx") == ["FusedConv", "Flatten", "FusedGemm"]
    forms = quantize(onnx.load(tmp_path / "fused.onnx"), samples_for(model))["linears"].values()
    assert [own.split()[0] for own in forms] == ["W8A8", "W8A8"]
    assert 0 < error(samples_for(model, 4, seed=100)) < 1e-3


def test_equal_samples_are_pointed_out(quantize):
    samples = samples_for(model := transformer_mlp(), 8)
    assert quantize(model, samples)["warnings"] == []
    assert "all the samples are the same" in quantize(model, samples[:1] * 8)["warnings"][0]


def test_a_cheap_first_convolution_is_raised_if_its_input_needs_that(quantize, error):
    """It takes the difference of two channels, which is small beside each."""
    nodes = [node("Conv", "x first", "c"), node("Conv", "c second", "d", pads=[1] * 4), node("Conv", "d third", "y")]
    first = np.concatenate([own := normal(16, 4, 1, 1), -own], axis=1)
    constants = {"first": first, "second": normal(16, 16, 3, 3), "third": normal(16, 16, 1, 1)}
    model = model_of(nodes, [port("x", [1, 8, 10, 10])], [port("y", [1, 16, 10, 10])], constants)
    samples = [{"x": own["x"] + 12 * np.tile(own["x"][:, :4, ::-1], (1, 2, 1, 1))} for own in samples_for(model, 28)]
    report = quantize(model, samples[:24])
    assert (report["raised_nodes"], report["node_types"]["W8A8 static"]) == (["/c"], 2)
    assert error(samples[24:]) < 1e-3
    assert quantize(model, samples_for(model))["raised_nodes"] == []


@pytest.mark.parametrize("command", ["quantize", "build"])
@pytest.mark.parametrize(
    ("shape", "group"),
    [((64, 32), 0), ((63, 32), 0), ((16, 3, 3, 3), 1), ((16, 8, 3, 3), 1), ((16, 5, 2, 3), 2), ((32, 1, 3, 3), 16)],
)
def test_products_cannot_saturate(shape, group, command, quantize, tare, error, tmp_path):
    """Large weights of one sign meet inputs near 255. Without VNNI, codes of up to 127 would lose half of each sum."""
    weights = 1 + normal(*shape, scale=0.2)
    data = [1, shape[1] * group, 6, 6] if group else [4, shape[0]]
    product = node("Conv", "x w", "y", group=group) if group else node("MatMul", "x w", "y")
    model = model_of([product], [port("x", data)], [port("y", list("abcd")[: len(data)])], {"w": weights})
    samples = [{"x": 1 + normal(*data, seed=seed, scale=0.02)} for seed in range(24)]
    if command == "build":
        tare(*write_job(tmp_path, model, samples), "--method", "best")
    else:
        quantize(model, samples)
    wanted, got = (outputs_of(tmp_path / file, samples[:2]) for file in ("model.onnx", "out/model.quant.onnx"))
    np.testing.assert_allclose(got, wanted, rtol=0.02)

    constants = Quantized(tmp_path / "out/model.quant.onnx").constants.values()
    (codes,) = (own.astype(int) for own in constants if own.shape == shape)
    rows = codes.transpose(0, 2, 3, 1).reshape(len(codes), -1) if group else codes.T
    assert 120 < np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128


def test_a_depthwise_convolution_keeps_all_8_bits(quantize, tmp_path):
    product, weights = node("Conv", "x w", "y", group=32), {"w": 1 + normal(32, 1, 3, 3, scale=0.1)}
    model = model_of([product], [port("x", [1, 32, 6, 6])], [port("y", [1, 32, 4, 4])], weights)
    samples = [{"x": 1 + normal(1, 32, 6, 6, seed=seed, scale=0.02)} for seed in range(8)]
    quantize(model, samples)
    assert Quantized(tmp_path / "out/model.quant.onnx").stored("/y", 1)[0].max() == 127
    wanted, got = (outputs_of(tmp_path / file, samples) for file in ("model.onnx", "out/model.quant.onnx"))
    np.testing.assert_allclose(got, wanted, rtol=0.02)


@pytest.mark.parametrize(("algo", "bits", "limit"), [("W4A16", 4, 2e-2), ("W8A16", 8, 2e-4)])
def test_matmul_nbits(algo, bits, limit, quantize, error, tmp_path):
    """The inputs lie near a subspace, which the solver makes use of. 96 columns take blocks of 32."""
    model = transformer_mlp()
    samples = [{"x": normal(16, 8, seed=i) @ normal(8, 128) + normal(16, 128, seed=i, scale=0.1)} for i in range(72)]
    quantize(model, (), "--algo", algo)
    nearest = error(samples[64:])
    assert 0 < nearest < limit
    assert quantize(model, samples[:64], "--algo", algo)["node_types"] == {algo: 2}
    assert error(samples[64:]) < nearest / 2
    nodes = Quantized(tmp_path / "out/model.quant.onnx").nodes
    settings = [{own.name: own.i for own in nodes[name].attribute} for name in ("/p", "/y")]
    assert [(own["bits"], own["block_size"]) for own in settings] == [(bits, 128), (bits, 32)]


def test_a_tied_table_and_the_weights_of_two_branches_are_stored_once(quantize, error, tmp_path):
    def branch(name):
        nodes = [node("Gather", "table ids", f"{name}e"), node("MatMul", f"{name}e w", f"{name}h")]
        nodes += [node("Transpose", "table", f"{name}t"), node("MatMul", f"{name}h {name}t", f"{name}y")]
        return graph_of(nodes, [], [port(f"{name}y", [1, 8, 512])], {})

    constants = {"table": normal(512, 256) * np.geomspace(0.01, 1, 512, dtype="f")[:, None], "w": normal(256, 256)}
    inputs = [port("ids", [1, 8], TensorProto.INT64), port("first", [], TensorProto.BOOL)]
    choice = node("If", "first", "y", then_branch=branch("a"), else_branch=branch("b"))
    model = model_of([choice], inputs, [port("y", [1, 8, 512])], constants)
    samples = [{"ids": np.arange(i, 512, 64)[None], "first": np.array(True)} for i in range(8)]
    for data in ((), samples):
        assert quantize(model, data)["total_size"] < 1.08 * (512 + 256) * 256
        assert 0 < error([own | {"first": np.array(first)} for own in samples for first in (True, False)]) < 5e-4


def test_a_sensitive_layer_is_raised(quantize, error):
    """A row of the first layer's input is a thousand times the others, which no factor per channel mends."""
    nodes = [node("Mul", "x loud", "l"), node("MatMul", "l a", "h"), node("Div", "h loud", "d")]
    nodes += [node("MatMul", "d b", "y")]
    constants = {"loud": np.array([[1000]] + [[1]] * 7, np.float32), "a": normal(64, 64), "b": normal(64, 64, seed=1)}
    model = model_of(nodes, [port("x", [8, 64])], [port("y", [8, 64])], constants)
    report = quantize(model, samples_for(model))
    assert report["raised_nodes"] == ["/h"]
    assert report["linears"] == {"/h": "INT8 weights only", "/y": "W8A8 dynamic"}
    assert error(samples_for(model, 4, seed=100)) < 1e-3


@pytest.mark.parametrize("first", ["Identity", "Abs"])
def test_features_of_very_different_ranges_keep_their_weights(first, quantize, error):
    """Without samples tare sees that only where the features come straight from an input."""
    ranges = np.geomspace(1, 1e5, 64, dtype="f")
    nodes = [node(first, "x", "f"), node("Flatten", "f", "r"), node("MatMul", "r a", "h"), node("MatMul", "h b", "y")]
    constants = {"a": normal(64, 64) / ranges[:, None], "b": normal(64, 64, seed=1)}
    model = model_of(nodes, [port("x", [8, 64])], [port("y", [8, 64])], constants)
    samples = [{"x": own["x"] * ranges} for own in samples_for(model)]
    assert quantize(model, samples[:20] if first == "Abs" else ())["linears"] == {"/h": "FP32", "/y": "W8A8 dynamic"}
    assert error(samples[20:]) < 1e-3


def test_exclude_and_half_floats(quantize, error):
    half = TensorProto.FLOAT16
    weights = {"a": normal(64, 64, scale=0.1).astype("e"), "b": normal(64, 32, scale=0.1).astype("e")}
    nodes = [node("MatMul", "x a", "h"), node("MatMul", "h b", "y")]
    model = model_of(nodes, [port("x", [8, 64], half)], [port("y", [8, 32], half)], weights)
    report = quantize(model, samples_for(model), "--exclude", "*y")
    assert report["linears"] == {"/h": "W8A8 dynamic", "/y": "FP32"}
    assert 0 < error([{"x": normal(8, 64, seed=100).astype("e")}]) < 3e-4


def two_inputs():
    nodes = [node("Gather", "table ids", "e"), node("Add", "e x", "s"), node("MatMul", "s w", "y")]
    inputs = [port("ids", ["batch", 8], TensorProto.INT64), port("x", ["batch", 8, 64])]
    return model_of(nodes, inputs, [port("y", ["batch", 8, 32])], {"table": normal(256, 64), "w": normal(64, 32)})


IDS, X = np.random.default_rng(0).integers(256, size=(12, 8)), normal(12, 8, 64)


def save_per_input(folder):
    for name, array in {"ids": IDS, "x": X}.items():
        (folder / name).mkdir()
        for index, row in enumerate(array):
            np.save(folder / name / f"{index:02}.npy", row)


FORMS = {
    "stacked": lambda folder: np.savez(folder / "all.npz", ids=IDS, x=X, names=np.array(["a"] * 12)),
    "batches of one": lambda folder: np.savez_compressed(folder / "all.npz", ids=IDS[:, None], x=X[:, None]),
    "other widths": lambda folder: np.savez(folder / "all.npz", ids=IDS.astype("i4"), x=X.astype("f8")),
    "a file per input": lambda folder: (np.save(folder / "ids.npy", IDS), np.save(folder / "x.npy", X)),
    "a folder per input": save_per_input,
    "pickled": lambda folder: [np.save(folder / f"{i:02}.npy", {"ids": IDS[[i]], "x": X[[i]]}) for i in range(12)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_samples_gives_the_same_file(form, quantize, tare, tmp_path):
    quantize(two_inputs(), [{"ids": IDS[[i]], "x": X[[i]]} for i in range(12)])
    (folder := tmp_path / "data").mkdir()
    FORMS[form](folder)
    (folder / "notes.txt").write_text("Not a sample.")
    data = folder / "all.npz" if form == "stacked" else folder
    tare("quantize", tmp_path / "model.onnx", "--calib", data, "-o", tmp_path / "again.onnx", "--threads", 1)
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out/model.quant.onnx").read_bytes()
    assert str(tmp_path) not in (tmp_path / "again.report.json").read_text()


def test_pictures_follow_the_preprocessor_config(quantize, run, build, tmp_path):
    mean, deviation = np.array([0.5, 0.25, 0.125]), np.array([0.25, 0.5, 1])
    pixels = np.random.default_rng(0).integers(256, size=(8, 12, 10, 3), dtype=np.uint8)
    arrays = ((pixels - 255 * mean) / (255 * deviation)).transpose(0, 3, 1, 2)
    quantize(residual_convnet(), [{"x": own} for own in arrays])
    (tmp_path / "pictures").mkdir()
    for index, own in enumerate(pixels):
        Image.fromarray(own).save(tmp_path / "pictures" / f"{index}.png")
    command = [build / "tare", "quantize", tmp_path / "model.onnx", "--calib", tmp_path / "pictures"]
    assert "preprocessor_config.json" in run(*command, "-o", tmp_path / "again.onnx", status=2).stderr
    config = {"image_mean": list(mean), "image_std": list(deviation)}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    Image.fromarray(pixels[0]).save(tmp_path / "pictures" / "other.bmp")
    assert "not JPEG or PNG: other.bmp" in run(*command, "-o", tmp_path / "again.onnx").stderr
    ours, expected = (Quantized(tmp_path / file).grid("x") for file in ("again.onnx", "out/model.quant.onnx"))
    np.testing.assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({"a.npz": {"ids": IDS}}, (), 'no array for the input "x"'),
        ({"a.npz": {"ids": IDS, "x": X[:5]}}, (), "5 samples"),
        ({"a.npz": {"ids": IDS, "x": X[..., :5]}}, (), "FP32 [batch, 8, 64]"),
        ({"a.npz": {"ids": IDS, "x": X * np.nan}}, (), "NaN"),
        ({"a.npz": {"ids": IDS + 300, "x": X}}, (), "on the sample"),
        ({"a.npz": {"ids": IDS[:0], "x": X[:0]}}, (), "holds no values"),
        ({"a.npz": b"PK\3\4 and no more"}, (), "a.npz"),
        ({"ids.npy": npy(IDS)}, (), 'for the input "x"'),
        ({"labels.npy": npy(IDS)}, (), "named after"),
        ({"text.txt": b"words"}, (), "holds no .npz"),
        ({}, ("--exclude", "nothing"), "matches no node"),
        ({}, ("--exclude", "*"), "none of its weights"),
        ({}, ("--algo", "NVFP4"), "W4A16"),
        ({}, ("--algo", "W4A16", "--group-size", 48), "32"),
        ({}, ("--method", "gptq"), "needs samples"),
        ({}, ("--kv-cache", "FP8"), "no meaning for an ONNX model"),
    ],
)
def test_refusals(files, options, words, run, build, tmp_path):
    onnx.save(two_inputs(), tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()
    for name, contents in files.items():
        path = tmp_path / "data" / name
        path.write_bytes(contents) if isinstance(contents, bytes) else np.savez(path, **contents)
    data = ("--calib", tmp_path / "data") if files else ()
    done = run(build / "tare", "quantize", tmp_path / "model.onnx", "-o", tmp_path / "out", *data, *options, status=2)
    assert words in done.stderr
    assert not (tmp_path / "out").exists()


def test_neither_the_source_nor_a_finished_model_is_replaced(quantize, run, build, tmp_path):
    quantize(transformer_mlp())
    source, written = tmp_path / "model.onnx", tmp_path / "out/model.quant.onnx"
    assert "--overwrite" in run(build / "tare", "quantize", source, "-o", tmp_path / "out", status=2).stderr
    assert "is the input" in run(build / "tare", "quantize", source, "-o", source, "--overwrite", status=2).stderr
    assert f"name the file: {source}" in run(build / "tare", "quantize", tmp_path, "-o", written, status=2).stderr
    assert "quantized already" in run(build / "tare", "quantize", written, "-o", tmp_path / "twice", status=2).stderr


def test_eval_scores_each_output_and_gates(quantize, tare, tmp_path):
    quantize(model := transformer_mlp(), (), "--algo", "W4A16")
    feeds = samples_for(model, 6)
    np.save(tmp_path / "held.npy", [own["x"] for own in feeds])
    wanted, got = (outputs_of(tmp_path / file, feeds) for file in ("model.onnx", "out/model.quant.onnx"))
    cosines = (wanted * got).sum(1) / np.linalg.norm(wanted, axis=1) / np.linalg.norm(got, axis=1)
    agreement = np.mean(wanted.reshape(-1, 48).argmax(1) == got.reshape(-1, 48).argmax(1))
    assert 0.5 < agreement < 1
    command = ["eval", tmp_path / "out", "--against", tmp_path / "model.onnx", "--data", tmp_path / "held.npy"]
    relative = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    loss = max(1 - cosines.mean(), relative**2 / 2)
    report = tare(*command, "--max-loss", 1.1 * loss)
    expected = {"cosine": cosines.mean(), "least_cosine": cosines.min(), "top1_agreement": agreement}
    expected["relative_error"] = relative
    assert report["outputs"]["y"] == pytest.approx(expected | {"largest_error": np.abs(wanted - got).max()}, rel=1e-4)
    assert report["loss"] == pytest.approx(loss, rel=1e-3)
    assert not tare(*command, "--max-loss", 0.9 * loss, status=1)["passed"]
