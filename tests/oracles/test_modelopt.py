"""`--method max` writes what nvidia-modelopt writes."""

import json
from fnmatch import fnmatchcase

import pytest
from checkpoints import differing_bytes, every_checkpoint, read_tensors
from peer_exports import export_with_modelopt

CALIBRATED = ("input_scale", ".k_scale", ".v_scale")

pytestmark = pytest.mark.filterwarnings("ignore:To copy construct from a tensor")


def quantization_configs(folder, linears):
    """Both files' quantization entries, without the producer, and with the linears that their patterns exclude."""
    nested = json.loads((folder / "hf_quant_config.json").read_text())
    flat = json.loads((folder / "config.json").read_text())["quantization_config"]
    assert nested.pop("producer") == flat.pop("producer")
    for entry, key in ((nested["quantization"], "exclude_modules"), (flat, "ignore")):
        entry[key] = [name for name in linears if any(fnmatchcase(name, pattern) for pattern in entry[key])]
    return nested, flat


def assert_same_tensors(got, expected, calibration_tolerance):
    def headers(tensors):
        return {name: (value.dtype, value.shape) for name, value in tensors.items()}

    assert headers(got) == headers(expected)
    for name, value in expected.items():
        if name.endswith(CALIBRATED):
            assert got[name].item() == pytest.approx(value.item(), rel=calibration_tolerance), name
        else:
            assert differing_bytes(got[name], value) == 0, name


@every_checkpoint
def test_checkpoint_is_modelopts(name, algo, cache, source, quantized, calibration_ids, tmp_path):
    linears = export_with_modelopt(source(name), algo, cache, calibration_ids, tmp_path)
    ours = quantized(name, algo, cache, "--method", "max", *(("--layout", "modelopt") if algo == "FP8" else ()))

    # Each side rounds its activations to BF16 in different places, and the differences grow from layer to layer.
    assert_same_tensors(read_tensors(ours), read_tensors(tmp_path), calibration_tolerance=0.04)
    assert quantization_configs(ours, linears) == quantization_configs(tmp_path, linears)
    # ModelOpt has transformers rewrite the rest of config.json; tare leaves it as it is.
    config = json.loads((ours / "config.json").read_text())
    del config["quantization_config"]
    assert config == json.loads((source(name) / "config.json").read_text())


@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
def test_calibration_in_f32_is_modelopts_closely(algo, source, quantized, calibration_ids, tmp_path):
    export_with_modelopt(source("llama-f32"), algo, "FP8", calibration_ids, tmp_path)
    ours = quantized("llama-f32", algo, "FP8", "--method", "max", "--compute", "f32")
    assert_same_tensors(read_tensors(ours), read_tensors(tmp_path), calibration_tolerance=1e-4)


# ModelOpt's config, and tare's recipe for the same.
UNSMOOTHED = {
    "FP8_PER_CHANNEL_PER_TOKEN": "FP8_TOKEN",
    "FP8_2D_BLOCKWISE_WEIGHT_ONLY": "FP8_BLOCK_SCALES",
    "INT4_BLOCKWISE_WEIGHT_ONLY": "W4A16_AWQ",
    "W4A8_AWQ_BETA": "W4A8_AWQ",
    "INT8": "INT8_STATIC",
    "INT8_WEIGHT_ONLY": "W8A16",
    "MXFP4": "MXFP4",
    "W4A8_MXFP4_FP8": "W4A8_MXFP4_FP8",
    "MXFP8": "MXFP8",
    "W4A16_NVFP4": "W4A16_NVFP4",
    "NVFP4": "NVFP4+kv4",
}


@pytest.mark.parametrize("name", ["wide-llama", "wide-llama-f16"])
@pytest.mark.parametrize("config", UNSMOOTHED)
def test_every_scheme_is_modelopts(name, config, source, written, calibration_ids, tmp_path):
    cache = "NVFP4" if config == "NVFP4" else None
    export_with_modelopt(source(name), config, cache, calibration_ids, tmp_path, algorithm="max")
    ours = written(name, "modelopt", UNSMOOTHED[config], "--method", "max")["folder"]
    got, expected = read_tensors(ours), read_tensors(tmp_path)
    is_int4 = config in ("INT4_BLOCKWISE_WEIGHT_ONLY", "W4A8_AWQ_BETA")
    if is_int4:  # TensorRT-LLM requires a pre-scale, which ModelOpt writes only after AWQ.
        assert all((got.pop(key) == 1).all() for key in list(got) if key.endswith(".pre_quant_scale"))
    if config == "W4A8_MXFP4_FP8":  # TensorRT-LLM's dense layers make this scale on the fly.
        expected = {key: value for key, value in expected.items() if not key.endswith(".input_scale")}
    assert_same_tensors(got, expected, calibration_tolerance=0.04)

    got, expected = (json.loads((out / "hf_quant_config.json").read_text())["quantization"] for out in (ours, tmp_path))
    del got["exclude_modules"], expected["exclude_modules"]
    if config == "FP8_2D_BLOCKWISE_WEIGHT_ONLY":  # As earlier releases wrote it, which TensorRT-LLM is known to take.
        expected = {"quant_algo": "fp8_pb_wo", "kv_cache_quant_algo": None}
    assert got == expected | ({"pre_quant_scale": True} if is_int4 else {})
