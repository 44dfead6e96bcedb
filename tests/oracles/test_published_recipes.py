"""Each published hf_quant_config.json, as a recipe for a narrow model with the real number of layers."""

import json
import re
from fnmatch import fnmatchcase

import expert_models
import pytest
import recent_models
import tiny_models
import torch
from checkpoints import read_tensors
from safetensors.torch import save_file
from tiny_models import FULL, SLIDING

FEW_EXPERTS = {"n_routed_experts": 2, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 1}
DEEPSEEK = FEW_EXPERTS | {"first_k_dense_replace": 3, "v_head_dim": 16}
NANO = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
QWEN = {"num_experts": 2, "num_experts_per_tok": 1}
# The config, and the number of its last layers that the saved one then calls MTP layers.
NARROW = {
    "DeepSeek-V3-0324-NVFP4": (expert_models.deepseek(**DEEPSEEK, num_hidden_layers=62), 1),
    "DeepSeek-V3.1-NVFP4": (expert_models.deepseek(**DEEPSEEK, num_hidden_layers=62), 1),
    "GLM-5.2-NVFP4": (
        recent_models.glm5(**DEEPSEEK, num_hidden_layers=79, index_topk_freq=4, index_skip_topk_offset=3),
        1,
    ),
    "Gemma-4-31B-IT-NVFP4": (
        recent_models.gemma4(
            recent_models.gemma4_text(
                **recent_models.KEYS_AS_VALUES, num_hidden_layers=60, layer_types=([SLIDING] * 5 + [FULL]) * 10
            )
        ),
        0,
    ),
    "Kimi-K2.6-NVFP4": (recent_models.kimi(expert_models.deepseek(**FEW_EXPERTS, num_hidden_layers=61)), 0),
    "Llama-3.1-70B-Instruct-FP8": (tiny_models.llama(num_hidden_layers=80), 0),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4": (
        recent_models.nemotron3(**FEW_EXPERTS, hybrid_override_pattern=NANO, num_hidden_layers=52),
        0,
    ),
    "Qwen3-235B-A22B-NVFP4": (expert_models.qwen3_moe(**QWEN, num_hidden_layers=94), 0),
    "Qwen3.6-35B-A3B-NVFP4": (recent_models.qwen3_5(recent_models.qwen3_5_moe_text(**QWEN, num_hidden_layers=40)), 0),
}
UNKNOWN = "DeepSeek-V4-Flash-NVFP4"
CODES = {"NVFP4": torch.uint8, "W4A16_NVFP4": torch.uint8, "FP8": torch.float8_e4m3fn}


def recipe_file(shared, name):
    return shared / "samples" / "quant-configs" / f"{name}.hf_quant_config.json"


def described_by(recipe, names):
    """The type of each weight's codes. Engines never quantize a router, whatever a recipe lists."""
    settings = json.loads(recipe.read_text())["quantization"]
    modules = [name.removesuffix(".weight") for name in names if name.endswith(".weight")]
    if settings["quant_algo"] == "MIXED_PRECISION":
        listed = settings["quantized_layers"]
        units = {module: re.sub(r"\.experts\..*", ".experts", module) for module in modules}
        return {f"{m}.weight": CODES[listed[unit]["quant_algo"]] for m, unit in units.items() if unit in listed}
    linears = [module for module in modules if re.search(r"(_proj|_mqa|\.wq_b|\.wk|lm_head)$", module)]
    excluded = [module for module in linears if any(fnmatchcase(module, p) for p in settings["exclude_modules"])]
    return {f"{module}.weight": CODES[settings["quant_algo"]] for module in {*linears} - {*excluded}}


def codes_in(folder):
    return {name: t.dtype for name, t in read_tensors(folder).items() if name.endswith(".weight") and t.itemsize == 1}


def test_every_file_is_tried(shared):
    files = (shared / "samples" / "quant-configs").glob("*.hf_quant_config.json")
    assert set(files) == {recipe_file(shared, name) for name in [*NARROW, UNKNOWN]}


@pytest.mark.parametrize("name", NARROW)
def test_quantizes_the_layers_that_it_describes(name, shared, tare, tmp_path):
    (config, drafts), source, out = NARROW[name], tmp_path / "source", tmp_path / "out"
    source.mkdir()
    tiny_models.save(tiny_models.Tiny(config), source)
    if drafts:
        counts = {"num_hidden_layers": config["num_hidden_layers"] - drafts, "num_nextn_predict_layers": drafts}
        (source / "config.json").write_text(json.dumps(config | counts))
    options = ("--recipe", recipe_file(shared, name), "--calib-samples", 2, "--calib-length", 48)
    tare("quantize", source, "-o", out, *options)
    # Experts that were saved in a stack have a name each only in the output.
    assert codes_in(out) == described_by(recipe_file(shared, name), read_tensors(out)) != {}
    assert drafts or tare("verify", out, "--against", source)["ok"]  # These MTP layers lack their own norms.


def test_plans_an_unknown_architecture(shared, tare, tmp_path):
    shapes = {"embed": (256, 64), "head": (256, 64), "norm": (64,), "mtp.0.attn.wq_a": (32, 64)}
    attention = {"wq_a": (32, 64), "wq_b": (64, 32), "wkv": (32, 64), "wo_a": (32, 64), "wo_b": (64, 32)}
    mlp = {"w1": (32, 64), "w2": (64, 32), "w3": (32, 64)}
    for layer in range(43):
        shapes |= {f"layers.{layer}.attn.{part}": shape for part, shape in attention.items()}
        shapes |= {f"layers.{layer}.ffn.gate": (2, 64), f"layers.{layer}.attn_norm": (64,)}
        for expert in ("experts.0", "experts.1", "shared_experts"):
            shapes |= {f"layers.{layer}.ffn.{expert}.{part}": shape for part, shape in mlp.items()}
    torch.manual_seed(0)
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    save_file(
        {f"{name}.weight": torch.randn(shape).bfloat16() for name, shape in shapes.items()},
        source / "model.safetensors",
    )
    (source / "config.json").write_text(
        json.dumps({"model_type": "deepseek_v4", "num_hidden_layers": 43, "hidden_size": 64})
    )

    command = ("quantize", source, "-o", out, "--recipe", recipe_file(shared, UNKNOWN), "--calib", "none")
    expected = described_by(recipe_file(shared, UNKNOWN), read_tensors(source))
    assert len(expected) == 43 * 2 * 3
    assert {name for name, tensor in tare(*command, "--dry-run")["tensors"].items() if tensor["dtype"] == "U8"} == {
        *expected
    }
    tare(*command)
    assert codes_in(out) == expected


@pytest.mark.parametrize(("name", "billions"), [("GLM-5.2-NVFP4", 743), ("Qwen3.5-MoE-NVFP4", 122)])
def test_plans_a_published_config(name, billions, shared, tare, tmp_path):
    config = json.loads((shared / "samples" / "quant-configs" / f"{name}.config.json").read_text())
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = tare("quantize", tmp_path / "config.json", "--algo", "FP8", "--dry-run")
    weights = [tensor for tensor in plan["tensors"].values() if tensor["format"] != "scale"]
    assert sum(torch.Size(tensor["shape"]).numel() for tensor in weights) / 1e9 == pytest.approx(billions, rel=0.02)
