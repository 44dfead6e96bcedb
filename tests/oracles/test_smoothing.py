"""Without rounding, every transform leaves the function that a model computes as it was."""

import dataclasses
import json

import expert_models
import hybrid_models
import numpy
import pytest
import recent_models
import tiny_models
import torch
from checkpoints import read_tensors

MODELS = tiny_models.MODELS | expert_models.MODELS | recent_models.MODELS
MODELS |= hybrid_models.DENSE_MODELS | hybrid_models.MIXTURES
# Every family, and every form of one that changes what can absorb a scale.
SMOOTHED = """llama llama-biases mistral ministral qwen2 qwen3-biases-tied opt opt-norm-after opt-plain-norms gpt2-inner
gemma2-uncapped gemma3_text gemma3 mistral3 starcoder2 mpt-defaults mpt-everything exaone4 phi3 phi4 phi4_multimodal
nemotron-nas nemotron_h-biases mixtral qwen3-moe-mixed deepseek deepseek-plain llama4 gpt-oss
qwen3_next qwen3_5 qwen3_5_moe gemma4_text gemma4 gemma4_unified deepseek_v32 glm_moe_dsa glm4_moe glm4_moe_lite
nemotron3 nemotron3-latent minimax_m2 kimi_k25
deepseek_v4 falcon_h1-norm-first granitemoehybrid kimi_linear lfm2-biases""".split()  # noqa: SIM905
# These clip, gate or normalise their values.
UNROTATED = ("mpt-everything", "qwen3_next", "qwen3_5", "gemma4", "deepseek_v4")
CENTERED = {
    "llama-biases",
    "qwen3-biases-tied",
    "opt",
    "opt-norm-after",
    "opt-plain-norms",
    "gpt2-inner",
    "starcoder2",
    "gemma2-uncapped",
    "mpt-everything",
    "qwen3-moe-mixed",
}


def smooth(name, method, tare, calibration_ids, folder):
    source, out, data, recipe = (folder / part for part in ("source", "out", "ids.jsonl", "recipe.yaml"))
    source.mkdir()
    tiny_models.save(dataclasses.replace(MODELS[name], dtype="float32"), source)
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in calibration_ids.tolist()))
    # Inputs in INT8 make every method find something to gain.
    steps = "steps: {smoothing: true, rotation: true, centering: true}\n" * (method == "gptq")
    recipe.write_text(f"quant_algo: W8A8_SQ_PER_CHANNEL\nmethod: {method}\n{steps}rounding: false\n")
    return source, out, tare("quantize", source, "-o", out, "--recipe", recipe, "--calib", data, "--compute", "f32")


@torch.no_grad()
def logits_of(name, folder, run, build):
    ids = tiny_models.token_ids(rows=9)[-1]
    if not MODELS[name].assemble:
        return tiny_models.reference(name, folder)(ids[None], use_cache=False).logits[0].numpy()
    run(build / "tare_logits", folder, "f32", folder / "logits.bin", *ids.tolist())  # transformers cannot load it.
    return numpy.fromfile(folder / "logits.bin", numpy.float32)


@pytest.mark.parametrize("name", SMOOTHED)
@pytest.mark.parametrize("method", ["awq", "smoothquant", "gptq"])
def test_logits_are_unchanged(name, method, tare, calibration_ids, run, build, tmp_path):
    source, out, report = smooth(name, method, tare, calibration_ids, tmp_path)
    if method == "gptq":
        assert ("centering" in report["steps"]) == (name in CENTERED)
        assert ("rotation" in report["steps"]) != name.startswith(UNROTATED)
    before, after = read_tensors(source), read_tensors(out)
    before = {key.replace(".model.blocks.", ".model.layers."): value for key, value in before.items()}  # Kimi's.
    before |= {key.removeprefix("model."): value for key, value in before.items()}  # DeepSeek-V4's.
    changed = [key for key in after if key in before and not torch.allclose(before[key], after[key], rtol=0.01)]
    assert len(changed) >= 4
    assert tare("verify", out, "--against", source)["ok"]

    expected = logits_of(name, source, run, build)
    assert abs(logits_of(name, out, run, build) - expected).max() < 1e-4 * abs(expected).max()


@pytest.mark.parametrize(("name", "linear"), [("phi4mm", "qkv_proj"), ("mpt", "out_proj"), ("gpt2", "mlp.c_proj")])
def test_a_fold_that_would_change_the_function_is_skipped_and_reported(name, linear, tare, calibration_ids, tmp_path):
    *_, report = smooth(name, "smoothquant", tare, calibration_ids, tmp_path)
    assert any("not smoothed" in warning and linear in warning for warning in report["warnings"])
