"""Configs, calibration data and processors as `tare build` reads them."""

import json
import zipfile

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
import yaml
from onnx_graphs import Quantized, entry, everything, model_of, node, normal, npy, port, samples_for, write_tar
from PIL import Image


@pytest.fixture
def refusal(run, build):
    return lambda *arguments: run(build / "tare", *arguments, status=2).stderr


@pytest.fixture
def pair():
    inputs = [port("a", [2, 3]), port("b", [2, 3])]
    model = model_of([node("Mul", "a b", "y")], inputs, [port("y", [2, 3])], {})
    return model, [{"a": normal(2, 3, seed=i) * 2**i, "b": normal(2, 3, seed=9 + i) / 2**i} for i in range(6)]


def test_inspect_reads_every_sample_config(shared, tare):
    files = sorted((shared / "samples" / "pulsar2").glob("*.json"))
    assert [tare("inspect", file)["kind"] for file in files] == ["build_config"] * 20
    pasted = tare("inspect", shared / "samples" / "as-pasted" / "whisper-tiny-decoder-loop.pulsar2.txt")["config"]
    clean = (shared / "samples" / "pulsar2" / "whisper_small_decoder_loop.json").read_text()
    assert pasted == json.loads(clean.replace("_small", "_tiny"))


def test_every_spelling_of_a_config(tare, tmp_path):
    config = {"npu_mode": "NPU3", "quant": {"layer_configs": [everything("U16")], "smooth_quant_strength": 0.5}}
    text = json.dumps(config, indent=2)
    spellings = [
        yaml.safe_dump(config),
        "// a {note}\n" + text.replace('"U16"', '"u16", # why') + " // }",
        "```json\n" + text.replace("\n", "\r\n") + "\n```",
        "| a | b |\n|---|---|\n" + "".join(f"| {line} | |\n" for line in text.splitlines()),
        text.replace("smooth_quant_strength", "smoothQuantStrength"),
        'npu_mode = "NPU3" # why\r\n[quant]\r\nsmooth_quant_strength = 5e-1\r\n[[quant.layer_configs]]\r\n'
        'start_tensor_names = ["DEFAULT"]\r\nend_tensor_names = "DEFAULT"\r\ndata_type = "U16"\r\n',
        'npu_mode = "NPU3"\nquant.smooth_quant_strength = 0.5\nquant.layer_configs = [\n'
        '{start_tensor_names = ["DEFAULT"], end_tensor_names = ["DEFAULT"], data_type = "U16"},\n]',
        "# why\nnpu_mode: NPU3\nquant {\n  smooth_quant_strength: 0.5\n  layer_configs: {\n    data_type: U16\n"
        "    start_tensor_names: 'DEFAULT' end_tensor_names: ['DEFAULT']\n  }\n}",
    ]
    for spelling in spellings:
        (tmp_path / "config").write_text(spelling)
        assert tare("inspect", tmp_path / "config")["config"] == config, spelling


def test_toml_keeps_letters_beyond_ascii(tare, tmp_path):
    letters = "".join(map(chr, range(0xA1, 0x500)))
    text = f'npu_mode = "NPU1"\n[[op_processors]]\nop_name = """{letters}"""\nattrs."{letters}" = 1'
    (tmp_path / "c.toml").write_text(text)
    expected = {"npu_mode": "NPU1", "op_processors": [{"op_name": letters, "attrs": {letters: 1}}]}
    assert tare("inspect", tmp_path / "c.toml")["config"] == expected


def test_prototxt_keeps_defaults_and_attributes(tare, tmp_path):
    (tmp_path / "c.prototxt").write_text(
        "npu_mode: NPU1\nquant: { calibration_method: MinMax device: 'cuda:0' }\n"
        'op_processors: { op_name: "a" attrs: { fields: { key: "ceil_mode" value: { number_value: 1 } } } }\n'
        'compiler: { check: 0 sub_configs: { start_tensor_names: "a" check: 1 } }'
    )
    assert tare("inspect", tmp_path / "c.prototxt")["config"] == {
        "npu_mode": "NPU1",
        "quant": {"calibration_method": "MinMax", "device": "cuda:0"},
        "op_processors": [{"op_name": "a", "attrs": {"ceil_mode": 1}}],
        "compiler": {"check": 0, "sub_configs": [{}]},
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('npu_mode = "NPU1"\n[quant\n', "line 2"),
        ('npu_mode = "NPU1"\nquant.calibration_metod = "KL"', '"calibration_method"'),
        ('npu_mode = "NPU1"\n' + "a." * 100_000 + "b = 1", "32 parts"),
        ('npu_mode = "NPU1"\nqualit\u00e9 = 1', "line 2"),
        ('npu_mode = "NPU1"\nquant = [}', "line 2"),
        ('npu_mode = "NPU1"\n[[?]]', "line 2"),
        ("npu_mode: NPU1\nquant {\n calibration_metod: KL }", "calibration_metod"),
        ("npu_mode: 1\nquant { }", "line "),
        ("npu_mode: NPU1\ncompiler { sub_configs {\n" + "a {" * 100_000, "too deep"),
    ],
    ids=range(9),
)
def test_faults_in_toml_and_prototxt(text, said, refusal, tmp_path):
    (tmp_path / "config").write_text(text)
    assert said in refusal("inspect", tmp_path / "config")


@pytest.mark.parametrize(
    ("quant", "flags", "said"),
    [
        ({"calibration_metod": "KL"}, (), '"calibration_method"'),
        ({"calibration_method": "Percentil"}, (), '"Percentile"'),
        ({"layer_configs": [{"layer_name": "h", "data_type": "U16"}]}, (), '"/h"'),
        ({"layer_configs": [{"op_type": "Matmul", "data_type": "U16"}]}, (), '"MatMul"'),
        ({"layer_configs": [{"start_tensor_names": "t", "end_tensor_names": "h"}]}, (), "wrong way round"),
        ({}, ("--compiler.chek", "1"), '"--compiler.check"'),
    ],
)
def test_a_misspelling_suggests_the_near_name(quant, flags, said, refusal, tmp_path):
    assert said in refusal(*graphs.write_job(tmp_path, graphs.mlp(), samples_for(graphs.mlp(), 2), quant), *flags)


def test_flags_notes_and_the_config_for_pulsar2(tare, refusal, tmp_path):
    job = graphs.write_job(
        tmp_path, graphs.mlp(), samples_for(graphs.mlp()), output_name="net.axmodel", npu_mode="NPU3"
    )
    flags = "--quant.enable_brecq --compiler.static_batch_sizes 1 2 --quant.calibration_method=MSE".split()  # noqa: SIM905
    report = tare(*job, *flags, "--method", "max")
    assert (report["calibration"]["method"], report["steps"]) == ("MSE", ["solver", "bias_correction"])
    assert report["hardware_fields"] == ["npu_mode", "compiler.static_batch_sizes"]
    assert [own["field"] for own in report["replaced_fields"]] == ["quant.enable_brecq", "output_name"]
    assert tare("inspect", tmp_path / "out" / "net.quant.onnx")["quantized_constants"] == {"S8": 2}
    assert "--overwrite" in refusal(*job[:-1])
    again = tare("build", "--config", report["pulsar2_config"], "--output_dir", tmp_path / "again")
    assert graphs.error_between(report["output"], again["output"], samples_for(graphs.mlp())) < 1e-12


def test_every_format_and_container_gives_one_model(pair, tare, tmp_path):
    model, samples = pair
    expected = Quantized(tare(*graphs.write_job(tmp_path, model, samples))["output"])
    products = np.array([own["a"] * own["b"] for own in samples])
    assert expected.grid("y_float")[0] == pytest.approx(np.ptp(products) / 255)
    with zipfile.ZipFile(tmp_path / "dicts.zip", "w") as archive:
        for i, sample in enumerate(samples):
            archive.writestr(f"x/{i}.npy", npy(sample))
    (tmp_path / "a").mkdir()
    for i, sample in enumerate(samples):
        (tmp_path / "a" / f"{i}.bin").write_bytes(sample["a"].tobytes())
    turned = write_tar(
        tmp_path / "b.tgz", {f"{i}.npy": npy(np.asfortranarray(own["b"])) for i, own in enumerate(samples)}
    )
    for entries in ([entry("DEFAULT", "dicts.zip", "NumpyObject")], [entry("a", "a", "Binary"), entry("b", turned)]):
        report = tare(*graphs.write_job(tmp_path, model, [], {"input_configs": entries}))
        assert Quantized(report["output"]).model == expected.model


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("003.npy", npy(normal(3, 2)), "[3, 2]"),
        ("003.npy", npy(normal(2, 3).astype(np.float64)), "FP64"),
        ("003.npy", npy(normal(2, 3) * np.nan), "NaN"),
        ("003.npy", npy(normal(2, 3))[:-4], ""),
        ("003", None, "5 samples against 6"),
        ("../006.npy", npy(normal(2, 3)), "leads out"),
        ("again/003.npy", npy(normal(2, 3)), "same base name"),
    ],
    ids=["shape", "dtype", "nan", "short", "missing", "outside", "twice"],
)
def test_a_bad_member_is_named(name, data, said, pair, refusal, tmp_path):
    job = graphs.write_job(tmp_path, *pair)
    members = {f"{i:03}.npy": npy(own["b"]) for i, own in enumerate(pair[1])}
    members = members | {name: data} if data else {key: members[key] for key in members if name not in key}
    write_tar(tmp_path / "b.tar.gz", members)
    message = refusal(*job)
    assert all(part in message for part in ("b.tar.gz", name.removeprefix("again/"), said)), message
    assert not (tmp_path / "out").exists()


def test_a_corrupt_archive_names_its_member(refusal, tmp_path):
    model = model_of([node("Tanh", "x", "y")], [port("x", [300, 300])], [port("y", [300, 300])], {})
    job = graphs.write_job(tmp_path, model, samples_for(model, 1))
    whole = (tmp_path / "x.tar.gz").read_bytes()
    (tmp_path / "x.tar.gz").write_bytes(whole[: len(whole) * 3 // 4])
    assert "000.npy" in refusal(*job)


def picture_job(folder, processor, **config):
    pictures = np.random.default_rng(0).integers(0, 256, (4, 16, 12, 3), np.uint8)
    (folder / "pictures").mkdir()
    for i, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / "pictures" / f"{i}.png")
    calibration = entry("x", "pictures", "Image", calibration_mean=[100, 120, 140], calibration_std=[50, 60, 70])
    quant = {"input_configs": [calibration], "layer_configs": [everything("U16", weight_data_type="S16")]}
    config |= {
        "input_processors": [{"tensor_name": "DEFAULT", "src_dtype": "U8"} | processor],
        "compiler": {"check": 2},
    }
    return graphs.write_job(folder, graphs.convnet(), [], quant, **config), pictures


def float_outputs(folder, pictures):
    planes = ((pictures - np.array([100, 120, 140])) / np.array([50, 60, 70])).transpose(0, 3, 1, 2).astype(np.float32)
    return planes, graphs.outputs_of(folder / "model.onnx", [{"x": own[None]} for own in planes])


@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_pictures_and_processors(order, tare, tmp_path):
    outputs = [{"tensor_name": "y", "dst_perm": [0, 2, 3, 1]}]
    job, pictures = picture_job(tmp_path, {"tensor_format": order, "src_layout": "NHWC"}, output_processors=outputs)
    report = tare(*job)
    pictures = np.ascontiguousarray(pictures[..., ::-1] if order == "BGR" else pictures)
    planes, wanted = float_outputs(tmp_path, pictures)
    assert Quantized(report["output"]).grid("x_processed")[0] == pytest.approx(np.ptp(planes) / 65535)
    got = graphs.outputs_of(report["output"], [{"x": own[None]} for own in pictures])
    assert got == pytest.approx(
        wanted.reshape(4, 5, 8, 12).transpose(0, 2, 3, 1).reshape(4, -1), abs=1e-2 * wanted.std()
    )


@pytest.mark.parametrize("source", ["YUV420SP", "YVU420SP", "YUYV422", "UYVY422"])
def test_yuv_sources(source, tare, tmp_path):
    job, pictures = picture_job(tmp_path, {"tensor_format": "RGB", "src_format": source, "csc_mode": "FullRange"})
    luma, chroma = pictures[0, ..., 0] // 2 + 64, pictures[0, :8, :6, 1:] // 8 + 112
    yuv = np.dstack([luma, chroma.repeat(2, 0).repeat(2, 1)])
    rgb = np.array(Image.fromarray(yuv, "YCbCr").convert("RGB")) + 0.5  # Pillow truncates.
    if source.endswith("SP"):
        fed = np.vstack([luma, chroma[..., :: 1 if source == "YUV420SP" else -1].reshape(8, 12)])[..., None]
    else:
        fed = np.dstack([luma, chroma.repeat(2, 0).reshape(16, 12)][:: 1 if source == "YUYV422" else -1])
    wanted = float_outputs(tmp_path, rgb[None])[1]
    assert graphs.outputs_of(tare(*job)["output"], [{"x": fed[None]}]) == pytest.approx(wanted, abs=0.1 * wanted.std())


def test_shapes_constants_and_attributes_are_patched(tare, tmp_path):
    nodes = [node("Mul", "x gain", "h"), node("LeakyRelu", "h", "y", alpha=0.5)]
    model = model_of(nodes, [port("x", ["n", 2])], [port("y", ["n", 2])], {"gain": normal(2)})
    patches = {"const_processors": [{"name": "gain", "data": [2, 3]}], "input_shapes": "x:1x2"}
    patches["op_processors"] = [{"op_name": "/y", "attrs": {"alpha": 2}}]
    feed = {"x": np.array([[1, -1]], np.float32)}
    report = tare(*graphs.write_job(tmp_path, model, [feed], **patches))
    assert onnx.load(report["output"]).graph.output[0] == port("y", [1, 2])
    assert graphs.outputs_of(report["output"], [feed])[0] == pytest.approx([2, -6], abs=0.05)
