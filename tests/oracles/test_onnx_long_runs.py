"""A graph that is larger than the memory streams, and a stopped job on a graph resumes."""

import json
import os
import signal
import subprocess

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from capped import run_capped
from onnx_graphs import model_of, node, normal, port, samples_for


def deep_mlp(layers, width):
    nodes, constants = [], {"gain": np.array([8] + [1] * (width - 1), np.float32)}
    weights = normal(width, width, scale=0.1 / width**0.5)
    for i in range(layers):
        nodes += [node("LayerNormalization", f"s{i} gain", f"n{i}"), node("MatMul", f"n{i} w{i}", f"p{i}")]
        nodes.append(node("Add", f"s{i} p{i}", f"s{i + 1}"))
        constants[f"w{i}"] = np.roll(weights, i)
    return model_of(nodes, [port("s0", [16, width])], [port(f"s{layers}", [16, width])], constants)


def job_of(command, folder, model, count):
    samples = samples_for(model, count)
    job = graphs.write_job(folder, model, samples)
    if command == "build":
        return job
    return ["quantize", folder / "model.onnx", "-o", folder / "out", "--calib", folder / "s0.tar.gz", "--overwrite"]


@pytest.mark.parametrize(("command", "is_external"), [("quantize", False), ("build", True)])
def test_a_graph_larger_than_the_memory_gives_the_same_file(command, is_external, build, tare, tmp_path):
    limit = 300_000_000
    model = deep_mlp(76, 1024)
    job = [*job_of(command, tmp_path, model, 4), *(("--method", "smoothquant") if is_external else ())]
    assert model.ByteSize() > limit
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)
    report = tare(*job)
    done = run_capped(build / "tare", *job, "--max-memory", limit, seconds=200)
    assert done.status == 0, done.errors
    assert done.peak < 0.7 * limit
    assert "too large for ONNX Runtime" in done.errors
    streamed = json.loads((tmp_path / "out/model.quant.report.json").read_text())
    assert streamed["files"] == report["files"]
    assert streamed["output_cosines"] == pytest.approx(report["output_cosines"], abs=1e-5)
    assert not list((tmp_path / "out").glob(".*"))


def stop_midway(build, job, folder, how):
    """Returns the log, which has at least the first layer's codes."""
    with subprocess.Popen([build / "tare", *map(str, job), "--quiet"], stdout=subprocess.DEVNULL) as process:
        while not (logs := [own for own in folder.glob("out/.*/*.resume") if own.stat().st_size > 5_000_000]):
            assert process.poll() is None
            os.sched_yield()
        process.send_signal(how)
    assert not (folder / "out/model.quant.onnx").exists()
    return logs[0]


@pytest.mark.parametrize(("command", "how"), [("quantize", signal.SIGKILL), ("build", signal.SIGINT)])
def test_a_stopped_job_resumes(command, how, build, run, tare, tmp_path):
    job = job_of(command, tmp_path, deep_mlp(32, 512), 8)
    log = stop_midway(build, job, tmp_path, how)
    whole = log.read_bytes()
    # A mistake in between loses nothing.
    run(build / "tare", *job, "--max-memory", "105M", status=2)
    resumed = tare(*job, "--threads", 1)
    assert resumed["resumed_steps"] > 2
    assert not log.parent.exists()
    unbroken = tare(*job)
    assert (unbroken["resumed_steps"], unbroken["files"]) == (0, resumed["files"])

    log.parent.mkdir()
    log.write_bytes(whole[:-1_000_000] + bytes(8) + whole[8 - 1_000_000 :])
    damaged = tare(*job)
    assert 0 < damaged["resumed_steps"] < resumed["resumed_steps"]
    assert damaged["files"] == resumed["files"]

    log.parent.mkdir()
    log.write_bytes(whole)
    model = deep_mlp(32, 512)
    model.graph.initializer[-1].raw_data = normal(512, 512, scale=0.01).tobytes()
    assert tare(*job_of(command, tmp_path, model, 8))["resumed_steps"] == 0


def test_a_long_file_that_is_cut_short_or_has_packed_floats(build, run, tare, tmp_path):
    model = deep_mlp(2, 128)
    job = ["quantize", tmp_path / "model.onnx", "-o", tmp_path / "out", "--overwrite"]
    onnx.save(model, tmp_path / "model.onnx")
    expected = tare(*job)["files"]
    for tensor in model.graph.initializer:
        tensor.float_data.extend(onnx.numpy_helper.to_array(tensor).ravel())
        tensor.ClearField("raw_data")
    onnx.save(model, tmp_path / "model.onnx")
    assert tare(*job)["files"] == expected
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString()[:100_000])
    assert "not a whole ONNX model" in run(build / "tare", *job, status=2).stderr
    model.graph.initializer[1].dims[0] = 127
    onnx.save(model, tmp_path / "model.onnx")
    assert "its shape needs 65024" in run(build / "tare", *job, status=2).stderr
