"""tare's forward pass computes what transformers' does, for a whole prompt and token by token."""

import itertools
from pathlib import Path

import expert_models
import further_models
import numpy
import pytest
import recent_models
import tiny_models
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# The largest error allowed, as a share of the largest logit. In BF16, transformers itself is off by up to 5%.
# Without BF16 instructions that case is left out, and scripts/test says so.
TOLERANCE = {"f32": 1e-4, "i16": 0.02}
if "avx512_bf16" in Path("/proc/cpuinfo").read_text().split():
    TOLERANCE["bf16"] = 0.05
# Here a near tie also moves many later tokens, through a recurrent state or an indexer's choice of keys. With BF16
# instructions, a tenth of transformers' own logits are then off by over 10%, and most of a long prompt's.
PASS_CHOICES_ON = ("qwen3_5_moe", "deepseek_v32", "glm_moe_dsa", "deepseek_v4", "kimi_linear", "granitemoehybrid")


@torch.no_grad()
def assert_same_logits(name, folder, ids, run, build, out, gpu=None):
    expected = tiny_models.reference(name, folder)(ids[None], use_cache=False).logits[0].numpy()
    cases = [(compute, tolerance, None) for compute, tolerance in TOLERANCE.items()]
    cases += [("f32", TOLERANCE["f32"], gpu)] if gpu else []
    for program, (compute, tolerance, variables) in itertools.product(["tare_logits", "tare_steps"], cases):
        run(build / program, folder, compute, out, *ids.tolist(), variables=variables)
        got = numpy.fromfile(out, numpy.float32).reshape(expected.shape)
        errors = abs(got - expected).max(axis=1) / abs(expected).max()
        # A 16-bit type sends a token to another expert where two nearly tie, and that token's logits are then far off.
        rerouted = compute != "f32" and name in expert_models.MODELS | recent_models.MODELS | further_models.MIXTURES
        share = 0.9 if rerouted else 1
        if rerouted and name.startswith(PASS_CHOICES_ON):
            errors, share = errors[: tiny_models.LENGTH], 0.5
        assert numpy.quantile(errors, share) < tolerance, (program, compute, variables)


@pytest.mark.parametrize(
    "name",
    [*tiny_models.MODELS, *expert_models.MODELS, *recent_models.MODELS, *further_models.MODELS, "trained-gpt2", "twin"],
)
def test_logits(name, source, run, build, gpu, tmp_path):
    gpu = None if name in ("trained-gpt2", "twin") else gpu  # They would take the emulator minutes.
    assert_same_logits(name, source(name), tiny_models.token_ids(rows=1)[0], run, build, tmp_path / "logits.bin", gpu)


@pytest.mark.parametrize("length", [1, 2, 333])
@pytest.mark.parametrize(
    "name",
    [
        "mistral",
        "qwen3-layer-types",
        "nemotron_h",
        "qwen3_5_text",
        "gemma4_text",
        "glm_moe_dsa",
        "deepseek_v4-one-index",
        "kimi_linear",
        "lfm2",
    ],
)
def test_logits_of_other_lengths(name, length, source, run, build, gpu, tmp_path):
    ids = tiny_models.token_ids(rows=5).flatten()[:length]
    assert_same_logits(name, source(name), ids, run, build, tmp_path / "logits.bin", gpu)


@pytest.mark.parametrize(
    ("name", "algo", "cache", "options"),
    [
        ("llama", "W4A16_NVFP4", None, ()),
        ("llama", "W4A16_AWQ", None, ("--group-size", 16)),
        ("gpt2", "W8A16", None, ()),
        ("gpt-oss", "W4A16_MXFP4", None, ()),
        ("llama", "NVFP4", "FP8", ()),
        ("qwen3", "FP8", "NVFP4", ()),
        ("deepseek", "FP8", "FP8", ()),
    ],
)
def test_codes_multiply_as_their_decoded_weights_do(name, algo, cache, options, quantized, run, build, gpu, tmp_path):
    folder = quantized(name, algo, cache, *options)

    def agree_on(ids):
        logits = []
        for variables, program in itertools.product((None, gpu), ("tare_logits", "tare_steps")):
            run(build / program, folder, "f32", tmp_path / "logits.bin", *ids, variables=variables)
            logits.append(numpy.fromfile(tmp_path / "logits.bin", numpy.float32).reshape(len(ids), -1))
        errors = abs(logits[0] - numpy.stack(logits[1:])).max(axis=2) / abs(logits[0]).max()
        return numpy.quantile(errors, 0.1 if cache else 1, axis=1).max() < 1e-4

    # Where inputs are rounded, a last bit now and then moves one to the next level, and later tokens see that. It can
    # happen in a prompt's first tokens, but hardly in those of three prompts.
    assert any(agree_on(ids) for ids in tiny_models.token_ids(rows=3 if cache else 1).tolist())


@torch.no_grad()
def test_perplexity_of_gpt2(gpt2, shared, tare):
    text, samples, length = shared / "data" / "wikitext-2" / "wiki.test.raw", 4, 512
    ids = AutoTokenizer.from_pretrained(gpt2)(text.read_text(encoding="utf-8"), verbose=False).input_ids
    windows = torch.tensor(ids[: samples * length]).view(samples, length)
    expected = AutoModelForCausalLM.from_pretrained(gpt2)(windows, labels=windows).loss.exp().item()

    # The default is BF16 on the processors that have it, and the others refuse to be asked for it.
    for compute, tolerance in {("--compute", "f32"): 1e-4, (): 5e-3}.items():
        options = ("--data", text, "--samples", samples, "--length", length, *compute)
        result = tare("eval", gpt2, "--task", "perplexity", *options)
        assert result["score"] == pytest.approx(expected, rel=tolerance), compute
        assert result["samples"] == samples
