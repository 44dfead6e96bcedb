"""The jobs of the families in further_models.py and hybrid_models.py. Their logits are in test_logits.py."""

import json
import re
import shutil

import pytest
import torch
from checkpoints import read_tensors
from engine_cases import FAMILIES
from further_models import MODELS, WRAPPERS
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

LARGEST_KL = {"FP8": 0.1, "NVFP4": 0.5, "W4A16_AWQ": 0.3}
# With random weights, these pass an error on through many discrete choices, or through small factors.
TOUCHY = ("deepseek_v4", "falcon_h1", "kimi_linear", "mistral4")
DECODER = ("language_model.", "text_model.", "lm_head.")


@pytest.mark.parametrize("name", [name for name in MODELS if "-" not in name])
def test_outputs_verify_and_stay_near_the_source(name, source, tare, calibration_options, tmp_path):
    for algo, largest in LARGEST_KL.items():
        options = ("--transforms",) if algo == "NVFP4" else ()
        options += ("--group-size", 16, "--layout", "compressed-tensors") if algo == "W4A16_AWQ" else ()
        report = tare("quantize", source(name), "-o", tmp_path / algo, "--algo", algo, *options, *calibration_options)
        assert 0 < report["kl"] < largest * (3 if name in TOUCHY else 1), algo
        assert tare("verify", tmp_path / algo, "--against", source(name))["ok"]


@pytest.mark.parametrize(("name", "options"), [("mistral4", ()), ("lfm2", ("--kv-cache", "FP8"))])
def test_the_default_is_a_form_that_loads(name, options, tare, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(FAMILIES[name].config))
    assert "vllm" in tare("quantize", tmp_path / "config.json", "--algo", "NVFP4", "--dry-run", *options)["engines"]


def test_transformers_is_barred_from_floats_whose_experts_it_would_skip(source, tare, tmp_path):
    tare("convert", source("granitemoe"), "--layout", "plain", "-o", tmp_path / "out")
    with pytest.raises(ValueError, match=r"transformers_weights|safetensors"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "out")


def test_experts_under_other_names_are_told(source, run, build, tmp_path):
    folder = shutil.copytree(source("lfm2_moe"), tmp_path / "model")
    tensors = {re.sub(r"(experts\.\d+)\.w", r"\1.proj", key): value for key, value in read_tensors(folder).items()}
    save_file(tensors, folder / "model.safetensors")
    assert "are named w1, w3" in run(build / "tare", "eval", folder, "--task", "perplexity", status=2).stderr


def stacked(tensors, leaf, names):
    """Replaces each layer's experts' tensors of one kind by two stacks, as the model's maker has them."""
    for module in [key.removesuffix(f".0.down_proj.{leaf}") for key in tensors if key.endswith(f".0.down_proj.{leaf}")]:
        count = sum(key.startswith(module) and key.endswith(f".down_proj.{leaf}") for key in tensors)
        gate, up, down = (
            torch.stack([tensors.pop(f"{module}.{expert}.{part}_proj.{leaf}") for expert in range(count)])
            for part in ("gate", "up", "down")
        )
        assert gate.ndim > 1 or gate.equal(up)
        first, second = (module.removesuffix("experts") + name for name in names)
        tensors |= {first: torch.cat([gate, up], 1) if gate.ndim > 1 else gate.view(-1, 1, 1), second: down}


GRANITES = {leaf: (f"input_linear.{leaf}", f"output_linear.{leaf}") for leaf in ("weight", "weight_scale")}
MISTRALS = {
    leaf: (f"experts.gate_up_proj{ending}", f"experts.down_proj{ending}")
    for leaf, ending in {
        "weight": "",
        "weight_scale_inv": "_scale_inv",
        "activation_scale": "_activation_scale",
    }.items()
}


@pytest.mark.parametrize(
    ("name", "algo", "layout", "stacks"),
    [("granitemoehybrid", "FP8_DYNAMIC", "compressed-tensors", GRANITES), ("mistral4", "FP8", "fp8", MISTRALS)],
)
def test_the_makers_stacks_of_fp8_experts_are_read(name, algo, layout, stacks, quantized, tare, tmp_path):
    ours = quantized(name, algo, None, "--layout", layout)
    tensors = read_tensors(ours)
    if stacks is MISTRALS:
        tensors = {
            key.replace(".weight_scale", ".weight_scale_inv").replace(".input_scale", ".activation_scale"): value
            for key, value in tensors.items()
        }
    for leaf, names in stacks.items():
        stacked(tensors, leaf, names)
    assert not any(".experts.0." in key for key in tensors)
    theirs = shutil.copytree(ours, tmp_path / "theirs", ignore=shutil.ignore_patterns("*.safetensors", "*tare*"))
    save_file(tensors, theirs / "model.safetensors", metadata={"format": "pt"})
    first, second = (tare("eval", one, "--task", "perplexity", "--samples", 2)["score"] for one in (ours, theirs))
    assert first == second
    assert tare("verify", theirs)["ok"]


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_needs_no_family_and_keeps_its_towers(name, source, tare, tmp_path):
    report = tare("quantize", source(name), "-o", tmp_path / "out", "--algo", "FP8_DYNAMIC", "--method", "max")
    before, after = read_tensors(source(name)), read_tensors(tmp_path / "out")
    towers = [key for key in before if not any(part in key for part in DECODER)]
    assert len(towers) > 10
    assert all(after[key].dtype == before[key].dtype and after[key].equal(before[key]) for key in towers)
    assert sum(value.dtype == torch.float8_e4m3fn for value in after.values()) == 3 * 7
    assert report["verdicts"]["vllm"]["answer"] == "not known"


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("cohere2", {"use_qk_norm": True}, "use_qk_norm"),
        ("deepseek_v2", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("hunyuan", {"use_cla": True}, "use_cla"),
        ("hunyuan_moe", {"moe_topk": [2]}, "moe_topk"),
        ("deepseek_v2", {"rope_scaling": {"partial_rotary_factor": 0.2}}, "partial_rotary_factor"),
        ("llava", {"auto_map": {"AutoModel": "own.Model"}}, "does not know"),
    ],
)
def test_refuses_by_name(name, changes, words, run, build, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(MODELS[name].config | changes))
    assert words in run(build / "tare", "quantize", config, "--algo", "FP8", "--dry-run", status=2).stderr
