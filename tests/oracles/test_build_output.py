"""What `tare build` leaves in its output folder, and what it hands to Pulsar2."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from onnx_graphs import Quantized, entry, model_of, node, normal, port, samples_for

MEAN, DEVIATION = [100, 120, 140], [50, 60, 70]


@pytest.fixture
def refusal(run, build):
    return lambda *arguments: run(build / "tare", *arguments, status=2).stderr


def mlp_job(folder, quant=None, **config):
    return graphs.write_job(folder, graphs.mlp(), samples_for(graphs.mlp(), 4), quant, **config)


def picture_job(folder, **config):
    """Its samples are normalized already, and a processor can inherit what they were normalized by."""
    job = graphs.write_job(folder, graphs.convnet(), samples_for(graphs.convnet(), 4), **config)
    written = json.loads((folder / "config.json").read_text())
    written["quant"]["input_configs"][0] |= {"calibration_mean": MEAN, "calibration_std": DEVIATION}
    (folder / "config.json").write_text(json.dumps(written))
    return job


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def handed_over(report):
    return json.loads(Path(report["pulsar2_config"]).read_text().partition("\n")[2])


def as_levels(x):
    return (x * np.reshape(DEVIATION, (3, 1, 1)) + np.reshape(MEAN, (3, 1, 1))).astype(np.float32)


@pytest.mark.parametrize(
    "name",
    ["model.quant.onnx", "model.quant.report.json", "model.quant.pulsar2.json", "quant/debug/precision_analysis.txt"],
)
def test_a_file_that_tare_did_not_write_is_kept(name, refusal, tmp_path):
    job = mlp_job(tmp_path, {"precision_analysis": True})
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_bytes(mine := graphs.block().SerializeToString())
    for arguments in (job, job[:-1]):
        message = refusal(*arguments)
        assert name in message
        assert "overwrite" not in message
    assert files_in(tmp_path / "out") == {name: mine}


def test_overwrite_replaces_an_earlier_build_and_no_more(tare, refusal, tmp_path):
    job, out = mlp_job(tmp_path, input_processors=[{"tensor_name": "x", "mean": [1]}]), tmp_path / "out"
    tare(*job, "--target-cosine", 0.99)
    (out / "notes.txt").write_text("mine")
    (out / "model.quant.onnx.data").write_text("mine")
    tare(*mlp_job(tmp_path))
    endings = ["onnx", "onnx.data", "pulsar2.json", "report.html", "report.json"]
    assert sorted(files_in(out)) == [f"model.quant.{ending}" for ending in endings] + ["notes.txt"]

    edited = onnx.load(out / "model.quant.onnx")
    edited.doc_string = "tuned since"
    onnx.save(edited, out / "model.quant.onnx")
    assert "changed since" in refusal(*job)


def test_a_report_without_checksums_still_lets_its_build_be_replaced(tare, tmp_path):
    job = [*mlp_job(tmp_path, {"precision_analysis": True}), "--target-cosine", 0.99]
    onnx.save(graphs.mlp(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="w")
    tare(*job)
    files = files_in(tmp_path / "out")
    report = json.loads(files["model.quant.report.json"])
    del report["files"]
    (tmp_path / "out" / "model.quant.report.json").write_text(json.dumps(report))
    tare(*job)
    assert files_in(tmp_path / "out") == files


def test_no_file_names_a_local_folder(tare, tmp_path):
    folder = tmp_path / "secret_client"
    (folder / "one").mkdir(parents=True)
    model = graphs.mlp()
    model.doc_string = f"trained on {folder}/data.yaml, see https://example.org/a/b"
    onnx.helper.set_model_props(model, {"args": r"{'weights': 'C:\secret_client\best.pt'}", "tokens": "/ /a/ a/b"})
    np.save(folder / "one" / "x.npy", normal(4, 16))
    (folder / "one" / "secret_client.txt").touch()
    quant = {"input_configs": [entry("x", folder / "one")], "precision_analysis": True}
    job = graphs.write_job(folder, model, [], quant, compiler={"check": 2, "input_sample_dir": str(folder / "one")})
    report = tare(
        *job, "--work_dir", folder / "work", "--quant.input_sample_dir", folder / "one", "--target-cosine", 0.9
    )
    assert report["warnings"]
    assert [name for name, data in files_in(folder / "out").items() if b"secret_client" in data] == []
    written = onnx.load(report["output"])
    assert written.doc_string == "trained on data.yaml, see https://example.org/a/b"
    assert [own.value for own in written.metadata_props] == ["{'weights': 'best.pt'}", "/ /a/ a/b"]


def test_a_source_that_changes_meanwhile_is_noticed(build, tmp_path):
    """A constant comes through a pipe, which is read after the model is."""
    os.mkfifo(tmp_path / "a.txt")
    job = mlp_job(tmp_path, const_processors=[{"name": "a", "data_path": str(tmp_path / "a.txt")}])
    with subprocess.Popen([build / "tare", *job], stderr=subprocess.PIPE, text=True) as process:
        with (tmp_path / "a.txt").open("w") as pipe:
            onnx.save(graphs.block(), tmp_path / "model.onnx")
            pipe.write("0.1 " * 256)
        assert "model.onnx: it has changed" in process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert not (tmp_path / "out").exists()


def test_pulsar2_gets_the_bare_model_and_the_original_processors(tare, tmp_path):
    processors = {
        "input_processors": [{"tensor_name": "x", "src_dtype": "U8", "src_layout": "NHWC"}],
        "output_processors": [{"tensor_name": "y", "dst_perm": [0, 2, 3, 1]}],
    }
    report = tare(*picture_job(tmp_path, compiler={"check": 2}, **processors))
    config = handed_over(report)
    assert {key: config[key] for key in processors} == processors
    assert config["quant"]["input_configs"][0]["calibration_mean"] == MEAN
    feeds = samples_for(graphs.convnet(), 4)
    assert graphs.error_between(tmp_path / "model.onnx", tmp_path / "out" / config["input"], feeds) < 0.05
    again = tare("build", "--config", report["pulsar2_config"], "--output_dir", tmp_path / "again")
    assert again["check"]["outputs"][0]["distance"] == 0
    pictures = [{"x": np.random.default_rng(0).integers(0, 256, (1, 16, 12, 3), np.uint8)}]
    assert (graphs.outputs_of(again["output"], pictures) == graphs.outputs_of(report["output"], pictures)).all()


@pytest.mark.parametrize("processors", [[{"tensor_name": "DEFAULT"}], []])
def test_a_processor_inherits_the_mean_and_the_deviation(processors, tare, tmp_path):
    report = tare(*picture_job(tmp_path, input_processors=processors))
    x = normal(1, 3, 16, 12)
    wanted = graphs.outputs_of(tmp_path / "model.onnx", [{"x": x}])
    got = graphs.outputs_of(report["output"], [{"x": as_levels(x) if processors else x}])
    assert np.linalg.norm(got - wanted) < 0.35 * np.linalg.norm(wanted)
    plain = [{"tensor_name": "x", "mean": [0, 0, 0], "std": [1, 1, 1]}]
    assert handed_over(report)["input_processors"] == (processors or plain)


@pytest.mark.parametrize(("fields", "wanted"), [({"zeropoint": 9}, 12), ({"zeropoint": 9, "scale": 0.25}, 0.75)])
def test_a_zero_point_needs_a_scale(fields, wanted, tare, tmp_path):
    model = model_of([node("Abs", "x", "y")], [port("x", [1])], [port("y", [1])], {})
    processors = [{"tensor_name": "x", "src_dtype": "U8"} | fields]
    report = tare(*graphs.write_job(tmp_path, model, [{"x": np.float32([16])}], input_processors=processors))
    assert graphs.outputs_of(report["output"], [{"x": np.uint8([12])}]) == pytest.approx(wanted, abs=0.04)


def test_the_manuals_colour_matrix_is_limited_range(tare, tmp_path):
    fed = [{"x": np.random.default_rng(0).integers(100, 156, (1, 24, 12, 1), np.uint8)}]

    def result(**fields):
        processor = {"tensor_name": "x", "tensor_format": "RGB", "src_format": "YUV420SP", "src_dtype": "U8"}
        return graphs.outputs_of(tare(*picture_job(tmp_path, input_processors=[processor | fields]))["output"], fed)

    matrix = [1.164, 0, 1.596, -0.871, 1.164, -0.392, -0.813, 0.529, 1.164, 2.017, 0, -1.082]
    wanted = result(csc_mode="LimitedRange")
    assert np.linalg.norm(result(csc_mode="Matrix", csc_mat=matrix) - wanted) < 0.3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("kind", ["U8", "S8", "U16", "FP32"])
def test_a_u8_output_holds_codes_of_its_range(kind, tare, tmp_path):
    model = model_of([node("MatMul", "x w", "y")], [port("x", [4, 16])], [port("y", [4, 8])], {"w": normal(16, 8) / 9})
    feeds, quant = samples_for(model, 4), {"layer_configs": [graphs.everything(kind)]}
    processors = [{"tensor_name": "DEFAULT", "output_dtype": "U8"}]
    report = tare(*graphs.write_job(tmp_path, model, feeds, quant, output_processors=processors, compiler={"check": 2}))
    grid, codes = report["output_scales"]["y"], graphs.outputs_of(report["output"], feeds)
    assert np.ptp(codes) > 200
    wanted = graphs.outputs_of(tmp_path / "model.onnx", feeds)
    assert (codes - grid["zeropoint"]) * grid["scale"] == pytest.approx(wanted, abs=0.03)


def test_highest_mix_precision_still_quantizes(tare, tmp_path):
    report = tare(*mlp_job(tmp_path, {"highest_mix_precision": True, "layer_configs": [graphs.everything("U8")]}))
    out = Quantized(report["output"])
    assert [out.type_into("/h"), out.type_into("/h", 1), out.type_into("/t")] == ["uint16", "int8", "uint16"]
    assert report["fp32_nodes"] == ["/y"]


def test_quant_op_processors_patch_the_model(tare, refusal, tmp_path):
    nodes = [node("MaxPool", "x", "p", kernel_shape=[2, 2], strides=[2, 2]), node("Flatten", "p", "y")]
    model = model_of(nodes, [port("x", [1, 2, 5, 5])], [port("y", [1, 8])], {})
    patches = [{"op_name": "/p", "attrs": {"ceil_mode": 1}}, {"op_name": "/y", "attrs": {"shape": [0, 18]}}]
    feeds = samples_for(model, 2)
    report = tare(*graphs.write_job(tmp_path, model, feeds, quant_op_processors=patches))
    padded = np.pad(feeds[0]["x"][0], [(0, 0), (0, 1), (0, 1)], constant_values=-9)
    wanted = padded.reshape(2, 3, 2, 3, 2).max(axis=(2, 4)).ravel()
    assert graphs.outputs_of(report["output"], feeds)[0] == pytest.approx(wanted, abs=0.03)
    assert handed_over(report)["quant_op_processors"] == patches
    assert Quantized(report["output"]).model.graph.output[0] == port("y", [1, 18])
    patches[0]["op_name"] = "p"
    assert '"/p"' in refusal(*graphs.write_job(tmp_path, model, feeds, quant_op_processors=patches))


def processor(**fields):
    return {"input_processors": [{"tensor_name": "DEFAULT", "src_format": "YUV420SP"} | fields]}


@pytest.mark.parametrize(
    ("config", "field"),
    [
        (processor(), "csc_mode"),
        (processor(csc_mode="Matrix", csc_mat=[1, 0, 1.5, -222] * 3), "csc_mat"),
        ({"quant": {"smooth_quant_threshold": 2}}, "smooth_quant_threshold"),
        ({"quant": {"refine_weight_threshold": 0.01}}, "refine_weight_threshold"),
        ({"quant": {"transformer_opt_level": 3}}, "transformer_opt_level"),
        ({"quant": {"layer_configs": [graphs.everything("FP16")]}}, "data_type"),
        ({"target_hardware": "AX620E", "npu_mode": "NPU3"}, "npu_mode"),
        ({"target_hardware": "AX65O"}, "target_hardware"),
        ({"compiler": {"static_batch_sizes": [1, 2], "max_dynamic_batch_size": 4}}, "max_dynamic_batch_size"),
        ({"compiler": {"check_cosine_simularity": 0}}, "check_cosine_simularity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_manual_forbids_is_refused(config, field, refusal, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"npu_mode": "NPU1"} | config))
    assert field in refusal("inspect", tmp_path / "config.json")
