"""What the real ModelOpt and llm-compressor write passes `verify`, evaluates and converts."""

import json

import pytest
import torch
from checkpoints import differing_bytes, read_tensors
from peer_exports import export_with_llm_compressor, export_with_modelopt, load

pytestmark = pytest.mark.filterwarnings("ignore")

DENSE = "wide-llama"
CT = "compressed-tensors"
CODES = (".weight", ".weight_packed", ".weight_zero_point", "_proj")


@pytest.fixture
def kl(tare, source, calibration_options):
    _, data, _, samples, _, length = calibration_options
    options = ("--task", "kl", "--data", data, "--samples", samples, "--length", length, "--compute", "f32")
    options += ("--order", "first")
    return lambda name, folder: tare("eval", folder, "--against", source(name), *options)["score"]


@pytest.fixture
def check(tare, source, kl, tmp_path):
    """Verifies the checkpoint, takes it to another layout and back, and returns its KL."""

    def kl_of(name, folder, other_layout):
        assert tare("verify", folder)["ok"]
        verdict = tare("verify", folder, "--against", source(name))
        assert verdict["ok"]
        assert 0 < max(verdict["weight_errors"].values()) < 0.3

        score, converted = kl(name, folder), tmp_path / "converted"
        tare("convert", folder, "-o", converted, "--layout", other_layout)
        assert tare("verify", converted, "--against", source(name))["ok"]
        assert kl(name, converted) == pytest.approx(score, rel=0.15)

        tare("convert", converted, "-o", tmp_path / "back", "--layout", verdict["layout"])
        back = read_tensors(tmp_path / "back")
        codes = {key: value for key, value in read_tensors(folder).items() if key.endswith(CODES)}
        assert {key: differing_bytes(back[key], value) for key, value in codes.items()} == dict.fromkeys(codes, 0)
        return score

    return kl_of


@torch.no_grad()
def simulated_kl(model, source, ids):
    expected, got = (each(ids).logits[:, :-1].float().log_softmax(-1) for each in (load(source), model))
    return float((expected.exp() * (expected - got)).sum(-1).mean())


# The layouts that hold no pre-scale leave AWQ and SmoothQuant only the way back into ModelOpt's own.
@pytest.mark.parametrize(
    ("name", "config", "cache", "other_layout"),
    [
        (DENSE, "FP8", "FP8", "fp8"),
        (DENSE, "FP8_PER_CHANNEL_PER_TOKEN", None, CT),
        (DENSE, "INT4_BLOCKWISE_WEIGHT_ONLY", None, "gptq"),
        (DENSE, "INT4_AWQ", None, "modelopt"),
        (DENSE, "W4A8_AWQ_BETA", None, "modelopt"),
        (DENSE, "INT8", None, CT),
        (DENSE, "INT8_SMOOTHQUANT", None, "modelopt"),
        (DENSE, "INT8_WEIGHT_ONLY", None, "gptq"),
        ("wide-qwen3-moe", "FP8", None, CT),
    ],
)
def test_modelopts_with_its_simulation(name, config, cache, other_layout, check, source, calibration_ids, tmp_path):
    simulated = []
    export_with_modelopt(
        *(source(name), config, cache, calibration_ids, tmp_path / "theirs"),
        before_export=lambda model: simulated.append(simulated_kl(model, source(name), calibration_ids)),
    )
    assert check(name, tmp_path / "theirs", other_layout) == pytest.approx(simulated[0], rel=0.2, abs=2e-4)


# ModelOpt simulates these only on a GPU, or without the rounding of inputs that engines add. The yardstick is tare's
# own checkpoint, which test_modelopt.py finds to have the same weights.
@pytest.mark.parametrize(
    ("name", "config", "cache", "recipe", "other_layout"),
    [
        (DENSE, "FP8_2D_BLOCKWISE_WEIGHT_ONLY", None, "FP8_BLOCK_SCALES", "fp8"),
        (DENSE, "NVFP4", "NVFP4", "NVFP4+kv4", "modelopt"),
        (DENSE, "W4A16_NVFP4", None, "W4A16_NVFP4", CT),
        (DENSE, "MXFP4", None, "MXFP4", CT),
        (DENSE, "MXFP4_MLP_WEIGHT_ONLY", None, "W4A16_MXFP4+mlp", CT),
        (DENSE, "W4A8_MXFP4_FP8", None, "W4A8_MXFP4_FP8", "modelopt"),
        (DENSE, "MXFP8", None, "MXFP8", CT),
        ("wide-mixtral", "NVFP4", "FP8", "NVFP4+kv", CT),
        ("wide-gpt-oss", "NVFP4", None, "NVFP4", "modelopt"),
    ],
)
def test_modelopts(name, config, cache, recipe, other_layout, check, kl, source, written, calibration_ids, tmp_path):
    export_with_modelopt(source(name), config, cache, calibration_ids, tmp_path / "theirs")
    ours = written(name, "modelopt", recipe, "--method", "max")["folder"]
    assert check(name, tmp_path / "theirs", other_layout) == pytest.approx(kl(name, ours), rel=0.15)


def test_modelopts_gpt2_fails(gpt2, run, build, calibration_ids, tmp_path):
    export_with_modelopt(gpt2, "NVFP4", "FP8", calibration_ids[:1], tmp_path)
    findings = json.loads(run(build / "tare", "verify", tmp_path, "--json", status=1).stdout)["findings"]
    errors = [f["message"] for f in findings if f["tensor"] == "transformer.h.0.attn.c_attn.weight"]
    assert any("it is U8 [2304, 384], but engines expect U8 [384, 2304]" in error for error in errors), errors
    assert any('it is quantized, but "h.0.attn"' in error for error in errors), errors


@pytest.mark.parametrize(
    ("name", "scheme", "method", "other_layout"),
    [
        (DENSE, "FP8", "kv", "modelopt"),
        (DENSE, "FP8_DYNAMIC", None, "modelopt"),
        (DENSE, "FP8_BLOCK", None, "fp8"),
        (DENSE, "W4A16", "gptq", "gptq"),
        (DENSE, "W4A16_ASYM", "awq", "awq"),
        (DENSE, "W8A8", "smoothquant", "modelopt"),
        (DENSE, "NVFP4", None, "modelopt"),
        (DENSE, "MXFP4", None, "modelopt"),
        ("wide-qwen3-moe", "W4A16", None, "awq"),
    ],
)
def test_llm_compressors(name, scheme, method, other_layout, check, source, calibration_ids, tmp_path):
    theirs = tmp_path / "theirs"
    export_with_llm_compressor(source(name), scheme, method, calibration_ids, theirs)
    simulated = simulated_kl(load(theirs), source(name), calibration_ids)
    assert check(name, theirs, other_layout) == pytest.approx(simulated, rel=0.2, abs=2e-4)


# llm-compressor's scheme, and tare's recipe for the same.
PLAIN_ROUNDING = {
    "FP8": "FP8",
    "FP8_DYNAMIC": "FP8_TOKEN",
    "FP8_BLOCK": "FP8_BLOCK_SCALES",
    "W4A16": "INT4",
    "W4A16_ASYM": "INT4+zeros",
    "W8A16": "W8A16+g128",
    "W8A8": "INT8_TOKEN",
    "NVFP4": "NVFP4",
    "MXFP4": "MXFP4",
    "MXFP8": "MXFP8",
}


@pytest.mark.parametrize("name", [DENSE, "wide-llama-f16"])
@pytest.mark.parametrize("scheme", PLAIN_ROUNDING)
def test_max_is_llm_compressors(name, scheme, source, written, calibration_ids, tmp_path):
    export_with_llm_compressor(source(name), scheme, None, calibration_ids, tmp_path)
    ours = read_tensors(written(name, CT, PLAIN_ROUNDING[scheme], "--method", "max")["folder"])
    theirs = read_tensors(tmp_path)
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        if ".input_" in key and key.endswith("_scale"):
            # It calibrates each layer on the outputs of layers that it has already quantized.
            assert (ours[key].dtype, ours[key].item()) == (value.dtype, pytest.approx(value.item(), rel=0.3)), key
        else:
            assert differing_bytes(ours[key], value) == 0, key
