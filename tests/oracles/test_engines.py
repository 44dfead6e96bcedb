"""A report names transformers if, and only if, its own loader takes the checkpoint."""

import pytest
import torch
from further_models import DENSE_MODELS, MIXTURES
from peer_exports import load

pytestmark = pytest.mark.filterwarnings("ignore")

CT = "compressed-tensors"


def cases(table):
    """Each row is a model, a layout, the recipes that load and those that do not."""
    return [
        (f"wide-{name}", layout, recipe, loads)
        for name, layout, taken, refused in table
        for loads, recipes in ((True, taken), (False, refused))
        for recipe in recipes.split()
    ]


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


@pytest.mark.parametrize("name", [name for name in DENSE_MODELS | MIXTURES if "-" not in name])
def test_further_families(name, source, tare, tmp_path):
    options = ("--algo", "FP8_DYNAMIC", "--layout", CT, "--method", "max")
    report = tare("quantize", source(name), "-o", tmp_path / "out", *options)
    fault = fault_in_transformers(tmp_path / "out")
    assert ("transformers" in report["engines"]) == (not fault), fault
