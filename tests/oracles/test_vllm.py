"""vLLM's own loader takes tare's checkpoints, and uses all that is in them."""

import json
import re
import shutil

import pytest
from checkpoints import every_checkpoint, read_tensors
from safetensors.torch import save_file


def by_layer(values):
    return {int(re.search(r"\.(\d+)\.", name)[1]): value for name, value in values.items()}


def assert_loads(report, folder, algo, cache):
    """Returns the names of the linears that vLLM left unquantized."""
    assert report["error"] is None
    assert report["problems"] == []
    fp8 = "modelopt" if cache else "compressed-tensors"  # Without a cache, one folder serves transformers too.
    assert report["quantization"] == {"NVFP4": "modelopt_fp4", "FP8": fp8}[algo]

    layers, tensors = by_layer(report["kv_cache"]), read_tensors(folder)
    assert {layer["dtype"] for layer in layers.values()} == {"fp8_e4m3" if cache else "auto"}
    for kind in "kv":
        stored = by_layer({name: value.item() for name, value in tensors.items() if name.endswith(f".{kind}_scale")})
        loaded = {index: layer[kind] for index, layer in layers.items()} if cache else {}
        assert loaded == pytest.approx(stored, rel=2**-8)  # vLLM rounds them to the model's dtype.
    return {name for name, method in report["modules"].items() if "UnquantizedLinear" in method} - {"lm_head"}


@every_checkpoint
def test_loads(name, algo, cache, quantized, vllm_report):
    folder = quantized(name, algo, cache, "--method", "max")
    assert assert_loads(vllm_report(folder), folder, algo, cache) == set()


@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
def test_loads_the_quick_start(algo, tare, vllm_report, tmp_path):
    out = tmp_path / "out"
    tare("quantize", "openai-community/gpt2", "-o", out, "--algo", algo, "--kv-cache", "FP8", "--calib-samples", 2)
    assert assert_loads(vllm_report(out), out, algo, "FP8") == set()


@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
def test_leaves_exactly_the_excluded_linears_unquantized(algo, quantized, vllm_report):
    folder = quantized("llama", algo, "FP8", "--exclude", "model.layers.1.self_attn*", "--exclude", "down_proj")
    excluded = {f"model.layers.{layer}.mlp.down_proj" for layer in range(3)}
    excluded |= {"model.layers.1.self_attn.qkv_proj", "model.layers.1.self_attn.o_proj"}
    assert assert_loads(vllm_report(folder), folder, algo, "FP8") == excluded


def test_loads_mixed_precision(quantized, vllm_report):
    folder = quantized("llama", "MIXED_PRECISION", None, "--formats", "NVFP4,FP8", "--bits", 8)
    layers = json.loads((folder / "hf_quant_config.json").read_text())["quantization"]["quantized_layers"]
    assert {layer["quant_algo"] for layer in layers.values()} == {"NVFP4", "FP8"}
    report = vllm_report(folder)
    assert not report["error"]
    assert not report["problems"]


def test_loads_shards(quantized, vllm_report):
    folder = quantized("llama", "NVFP4", "FP8", "--shard-size", "50KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert assert_loads(vllm_report(folder), folder, "NVFP4", "FP8") == set()


def test_the_loader_notices_a_missing_scale(quantized, vllm_report, tmp_path):
    folder = shutil.copytree(quantized("llama", "FP8", None, "--method", "max"), tmp_path / "broken")
    tensors = {name: value.clone() for name, value in read_tensors(folder).items()}
    del tensors["model.layers.0.mlp.down_proj.input_scale"]
    save_file(tensors, folder / "model.safetensors")
    assert "down_proj.input_scale" in str(vllm_report(folder)["problems"])
