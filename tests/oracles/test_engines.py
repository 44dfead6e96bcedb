"""A report names vLLM or transformers if, and only if, that engine's own loader takes the checkpoint."""

import re

import pytest
import torch
from peer_exports import load

pytestmark = pytest.mark.filterwarnings("ignore")

CT = "compressed-tensors"
# The loader builds no tower, and vLLM copies the scales of Llama 4's experts only after the tool has looked. A scale
# that never arrived would be listed as a parameter that was never loaded.
EXCUSED = r"(vision_model|vision_tower|multi_modal_projector|.*feed_forward\.experts\.\S*scale\w*:).* only 0 of"


def cases(table):
    """Each row is a model, a layout, the recipes that load and those that do not."""
    return [
        (f"wide-{name}", layout, recipe, loads)
        for name, layout, taken, refused in table
        for loads, recipes in ((True, taken), (False, refused))
        for recipe in recipes.split()
    ]


VLLM = [
    ("llama", "modelopt", "FP8_TOKEN+head FP8_BLOCK_SCALES W4A16_NVFP4+kv4 MXFP8+fp8_attention", "W4A16_AWQ MXFP4"),
    ("llama", CT, "W4A16_AWQ+kv INT8_STATIC FP8_BLOCK_SCALES NVFP4+head MXFP4+no_attention", "W4A8_AWQ"),
    ("llama", "awq", "W4A16_AWQ+no_attention", ""),
    ("llama", "gptq", "W8A16", "INT4+zeros INT4+g16"),
    ("gpt2", CT, "INT8_TOKEN+kv", ""),
    ("gpt2", "fp8", "FP8_BLOCK_SCALES+kv", ""),
    ("gpt2", "awq", "W4A16_AWQ", ""),
    ("mistral3", "modelopt", "NVFP4+head+kv", ""),
    ("mistral3", CT, "INT4+head+no_attention", ""),
    ("mistral3", "fp8", "", "FP8_BLOCK_SCALES"),
    ("mixtral", CT, "INT4+fp8_experts", "W8A16+zeros"),
    ("mixtral", "gptq", "INT4+no_experts", ""),
    ("qwen3-moe", "modelopt", "NVFP4+fp8_experts", "W4A16_NVFP4 FP8_TOKEN"),
    ("qwen3-moe", CT, "INT4+rows+no_experts MXFP4", "INT8_STATIC"),
    ("qwen3-moe", "awq", "W4A16_AWQ", "INT4+rows"),
    ("deepseek", "fp8", "FP8_BLOCK_SCALES+no_experts", ""),
    ("deepseek", CT, "NVFP4+kv", ""),
    ("llama4", CT, "FP8_TOKEN", "FP8_BLOCK_SCALES"),
    ("gpt-oss", "mxfp4", "W4A16_MXFP4", "W4A16_MXFP4+no_experts"),
]


@pytest.mark.parametrize(("name", "layout", "recipe", "loads"), cases(VLLM))
def test_vllm(name, layout, recipe, loads, written, tare, vllm_report):
    ours = written(name, layout, recipe)
    theirs = vllm_report(ours["folder"])
    fault = theirs["error"] or [problem for problem in theirs["problems"] if not re.match(EXCUSED, problem)]
    assert ("vllm" in ours["engines"], not fault) == (loads, loads), fault
    assert tare("verify", ours["folder"])["engines"] == ours["engines"]


@pytest.mark.parametrize(("layout", "recipe"), [("awq", "INT4"), ("gptq", "INT4"), (CT, "INT4+zeros")])
def test_vllm_is_not_named_where_it_would_misread_llama_4(layout, recipe, written):
    """It loads these, but reorders queries and keys only in `weight`, `weight_packed` and `weight_scale`."""
    assert "vllm" not in written("wide-llama4", layout, recipe)["engines"]
    assert "vllm" in written("wide-llama4", layout, f"{recipe}+mlp")["engines"]


# test_transformers.py has more that load, with their logits.
TRANSFORMERS = [
    ("gpt2", CT, "", "INT4"),
    ("llama", "fp8", "", "FP8"),
    ("mistral3", CT, "INT4+kv", ""),
    ("qwen3-moe", CT, "FP8_TOKEN MXFP4", "INT4+zeros NVFP4 INT4+no_experts INT4+fp8_attention"),
    ("deepseek", CT, "", "INT4+kv"),
    ("llama4", CT, "NVFP4+fp8_experts", "FP8+kv"),
    ("llama4", "fp8", "", "FP8_BLOCK_SCALES"),
]


def fault_in_transformers(folder):
    try:
        model, loading = load(folder, output_loading_info=True)
        if faults := {kind: names for kind, names in loading.items() if names}:
            return faults  # What it did not load is uninitialised, so running it would show nothing.
        with torch.no_grad():
            assert model(torch.arange(4)[None]).logits.isfinite().all()
    except (AttributeError, RuntimeError, ValueError) as error:
        return error
    return None


@pytest.mark.parametrize(("name", "layout", "recipe", "loads"), cases(TRANSFORMERS))
def test_transformers(name, layout, recipe, loads, written):
    ours = written(name, layout, recipe)
    fault = fault_in_transformers(ours["folder"])
    assert ("transformers" in ours["engines"], not fault) == (loads, loads), fault
