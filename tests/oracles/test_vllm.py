"""vLLM's own loader takes the checkpoints that tare says it does, uses all that is in them, and refuses the others."""

import json
import re
import shutil

import engine_cases
import pytest
from checkpoints import every_checkpoint, read_tensors
from engine_cases import CT, Case
from engine_sweep import Sweep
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
    assert {layer["dtype"] for layer in layers.values()} == {"fp8" if cache else "auto"}
    for kind in "kv":
        stored = by_layer({name: value.item() for name, value in tensors.items() if name.endswith(f".{kind}_scale")})
        loaded = {index: layer[kind] for index, layer in layers.items()} if cache else {}
        assert loaded == pytest.approx(stored, rel=2**-8)  # vLLM rounds them to the model's dtype.
    return {name for name, method in report["modules"].items() if "UnquantizedLinear" in method} - {"lm_head"}


@every_checkpoint
def test_loads(name, algo, cache, quantized, vllm_report):
    folder = quantized(name, algo, cache, "--method", "max")
    assert assert_loads(vllm_report(folder), folder, algo, cache) == set()


@pytest.mark.parametrize(("algo", "method"), [("NVFP4", "best"), ("FP8", "max")])
def test_loads_the_quick_start(algo, method, tare, vllm_report, tmp_path):
    out = tmp_path / "out"
    options = ("--algo", algo, "--kv-cache", "FP8", "--method", method, "--calib-samples", 2)
    tare("quantize", "openai-community/gpt2", "-o", out, *options)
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


@pytest.fixture(scope="module")
def sweep(vllm_report, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return Sweep(vllm_report, build / "tare", folder, folder / "out")


def test_a_sample_of_the_sweep_agrees(sweep):
    comparisons = [comparison for case in engine_cases.sample(24) for comparison in sweep.run(case)]
    assert [str(comparison) for comparison in comparisons if not comparison.agrees] == []
    assert {comparison.outcome for comparison in comparisons} == {"loads", "does not load"}


# A random sample seldom meets these rules. Each case goes with the numbers of ranks that load it.
EDGES = {
    Case("llama", CT, "INT8_TOKEN", "B200"): [],
    Case("llama", CT, "W4A16_MXFP4", "B200"): [1, 2],
    Case("llama", CT, "W4A8_MXFP4_FP8", "B200"): [],
    Case("llama", "modelopt", "FP8", "T4"): [],
    Case("llama-keys-128", "fp8", "FP8_BLOCK_SCALES"): [1],
    Case("llama-mlp-200", "fp8", "FP8_BLOCK_SCALES"): [],
    Case("qwen3_moe", "modelopt", "W4A16_NVFP4"): [1, 2],
    Case("qwen3_moe", CT, "W8A16"): [1, 2],
    Case("qwen3_moe-experts-384", "fp8", "FP8_BLOCK_SCALES"): [1, 2],
    Case("qwen3_moe-experts-384", CT, "FP8_BLOCK_SCALES"): [1],
    Case("gpt_oss-352", "mxfp4", "W4A16_MXFP4"): [1, 2],
    Case("deepseek_v3", CT, "INT4+kv", "A100"): [],
    Case("deepseek_v3-values-64", CT, "W4A16"): [],
    Case("gemma4_unified_text", "awq", "W4A16_AWQ"): [1, 2],
    Case("llama", CT, "W2A16"): [1, 2],
    Case("llama", "gptq", "W3A16"): [],
    Case("llama-mlp-160", CT, "W3A16+rows"): [1],
    Case("qwen3_moe", CT, "W3A16"): [1, 2],
    Case("qwen3_moe", CT, "W3A16+rows"): [],
    Case("llama4", "gptq", "INT4+g32"): [],
    Case("llama4", "gptq", "INT4+mlp"): [1, 2],
}


@pytest.mark.parametrize(("case", "ranks"), EDGES.items(), ids=map(str, EDGES))
def test_the_verdict_is_the_loaders(case, ranks, sweep, tare):
    outcomes = [comparison.outcome for comparison in sweep.run(case)]
    assert outcomes == ["loads" if count in ranks else "does not load" for count in (1, 2)]
    assert ("vllm" in tare("verify", sweep.out, "--gpu", case.gpu)["engines"]) == bool(ranks)


@pytest.mark.parametrize("gpu", ["A100", "L4", "H100", "B200"])
@pytest.mark.parametrize(("layout", "recipe"), [("modelopt", "NVFP4+kv"), ("fp8", "FP8_BLOCK_SCALES")])
def test_eval_rounds_what_the_chosen_kernels_do(layout, recipe, gpu, sweep, tare, vllm_report):
    engine_cases.write(sweep.program, Case("llama", layout, recipe), sweep.models, sweep.out, "--gpu", gpu)
    theirs = vllm_report(sweep.out, gpu=gpu)
    (kernel,) = theirs["kernels"]
    text = sweep.out.with_suffix(".jsonl")
    options = ("--task", "perplexity", "--data", text, "--length", 16, "--samples", 1)
    ours = tare("eval", sweep.out, *options, "--target", "vllm", "--gpu", gpu)
    changes = " ".join(ours["engine_changes"])
    assert ("inputs stay floats" in changes) == (
        kernel.startswith("Marlin") or theirs["humming_inputs"] == ["bfloat16/0"]
    )
    assert ("powers of two" in changes) == ("DeepGemm" in kernel)
    assert ("queries" in changes) == any(theirs["attention"].values())
