"""Mixtures of experts: their stored forms, quantized sources, published recipes, and vLLM's loader."""

import json
import re
from fnmatch import fnmatchcase

import expert_models
import numpy
import pytest
import tiny_models
import torch
from checkpoints import as_bytes, read_tensors
from engine_sweep import fault_of
from expert_models import in_fp8_tiles, is_stack, rewrite, turned, unstacked
from peer_exports import export_with_modelopt
from test_modelopt import assert_same_tensors
from transformers import AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

FAMILIES = ["mixtral", "qwen3-moe", "deepseek", "llama4", "gpt-oss"]


@pytest.mark.parametrize("options", [(), ("--exclude", "layers.1.*.experts")])
@pytest.mark.parametrize("name", ["mixtral", "qwen3-moe-every-other", "deepseek", "llama4-two-experts", "gpt-oss"])
def test_every_stored_form_gives_the_same_bytes(name, options, source, output_of, tmp_path):
    if name.startswith("qwen3") and options:
        options = ("--scope", "mlp")  # Its only experts are in layer 1.
    held = source(f"{name}-as-held")
    assert any(map(is_stack, read_tensors(held)))
    forms = [held, rewrite(held, tmp_path / "turned", turned)]
    if name.startswith(("llama4", "gpt-oss")):
        forms.append(rewrite(held, tmp_path / "apart", unstacked(alternating=name == "gpt-oss")))
    expected = output_of(source(name), *options)
    for form in forms:
        assert output_of(form, *options) == expected, form.name


def test_kimi_is_deepseek_and_loads_in_vllm(source, output_of, vllm_report, tmp_path):
    kimi = rewrite(source("wide-deepseek"), tmp_path / "kimi", lambda tensors: tensors, model_type="kimi_k2")
    assert output_of(source("wide-deepseek")) == output_of(kimi)
    report = vllm_report(tmp_path / "out")
    assert (report["error"], report["problems"]) == (None, [])


@pytest.mark.parametrize(
    ("name", "tile"), [("deepseek", [128, 128]), ("deepseek", [32, 24]), ("mixtral-as-held", [64, 16])]
)
def test_block_fp8_is_decoded_while_reading(name, tile, source, output_of, tmp_path):
    stored, decoded = in_fp8_tiles(read_tensors(source(name)), *tile)
    settings = {"quant_method": "fp8", "weight_block_size": tile, "activation_scheme": "dynamic"}
    released = rewrite(source(name), tmp_path / "fp8", lambda _: stored, quantization_config=settings)
    floats = rewrite(source(name), tmp_path / "bf16", lambda _: decoded)
    assert output_of(floats, "--scope", "mlp") == output_of(released, "--scope", "mlp")
    assert "weight_block_size" not in (tmp_path / "out" / "config.json").read_text()


def test_mxfp4_is_decoded_as_transformers_does(source, output_of, tmp_path):
    torch.manual_seed(0)
    stored, decoded = {}, read_tensors(source("gpt-oss"))
    for name, value in decoded.items():
        if not is_stack(name):
            stored[name] = value
            continue
        experts, inputs, outputs = value.shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:3], dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        decoded[name] = convert_moe_packed_tensors(blocks, scales)
    settings = {"quant_method": "mxfp4"}
    released = rewrite(source("gpt-oss"), tmp_path / "mxfp4", lambda _: stored, quantization_config=settings)
    floats = rewrite(source("gpt-oss"), tmp_path / "bf16", lambda _: decoded)
    options = ("--exclude", "layers.1.mlp")
    assert output_of(floats, *options) == output_of(released, *options)


@pytest.mark.parametrize("name", FAMILIES)
def test_quantized_mixtures_evaluate(name, source, quantized, tare):
    windows = ("--samples", 4, "--length", tiny_models.LENGTH)
    fine, coarse = (
        tare("eval", folder, "--task", "kl", "--against", source(name), *windows)["score"]
        for folder in (quantized(name, algo, "FP8", "--layout", "modelopt") for algo in ("FP8", "NVFP4"))
    )
    assert 0 < fine < coarse < 1


@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
def test_modelopts_stacks_are_read_as_it_means_them(algo, source, calibration_ids, tare, tmp_path):
    export_with_modelopt(source("gpt-oss"), algo, None, calibration_ids, tmp_path / "theirs")
    options = ("--algo", "FP8", "--calib", "none", "--exclude", "experts")
    tare("quantize", tmp_path / "theirs", "-o", tmp_path / "decoded", *options)
    stored, decoded = read_tensors(tmp_path / "theirs"), read_tensors(tmp_path / "decoded")
    for name in filter(is_stack, stored):
        codes, scale = stored[name].mT, stored[f"{name}_weight_scale"].float()
        if algo == "NVFP4":
            nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()
            codes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles & 7] * (1 - 2 * (nibbles >> 3))
            scale = (scale.mT * stored[f"{name}_weight_scale_2"]).repeat_interleave(16, -1)
        assert decoded[name].equal((codes.float() * scale).mT.bfloat16()), name


class RoundedCache:
    """transformers' latent attention hands its cache the compressed vector and the rotary key."""

    def update(self, latent, rotary, _layer):
        return (part.clamp(-448, 448).to(torch.float8_e4m3fn).float() for part in (latent, rotary))


@torch.no_grad()
def test_a_latent_cache_has_no_scales_and_is_rounded_at_one(source, quantized, run, build, tmp_path):
    out = quantized("deepseek", "FP8", "FP8")
    assert not [name for name in read_tensors(out) if name.endswith(("k_scale", "v_scale"))]
    assert json.loads((out / "hf_quant_config.json").read_text())["quantization"]["kv_cache_quant_algo"] == "FP8"

    settings = {"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}
    cached = rewrite(source("deepseek"), tmp_path / "cached", lambda tensors: tensors, quantization_config=settings)
    ids = tiny_models.token_ids(rows=1)[:, :12]
    run(build / "tare_logits", cached, "f32", tmp_path / "logits.bin", *ids[0].tolist())
    model = AutoModelForCausalLM.from_pretrained(source("deepseek"), dtype=torch.float32, attn_implementation="eager")
    unrounded = model(ids).logits[0].numpy()
    for layer in model.model.layers:
        hook = lambda _, args, kwargs: (args, kwargs | {"past_key_values": RoundedCache()})  # noqa: E731
        layer.self_attn.register_forward_pre_hook(hook, with_kwargs=True)
    expected = model(ids, use_cache=False).logits[0].numpy()
    got = numpy.fromfile(tmp_path / "logits.bin", numpy.float32).reshape(expected.shape)
    assert abs(got - expected).max() < 1e-3 * abs(expected).max() < abs(unrounded - expected).max() / 5


def described_by(recipe, tensors):
    """The linears that a recipe leaves to be quantized. Engines never quantize a router, whatever it lists."""
    text = recipe.read_text()
    patterns = json.loads(text[text.index("{") :])["quantization"]["exclude_modules"]
    linear = re.compile(r"(language_model\.)?(model\.layers\..*_proj(_with_mqa)?)(\.weight)?")
    modules = {name: match[2] for name in tensors if (match := linear.fullmatch(name))}
    return {name for name, module in modules.items() if not any(fnmatchcase(module, p) for p in patterns)}


RECIPES = {
    "DeepSeek-R1.json": ("deepseek-r1-nvfp4.hf_quant_config.txt", "U8", 3 * 3 + 58 * 257 * 3),
    "Llama-4-Scout-17B-16E.json": ("llama4-scout-fp8.hf_quant_config.txt", "F8_E4M3", 48 * 9),
}


@pytest.mark.parametrize("config", RECIPES)
def test_published_recipes_plan(config, shared, tare):
    file, dtype, count = RECIPES[config]
    recipe = shared / "samples" / "as-pasted" / file
    plan = tare("quantize", shared / "samples" / "model-configs" / config, "--recipe", recipe, "--dry-run")
    quantized = {name for name, tensor in plan["tensors"].items() if tensor["dtype"] == dtype}
    assert quantized == described_by(recipe, plan["tensors"])
    assert len(quantized) == count
    assert any("pre_quant_scale" in warning for warning in plan["warnings"]) == (dtype == "U8")


def narrow_deepseek(folder):
    """Saved with 62 layers, of which the config then calls the last an MTP layer."""
    tiny_models.save(tiny_models.Tiny(expert_models.deepseek(num_hidden_layers=62, first_k_dense_replace=3)), folder)
    return {"num_hidden_layers": 61, "num_nextn_predict_layers": 1}


def narrow_scout(folder):
    text = expert_models.llama4_text(num_hidden_layers=48)
    tiny_models.save(tiny_models.Tiny(expert_models.LLAMA4 | {"text_config": text}), folder)
    return {}


@pytest.mark.parametrize(("config", "make"), list(zip(RECIPES, [narrow_deepseek, narrow_scout], strict=True)))
def test_published_recipes_run_on_narrow_models(config, make, shared, tare, tmp_path):
    recipe, out = shared / "samples" / "as-pasted" / RECIPES[config][0], tmp_path / "out"
    (tmp_path / "saved").mkdir()
    changes = make(tmp_path / "saved")
    folder = rewrite(tmp_path / "saved", tmp_path / "source", lambda tensors: tensors, **changes)
    report = tare("quantize", folder, "-o", out, "--recipe", recipe, "--calib-samples", 4, "--calib-length", 64)
    before, after = as_bytes(read_tensors(folder)), as_bytes(read_tensors(out))
    changed = {name for name in before if after[name] != before[name] and "post_attention_layernorm" not in name}
    assert changed == described_by(recipe, before)
    assert not [warning for warning in report["warnings"] if "no module" in warning or "MTP" in warning]
    excluded = set(report["quantization"]["exclude_modules"])
    assert excluded >= ({"model.layers.61*", "model.layers.3.mlp.gate"} if changes else {"vision_model*", "lm_head"})


def test_every_published_config_plans(shared, tare):
    for config in sorted((shared / "samples" / "model-configs").glob("*.json")):
        plan = tare("quantize", config, "--algo", "NVFP4", "--kv-cache", "FP8", "--dry-run")
        assert 4.5 < plan["bits_per_weight"] < 16, config.name


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
@pytest.mark.parametrize("name", ["mixtral", "qwen3-moe", "llama4-maverick", "gpt-oss"])
def test_max_is_modelopts(name, algo, source, quantized, calibration_ids, tmp_path):
    export_with_modelopt(source(name), algo, "FP8", calibration_ids, tmp_path)
    ours = quantized(name, algo, "FP8", "--method", "max", "--layout", "modelopt")
    # In BF16 a token now and then goes to another expert, and brings its peak there.
    assert_same_tensors(read_tensors(ours), read_tensors(tmp_path), calibration_tolerance=0.2)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("NVFP4", ()),
        ("FP8", ()),
        ("NVFP4", ("--scope", "experts")),
        ("FP8", ("--exclude", "layers.1.*.experts", "--exclude", "layers.2.self_attn.q*_proj")),
    ],
)
@pytest.mark.parametrize("name", ["mixtral", "qwen3-moe", "wide-deepseek", "llama4"])
def test_vllm_loads(name, algo, options, quantized, vllm_report):
    report = vllm_report(quantized(name, algo, "FP8", *options))
    assert report["error"] is None
    assert report["problems"] == []
    experts = {name: method for name, method in report["modules"].items() if "MoE" in method}
    kept = {name for name, method in experts.items() if "Unquantized" in method}
    assert kept == {name for name in experts if ".1." in name and "--exclude" in options} != set(experts)


@pytest.mark.parametrize("options", [(), ("--exclude", "experts")])
def test_vllm_is_named_for_gpt_oss_only_if_it_loads(options, source, tare, vllm_report, tmp_path):
    report = tare("quantize", source("gpt-oss"), "-o", tmp_path / "out", "--algo", "FP8", "--calib", "none", *options)
    assert ("vllm" in report["engines"]) == (not fault_of(vllm_report(tmp_path / "out"))) == bool(options)
