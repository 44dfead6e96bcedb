"""The errors of an ONNX model that a cosine does not show: a wrong gain, a lone value, and detail beside an offset."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_graphs import model_of, node, normal, outputs_of, port, samples_for, write_job


def regressor(gain=1.0, offset=0.0, width=1):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p offset", "y")]
    constants = {"w": normal(64, width) * np.float32(gain), "offset": np.float32(offset)}
    return model_of(nodes, [port("x", [1, 64])], [port("y", [1, width])], constants)


@pytest.fixture
def evaluate(tare, tmp_path):
    def report_of(model, source, *options, status=0):
        onnx.save(model, tmp_path / "own.onnx")
        onnx.save(source, tmp_path / "source.onnx")
        np.save(tmp_path / "x.npy", [own["x"] for own in samples_for(source)])
        files = [tmp_path / "own.onnx", "--against", tmp_path / "source.onnx", "--data", tmp_path / "x.npy"]
        return tare("eval", *files, *options, status=status)

    return report_of


@pytest.mark.parametrize("width", [1, 8])
def test_eval_sees_a_wrong_gain(width, evaluate):
    report = evaluate(regressor(1.5, width=width), regressor(width=width), "--max-loss", 0.1, status=1)
    assert report["outputs"]["y"]["cosine"] == pytest.approx(1)
    assert (report["outputs"]["y"]["relative_error"], report["loss"]) == pytest.approx((0.5, 0.125), rel=1e-4)


def test_eval_sees_past_an_offset(evaluate):
    """The error is the whole deviation from the offset, which is a quarter of four such."""
    report = evaluate(regressor(0, 5000, 8), regressor(1, 5000, 8), "--max-loss", 0.01, status=1)
    assert report["outputs"]["y"]["cosine"] > 0.99999
    assert report["outputs"]["y"]["relative_error"] == pytest.approx(0.25, rel=0.02)


def test_a_constant_output_counts_whole(evaluate):
    assert evaluate(regressor(0, 101), regressor(0, 100))["outputs"]["y"]["relative_error"] == pytest.approx(0.01)


@pytest.mark.parametrize("model", [regressor(offset=np.nan), regressor(width=2)], ids=["nan", "shape"])
def test_a_broken_output_fails_without_a_limit(model, evaluate):
    assert evaluate(model, regressor(), status=1)["outputs"]["y"]["largest_error"] is None


def quantize(tare, folder):
    return tare("quantize", folder / "model.onnx", "--calib", folder / "x.tar.gz", "-o", folder / "out")


@pytest.mark.parametrize(("command", "last"), [("quantize", "Identity"), ("quantize", "Sqrt"), ("build", "Flatten")])
def test_an_output_far_from_zero_keeps_its_detail(command, last, tare, tmp_path):
    nodes = [node("Conv", "x a", "c"), node("Relu", "c", "r"), node("Conv", "r b kelvin", "d"), node(last, "d", "y")]
    constants = {"a": normal(16, 8, 3, 3, scale=0.1), "b": normal(8, 16, 3, 3, scale=0.05)}
    output = port("y", [1, 512] if last == "Flatten" else [1, 8, 8, 8])
    model = model_of(nodes, [port("x", [1, 8, 12, 12])], [output], constants | {"kelvin": np.full(8, 280, "f")})
    job = write_job(tmp_path, model, samples_for(model))
    report = tare(*job) if command == "build" else quantize(tare, tmp_path)
    feeds = samples_for(model, 4, seed=100)
    wanted, got = (outputs_of(file, feeds) for file in (tmp_path / "model.onnx", report["output"]))
    assert (got - wanted).std() < 0.05 * wanted.std()


def test_a_layer_is_raised_for_a_lone_positive_value(tare, tmp_path):
    """The quiet rows, which one scale wipes out, make the output."""
    nodes = [node("Mul", "x loud", "l"), node("MatMul", "l a", "h"), node("Div", "h loud", "d")]
    nodes += [node("MatMul", "d b", "p"), node("ReduceL2", "p", "y")]
    constants = {"loud": np.array([[1000]] + [[1]] * 7, np.float32), "a": normal(64, 64), "b": normal(64, 64, seed=1)}
    model = model_of(nodes, [port("x", [8, 64])], [port("y", [1, 1])], constants)
    write_job(tmp_path, model, samples_for(model))
    report = quantize(tare, tmp_path)
    assert report["raised_nodes"] == ["/h"]
    feeds = samples_for(model, 4, seed=100)
    np.testing.assert_allclose(*(outputs_of(file, feeds) for file in (report["output"], tmp_path / "model.onnx")), 0.01)


def test_labels_that_only_the_solver_keeps_are_no_reason_to_refuse(tare, tmp_path):
    """The inputs lie in a subspace, and the classes' weights are nearly the same."""
    weights = normal(64, 1) + normal(64, 32, seed=1, scale=0.15)
    nodes = [node("MatMul", "x w", "p"), node("ArgMax", "p", "y", axis=1)]
    model = model_of(nodes, [port("x", [256, 64])], [port("y", [256, 1], TensorProto.INT64)], {"w": weights})
    samples = [{"x": normal(256, 4, seed=seed) @ normal(4, 64, seed=99)} for seed in range(40)]
    write_job(tmp_path, model, samples[:32])
    report = quantize(tare, tmp_path)
    assert report["linears"] == {"/p": "INT8 weights only"}
    wanted, got = (outputs_of(file, samples[32:]) for file in (tmp_path / "model.onnx", report["output"]))
    assert np.mean(wanted == got) > 0.99
