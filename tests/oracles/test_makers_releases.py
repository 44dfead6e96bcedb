"""The forms in which model makers release FP8 and FP4 weights decode to what transformers makes of them."""

import json
import re
from functools import reduce

import pytest
import torch
from checkpoints import as_bytes, read_tensors
from engine_cases import saved_model
from expert_models import is_stack, rewrite
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

TILES = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "scale_fmt": "ue8m0"}


def in_fp8_and_fp4(tensors, tile, scales, expert_scales, expert_type):
    """Returns random codes and their scales in place of the decoder's linears, and the floats that they stand for."""
    torch.manual_seed(0)
    stored, decoded = dict(tensors), dict(tensors)
    for name, value in tensors.items():
        if not re.search(
            r"((?<!weights)_proj|attn\.w(q_a|q_b|kv|o_a|o_b)|indexer\.wq_b|\.w[123])\.weight$", name
        ) and not is_stack(name):
            continue
        *outer, rows, cols = value.shape
        routed = is_stack(name) or re.search(r"\.experts\.\d", name)
        if routed:
            codes = torch.randint(-128, 128, (*outer, rows, cols // 2), dtype=torch.int8)
            grid = (*outer, rows, cols // 32)
        else:
            codes, grid = (3 * torch.randn(rows, cols)).to(torch.float8_e4m3fn), (rows // tile, cols // tile)
        exponents = torch.randint(119, 122, grid, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        decoded[name] = Fp8Dequantize(None)._dequantize_one(codes, exponents)
        stored[name] = codes.view(expert_type) if routed else codes
        stem = f"{name}_" if is_stack(name) else name.removesuffix("weight")
        stored[stem + (expert_scales if routed else scales)] = exponents
    return stored, decoded


@pytest.fixture
def release(source, tmp_path):
    def folder_and_floats(name, tile, scales, expert_scales, expert_type=torch.int8, **config):
        stored, decoded = in_fp8_and_fp4(read_tensors(source(name)), tile, scales, expert_scales, expert_type)
        config["quantization_config"] = TILES | {"weight_block_size": [tile, tile]}
        return rewrite(source(name), tmp_path / "release", lambda _: stored, **config), decoded

    return folder_and_floats


@pytest.mark.parametrize("config", [{}, {"model_type": "not_known"}], ids=["known", "inferred"])
@pytest.mark.parametrize(
    "form",
    [(128, "scale", "scale"), (32, "scale", "scale"), (128, "weight_scale_inv", "weight_scale", torch.uint8)],
    ids=["deepseek-v4", "small-tiles", "usual-names"],
)
def test_fp4_experts_beside_fp8_tiles(form, config, release, tare, tmp_path):
    folder, decoded = release("wide-qwen3-moe", *form, **config)
    assert tare("verify", folder)["findings"] == []
    tare("convert", folder, "-o", tmp_path / "plain", "--layout", "plain")
    assert as_bytes(read_tensors(tmp_path / "plain")) == as_bytes(decoded)


def test_fp4_experts_evaluate_and_requantize(release, source, tare, output_of, tmp_path):
    folder, decoded = release("wide-qwen3-moe", 128, "scale", "scale")
    floats = rewrite(source("wide-qwen3-moe"), tmp_path / "floats", lambda _: decoded)
    assert output_of(folder, "--method", "max") == output_of(floats, "--method", "max")
    # The two differ only in that the release rounds its activations.
    assert 0 < tare("eval", folder, "--task", "kl", "--against", floats, "--samples", 2, "--length", 32)["score"] < 0.05


def test_deepseek_v4_as_published_runs_and_requantizes(tare, calibration_options, tmp_path):
    source = saved_model("deepseek_v4", tmp_path)
    names = {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm": "attn.kv_norm"}
    tensors = {
        reduce(lambda key, pair: key.replace(*pair), names.items(), key): value
        for key, value in read_tensors(source).items()
    }
    stored, decoded = in_fp8_and_fp4(tensors, 128, "scale", "scale", torch.int8)
    declared = TILES | {"weight_block_size": [128, 128]}
    folder = rewrite(source, tmp_path / "release", lambda _: stored, quantization_config=declared)
    floats = rewrite(source, tmp_path / "floats", lambda _: decoded)
    assert tare("verify", folder)["findings"] == []
    assert 0 < tare("eval", folder, "--task", "kl", "--against", floats, "--samples", 1, "--length", 32)["score"] < 0.05
    options = ("--algo", "FP8_BLOCK_SCALES", "--layout", "fp8", "--method", "max", *calibration_options)
    assert "vllm" in tare("quantize", folder, "-o", tmp_path / "out", *options)["engines"]
    assert json.loads((tmp_path / "out" / "config.json").read_text())["expert_dtype"] == "fp8"
    assert tare("verify", tmp_path / "out", "--against", folder)["ok"]


def test_a_lost_scale_is_named_as_it_was_stored(release, run, build, tmp_path):
    lost = "model.layers.1.mlp.experts.2.up_proj.scale"
    folder, _ = release("wide-qwen3-moe", 128, "scale", "scale")
    damaged = rewrite(folder, tmp_path / "damaged", lambda tensors: {k: v for k, v in tensors.items() if k != lost})
    findings = json.loads(run(build / "tare", "verify", damaged, "--json", status=1).stdout)["findings"]
    assert [(each["tensor"], "this scale is missing" in each["message"]) for each in findings] == [(lost, True)]


def in_rows(value):
    scales = value.float().abs().amax(1, keepdim=True) / 448
    codes = (value / scales).to(torch.float8_e4m3fn)
    return codes, scales, (codes.float() * scales).bfloat16()


def in_blocks_of_32(value):
    exponents = torch.randint(119, 122, (len(value), value.shape[1] // 32), dtype=torch.uint8)
    codes = (3 * torch.randn(value.shape)).to(torch.float8_e4m3fn)
    return codes, exponents, Fp8Dequantize(None)._dequantize_one(codes, exponents)


@pytest.mark.parametrize(
    ("settings", "encode", "scales", "algo"),
    [
        ({"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200}, in_rows, "_scale", "FP8_PER_CHANNEL_PER_TOKEN"),
        ({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, in_blocks_of_32, "_scale_inv", "MXFP8"),
        ({"quant_method": "mxfp8"}, in_blocks_of_32, "_scale", "MXFP8"),
    ],
)
def test_other_methods_for_fp8(settings, encode, scales, algo, source, tare, tmp_path):
    stored, decoded = read_tensors(source("wide-llama")), read_tensors(source("wide-llama"))
    for name in [name for name in decoded if ".mlp." in name]:
        stored[name], stored[name + scales], decoded[name] = encode(decoded[name])
    kept = [name.removesuffix(".weight") for name in decoded if "self_attn" in name]
    settings = settings | {"modules_to_not_convert": kept}
    folder = rewrite(source("wide-llama"), tmp_path / "release", lambda _: stored, quantization_config=settings)
    assert tare("verify", folder)["findings"] == []
    assert tare("inspect", folder)["quant_algo"] == algo
    tare("convert", folder, "-o", tmp_path / "plain", "--layout", "plain")
    assert as_bytes(read_tensors(tmp_path / "plain")) == as_bytes(decoded)
