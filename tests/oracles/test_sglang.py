"""tare's verdicts for SGLang equal its own loader's answers, and that loader ends up with tare's values."""

import json
import random

import engine_cases
import pytest
from checkpoints import read_tensors
from engine_cases import AUTO, CT, Case
from engine_sweep import Sweep, fault_of
from expert_models import rewrite

pytestmark = pytest.mark.filterwarnings("ignore")

# Each GPU imports SGLang anew, and each model takes a second to make.
GPUS = ("H100", "B200")
MODELS = ("llama", "qwen3", "qwen3_moe", "deepseek_v3", "glm4_moe", "llama4", "mixtral", "llama-mlp-384")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sglang")


@pytest.fixture
def write(build, folder, tmp_path):
    """write(model, layout, recipe, *options) is the report on that case, and its folder."""

    def report_on(model, layout, recipe, *options):
        out = tmp_path / f"{model}-{layout}-{len(options)}"
        report = engine_cases.write(build / "tare", Case(model, layout, recipe), folder / "models", out, *options)
        return report, out

    return report_on


def verdict_of(report):
    return report["verdicts"]["sglang"]


def with_quantization(source, out, change):
    """A copy whose config.json has its quantization_config put through `change`."""
    settings = json.loads((source / "config.json").read_text())["quantization_config"]
    rewrite(source, out, lambda tensors: tensors, quantization_config=change(settings))
    (out / "hf_quant_config.json").unlink(missing_ok=True)
    return out


def test_a_sample_of_the_sweep(sglang_report, build, folder, tmp_path):
    cases = [case for case in engine_cases.all_cases() if case.model in MODELS and case.gpu in GPUS]
    sweep = Sweep(sglang_report, build / "tare", folder, tmp_path / "out")
    comparisons = [one for case in random.Random(0).sample(cases, 24) for one in sweep.run(case)]
    assert [str(one) for one in comparisons if not one.agrees] == []
    outcomes = {(one.ranks, one.outcome) for one in comparisons}
    assert outcomes >= {(ranks, outcome) for ranks in (1, 2) for outcome in ("loads", "does not load")}


EDGES = {
    Case("qwen3_5_moe_text", CT, "W4A16_MXFP4"): "loads",
    Case("qwen3_5_text", "modelopt", "FP8+head"): "does not load",
    Case("gemma4_unified", "modelopt", "FP8+kv"): "does not load",
    Case("starcoder2", "modelopt", "MXFP8", "B200"): "does not load",
    Case("llama", CT, "W3A16+no_zeros"): "does not load",
    Case("llama", "gptq", "W2A16"): "does not load",
}


@pytest.mark.parametrize(("case", "outcome"), EDGES.items(), ids=map(str, EDGES))
def test_a_familys_own_loader_decides(case, outcome, sglang_report, build, folder, tmp_path):
    sweep = Sweep(sglang_report, build / "tare", folder, tmp_path / "out")
    assert [one.outcome for one in sweep.run(case)] == [outcome] * 2


# A scale that is held in BF16 moves each value by at most 2^-8, as does the BF16 that tare's values are compared in.
EXACT = 2**-7
FORMATS = [
    ("modelopt", "FP8+best", "H100"),
    ("modelopt", "NVFP4", "H100"),
    ("modelopt", "NVFP4_AWQ+awq", "B200"),
    ("modelopt", "W4A16_NVFP4", "H100"),
    (CT, "FP8_TOKEN", "H100"),
    (CT, "FP8_BLOCK_SCALES", "H100"),
    (CT, "NVFP4", "B200"),
    (CT, "W4A16_NVFP4", "H100"),
    (CT, "W4A16_MXFP4", "H100"),
    (CT, "W4A16_AWQ", "H100"),
    (CT, "W8A16", "H100"),
    (CT, "INT8_TOKEN", "H100"),
    ("fp8", "FP8", "H100"),
    ("awq", "W4A16_AWQ", "H100"),
    ("gptq", "W4A16", "H100"),
]
ONLY_QWEN3 = [("qwen3", "fp8", "FP8_BLOCK_SCALES", "H100"), ("qwen3", "modelopt", "MXFP8", "B200")]


@pytest.mark.parametrize(
    ("model", "layout", "recipe", "gpu"),
    [(model, *row) for model in ("llama", "qwen3") for row in FORMATS] + ONLY_QWEN3,
)
def test_the_kernels_get_tares_values(model, layout, recipe, gpu, write, sglang_report):
    report, out = write(model, layout, recipe, "--gpu", gpu)
    assert verdict_of(report)["answer"] == "loads"
    theirs = sglang_report(out, 1 if model == "llama" else 2, gpu)
    assert not fault_of(theirs)
    assert theirs["prepared"] < EXACT


def test_a_second_rounding_shows_in_the_values(write, sglang_report):
    """Under `max`, the members of a fused group have scales of their own, and SGLang keeps only the largest."""
    _, out = write("llama", "modelopt", "FP8")
    assert sglang_report(out)["prepared"] > 2 * EXACT


def test_latent_attention_shares_its_first_scale(write, tare, sglang_report, tmp_path):
    report, out = write("deepseek_v3", "modelopt", "FP8")
    first, second = (f"model.layers.0.self_attn.{name}.weight_scale" for name in ("q_a_proj", "kv_a_proj_with_mqa"))
    tensors = read_tensors(out)
    assert tensors[first] == tensors[second]
    assert "sglang" in report["engines"]
    assert not fault_of(sglang_report(out))

    other = rewrite(out, tmp_path / "other", lambda tensors: tensors | {second: 1.5 * tensors[second]})
    assert second in fault_of(sglang_report(other))
    verdict = verdict_of(tare("inspect", other))
    assert (verdict["answer"], "q_a_proj" in verdict["reason"]) == ("does not load", True)
    (other / "tare_report.json").unlink()  # It has the checksums of the first.
    assert verdict_of(tare("verify", other)) == verdict


@pytest.mark.parametrize("model", ["llama", "qwen3_moe", "glm4_moe"])
def test_a_mix_needs_its_fused_groups_named(model, write, tare, sglang_report, tmp_path):
    report, out = write(model, "modelopt", "NVFP4+fp8_attention")
    assert "sglang" in report["engines"]
    assert not fault_of(sglang_report(out))

    def without_groups(settings):
        layers = settings["quantized_layers"].items()
        return settings | {
            "quantized_layers": {k: v for k, v in layers if not k.endswith(("qkv_proj", "gate_up_proj"))}
        }

    other = with_quantization(out, tmp_path / "other", without_groups)
    knows_members = model == "qwen3_moe"
    assert ("sglang" in tare("inspect", other)["engines"]) == (not fault_of(sglang_report(other))) == knows_members


@pytest.mark.parametrize("recipe", ["FP8_TOKEN", "NVFP4"])
def test_llama_4_keeps_float_queries(recipe, write, sglang_report):
    report, out = write("llama4", CT, recipe)
    assert "sglang" not in report["engines"]
    assert "qkv_proj: its values are off" in fault_of(sglang_report(out))
    _, out = write("llama4", AUTO, recipe, "--target", "sglang")
    assert not fault_of(sglang_report(out))


@pytest.mark.parametrize("model", ["qwen3", "mixtral"])
def test_a_target_gets_no_cache_scales_that_it_would_drop(model, write, sglang_report):
    report, out = write(model, "modelopt", "NVFP4+kv")
    assert "cache scales" in verdict_of(report)["reason"]
    assert "k_scale" in fault_of(sglang_report(out))
    report, out = write(model, AUTO, "NVFP4+kv", "--target", "sglang")
    assert any("runs at 1" in warning for warning in report["warnings"])
    assert "--kv-cache-dtype fp8_e4m3" in verdict_of(report)["serve_options"]
    assert not fault_of(sglang_report(out))


def test_float_shared_experts_are_kept_apart(write, sglang_report):
    report, out = write("glm4_moe", "modelopt", "NVFP4+no_shared")
    assert verdict_of(report)["serve_options"] == "--disable-shared-experts-fusion"
    assert not fault_of(sglang_report(out))
    (out / "tare_report.json").unlink()  # The oracle takes its options from there.
    assert fault_of(sglang_report(out))


def test_gptq_cannot_leave_experts_as_floats(write, sglang_report):
    report, out = write("qwen3_moe", "gptq", "INT4+no_experts")
    assert "every layer's experts" in verdict_of(report)["reason"]
    assert "experts" in fault_of(sglang_report(out))


def test_the_sizes_of_tensor_parallelism_follow_marlins_tiles(write, sglang_report):
    report, out = write("llama-mlp-384", "gptq", "INT4+g32", "--gpu", "H100")
    assert verdict_of(report)["tensor_parallel_sizes"] == [1]
    assert not fault_of(sglang_report(out))
    assert "192" in fault_of(sglang_report(out, 2))


def test_llama_gets_its_tiles_in_a_layout_that_keeps_their_scales(write, sglang_report):
    report, out = write("llama", "fp8", "FP8_BLOCK_SCALES")
    assert "sglang" not in report["engines"]
    assert "weight_scale_inv: unused" in fault_of(sglang_report(out))
    report, out = write("llama", AUTO, "FP8_BLOCK_SCALES")
    assert "sglang" in report["engines"]
    assert not fault_of(sglang_report(out))


def test_mxfp8_needs_its_exclusions_without_wildcards(write, tare, sglang_report, tmp_path):
    report, out = write("deepseek_v3", "modelopt", "MXFP8+no_attention+no_experts", "--gpu", "B200")
    assert "sglang" in report["engines"]
    assert "sglang" in tare("verify", out)["engines"]
    assert not fault_of(sglang_report(out, 1, "B200"))

    def with_wildcards_alone(settings):
        return settings | {"ignore": [entry for entry in settings["ignore"] if f"{entry}*" not in settings["ignore"]]}

    other = with_quantization(out, tmp_path / "other", with_wildcards_alone)
    assert "Downcasting" in fault_of(sglang_report(other, 1, "B200"))
    (other / "tare_report.json").unlink()
    verdict = verdict_of(tare("verify", other, "--target", "vllm"))
    assert (verdict["answer"], "self_attn" in verdict["reason"]) == ("does not load", True)
