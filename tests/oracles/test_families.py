"""Each dense family plans, quantizes, evaluates and loads in vLLM. Their logits are in test_logits.py."""

import json
import math
from fnmatch import fnmatch

import pytest
import recent_models
import tiny_models
import torch
from checkpoints import read_tensors
from test_vllm import assert_loads

IN_VLLM = ["gemma3", "mistral3", "nemotron_h", "phi3", "starcoder2", "exaone4", "ministral", "gemma2", "gemma3_text"]
OTHER_NAMES = ["gemma3-v5-names", "mistral3-v5-names", "nemotron_h-v5"]
# vLLM has no MPT or phi4_multimodal, and reads the configs of phi4mm and nemotron-nas only with their own code.
FAMILIES = [*IN_VLLM, *OTHER_NAMES, "mpt", "mpt-everything", "phi4mm", "phi4_multimodal", "nemotron-nas"]
TOWERS = ("vision_tower", "multi_modal_projector", "embed_tokens_extend")
LARGEST_KL = {"NVFP4": 0.5, "FP8": 0.05}


def exclusions(folder):
    return json.loads((folder / "hf_quant_config.json").read_text())["quantization"]["exclude_modules"]


@pytest.mark.parametrize("name", FAMILIES)
def test_quantizes_and_evaluates(name, source, quantized, tare, tmp_path):
    data = tmp_path / "ids.jsonl"
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in tiny_models.token_ids(rows=2).tolist()))
    options = ("--task", "kl", "--against", source(name), "--data", data, "--samples", 2)
    options += ("--length", tiny_models.LENGTH)
    kl = {algo: tare("eval", quantized(name, algo, "FP8"), *options)["score"] for algo in LARGEST_KL}
    assert 0 < kl["FP8"] < kl["NVFP4"]
    assert all(kl[algo] < largest for algo, largest in LARGEST_KL.items()), kl


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if name.startswith(("gemma3", "mistral3", "phi4")) and name != "gemma3_text"]
)
def test_copies_and_excludes_towers(name, source, quantized):
    folder = quantized(name, "NVFP4", "FP8")
    before, after = read_tensors(source(name)), read_tensors(folder)
    if name.startswith("gemma3"):
        before = {key.replace("vision_tower.", "vision_tower.vision_model."): value for key, value in before.items()}
    towers = {key for key in before if any(tower in key for tower in TOWERS)}
    assert towers == {key for key in after if any(tower in key for tower in TOWERS)} != set()
    assert all(any(fnmatch(key, pattern) for pattern in exclusions(folder)) for key in towers)
    for key in towers | {key for key in before if ".lora_" in key}:
        assert (after[key].dtype, after[key].shape) == (before[key].dtype, before[key].shape)
        assert after[key].flatten().view(torch.uint8).equal(before[key].flatten().view(torch.uint8))


def test_quantizes_only_the_linears_of_mamba(quantized):
    folder, block = quantized("nemotron_h", "FP8", "FP8"), "backbone.layers.0.mixer."
    codes = {key for key, value in read_tensors(folder).items() if value.dtype == torch.float8_e4m3fn}
    assert {key.removeprefix(block) for key in codes if key.startswith(block)} == {"in_proj.weight", "out_proj.weight"}
    assert block + "conv1d" in exclusions(folder)


JOBS = [("NVFP4", "exclude"), ("FP8", "scope"), ("NVFP4", None), ("FP8", None)]


@pytest.mark.parametrize(
    ("name", "algo", "narrowing"),
    [(name, *JOBS[0]) for name in OTHER_NAMES] + [(name, *job) for job in JOBS for name in IN_VLLM],
)
def test_loads_in_vllm(name, algo, narrowing, quantized, vllm_report):
    block = "layers.1.mixer" if name.startswith("nemotron_h") else "layers.1.self_attn"
    options = {None: (), "exclude": ("--exclude", f"*{block}*"), "scope": ("--scope", "mlp")}[narrowing]
    folder = quantized(name, algo, "FP8", *options)
    kept = assert_loads(vllm_report(folder), folder, algo, "FP8")
    kept = {module for module in kept if not any(part in module for part in (*TOWERS, "lm_head", "conv1d"))}
    assert bool(kept) == bool(narrowing)
    if narrowing == "exclude":
        assert all(block in module for module in kept)
    assert not any(module.endswith(("up_proj", "down_proj", "c_fc", "c_proj")) for module in kept)


PUBLISHED_PARAMETERS = {
    "EXAONE-4.0-32B": 32_003_216_384,
    "Llama-3_3-Nemotron-Super-49B-v1": 49_867_145_216,
    "MPT-7B": 6_649_286_656,
    "Nemotron-H-56B-Base-8K": 56_324_350_464,
    "Phi-4-mini-reasoning": 3_836_021_760,
    "gemma-2-2b-it": 2_614_341_888,
    "gemma-3-1b-it": 999_885_952,
}


@pytest.mark.parametrize(("name", "parameters"), PUBLISHED_PARAMETERS.items())
def test_plans_a_published_config(name, parameters, shared, tare):
    plan = tare("quantize", shared / "samples" / "model-configs" / f"{name}.json", "--algo", "NVFP4", "--dry-run")
    weights = [tensor for tensor in plan["tensors"].values() if tensor["format"] != "scale"]
    assert (
        sum(math.prod(tensor["shape"]) * (2 if tensor["format"] == "NVFP4" else 1) for tensor in weights) == parameters
    )


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("mpt", {"attn_config": {"alibi": False}}, "attn_config.alibi"),
        ("mpt", {"attn_config": {"prefix_lm": True}}, "attn_config.prefix_lm"),
        ("mpt", {"attn_config": {"attn_type": "multiquery_attention"}}, "multiquery_attention"),
        ("mpt", {"norm_type": "rmsnorm"}, "norm_type"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("exaone4-period", {"sliding_window_pattern": "LLX"}, "sliding_window_pattern"),
        ("nemotron_h", {"hybrid_override_pattern": "MX*"}, "not a kind of layer"),
        ("nemotron_h", {"hybrid_override_pattern": ""}, "hybrid_override_pattern"),
        ("nemotron_h", {"n_groups": 3}, "n_groups"),
        ("nemotron-nas", {"num_hidden_layers": 7}, "block_configs"),
        ("nemotron-nas", {"block_configs": [{"attention": {"window_length": 8}}]}, "attention.window_length"),
        ("nemotron3", {"moe_latent_size": 128}, "moe_latent_size"),
        ("qwen3_next", {"linear_num_key_heads": 3}, "linear_num_key_heads"),
        ("qwen3_next", {"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"num_kv_shared_layers": 4}, "num_kv_shared_layers"),
        ("gemma4_text", {"num_kv_shared_layers": 9}, "num_kv_shared_layers"),
        ("gemma4_text", {"per_layer_config": {"1": {"intermediate_size": 8}}}, "per_layer_config.1.intermediate_size"),
        ("glm_moe_dsa", {"indexer_types": ["shared"] * 4}, "the first layer has no indexer"),
        ("glm_moe_dsa-letters", {"index_topk_pattern": "FS"}, "index_topk_pattern"),
        ("deepseek_v32", {"q_lora_rank": None}, "q_lora_rank"),
        ("deepseek_v32", {"index_head_dim": 8}, "qk_rope_head_dim"),
    ],
)
def test_refuses_by_name(name, changes, words, run, build, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps((tiny_models.MODELS | recent_models.MODELS)[name].config | changes))
    assert words in run(build / "tare", "quantize", config, "--algo", "FP8", "--dry-run", status=2).stderr
