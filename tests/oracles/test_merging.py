"""`quantize --adapter` reads the weights that PEFT's merge_and_unload gives."""

import shutil

import pytest
import torch
from checkpoints import as_bytes, read_tensors
from peer_exports import copy_tokenizer, load
from peft import PeftModel
from safetensors.torch import load_file, save_file
from test_adapters import _hide_gptqmodel, first_changed, renamed, save_adapter, with_settings  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


def train_the_rest(folder):
    """Moves the trained tensors that save_adapter leaves as they were."""
    file = folder / "adapter_model.safetensors"
    moved = {key: value * 1.1 if key.endswith(("bias", "vector")) else value for key, value in load_file(file).items()}
    save_file(moved, file)


def merged_by_peft(source, adapter, out):
    PeftModel.from_pretrained(load(source), adapter).merge_and_unload().save_pretrained(out)
    shutil.copy(source / "config.json", out)
    copy_tokenizer(source, out)
    return out


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\..*o_proj": 3, "up_proj": 20}}),
        ("llama", {"use_dora": True}),
        ("llama", {"target_modules": ["v_proj", "embed_tokens"], "modules_to_save": ["lm_head", "norm"]}),
        ("llama-biases", {"bias": "all"}),
        ("starcoder2", {"lora_bias": True, "use_rslora": True}),
        ("gpt2-inner", {}),
        ("phi3", {}),
        ("qwen3_vl", {"target_modules": ["qkv", "q_proj", "linear_fc1"]}),
        ("qwen3-moe", {"target_modules": ["q_proj", "o_proj"]}),
    ],
)
def test_the_weights_are_those_of_peft(name, options, source, tare, tmp_path):
    adapter, recipe = tmp_path / "adapter", tmp_path / "recipe.yaml"
    save_adapter(name, source(name), adapter, **options)
    train_the_rest(adapter)
    recipe.write_text("quant_algo: W8A16\nmethod: max\nrounding: false\n")

    def read(model, out, *options):
        tare("quantize", model, "-o", tmp_path / out, "--recipe", recipe, *options)
        return read_tensors(tmp_path / out)

    expected = read(merged_by_peft(source(name), adapter, tmp_path / "merged"), "peft")
    got, before = read(source(name), "tare", "--adapter", adapter), read(source(name), "before")
    assert got.keys() == expected.keys()
    assert sum(not before[key].equal(value) for key, value in expected.items()) >= 3
    for key, value in expected.items():
        # Sums in another order can round the other way. PEFT rounds twice for DoRA and for an embedding.
        share = 0.6 if options.get("use_dora") or "embed_tokens" in key else 0.002
        assert (got[key] != value).sum() <= 1 + share * value.numel(), key
        torch.testing.assert_close(got[key], value, rtol=2**-6, atol=2e-3, msg=key)


def test_calibration_and_the_models_own_text_follow_the_adapter(source, tare, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE", str(tmp_path / "cache"))
    adapter = tmp_path / "private" / "adapter"
    save_adapter("llama", source("llama"), adapter, r=1)  # With one term, a sum has no order.
    options = ("--algo", "NVFP4", "--calib", "self", "--calib-samples", 2, "--calib-length", 64)
    tare("quantize", source("llama"), "-o", tmp_path / "before", *options)
    got = tare("quantize", source("llama"), "-o", tmp_path / "tare", "--adapter", adapter, *options)
    merged = merged_by_peft(source("llama"), adapter, tmp_path / "merged")
    assert got["kl"] == tare("quantize", merged, "-o", tmp_path / "peft", *options)["kl"]
    assert as_bytes(read_tensors(tmp_path / "tare")) == as_bytes(read_tensors(tmp_path / "peft"))
    assert not any(b"private" in file.read_bytes() for file in (tmp_path / "tare").iterdir())


def test_a_transformed_checkpoint_takes_no_adapter_of_its_source(source, quantized, tare, run, build, tmp_path):
    save_adapter("llama", source("llama"), tmp_path / "adapter")
    command = ("quantize", quantized("llama", "NVFP4", None, "--transforms"), "--algo", "W8A16", "--method", "max")
    refused = run(build / "tare", *command, "--adapter", tmp_path / "adapter", "-o", tmp_path / "out", status=2)
    assert "its layers were transformed" in refused.stderr
    assert not tare(*command, "-o", tmp_path / "out")["adapters_fit"]


@pytest.mark.parametrize(
    ("name", "options", "spoil", "words"),
    [
        ("llama", {}, renamed, "no one tensor"),
        ("llama", {}, first_changed(lambda key, value: {key: value[:, 1:].contiguous()}), "but the model's"),
        ("llama", {}, first_changed(lambda key, value: {key: value * torch.inf}), "NaN"),
        ("llama", {}, with_settings(init_lora_weights="pissa"), "changed weights"),
        ("llama", {}, with_settings(target_parameters=["experts.down_proj"]), "target_parameters"),
        ("phi3", {"target_modules": ["embed_tokens"]}, with_settings(), "which this model ties"),
    ],
)
def test_what_cannot_be_merged_is_refused(name, options, spoil, words, source, run, build, tmp_path):
    save_adapter(name, source(name), tmp_path / "adapter", **options)
    spoil(tmp_path / "adapter")
    command = ("quantize", source(name), "--adapter", tmp_path / "adapter", "--algo", "W8A16", "--method", "max")
    assert words in run(build / "tare", *command, "-o", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out" / "config.json").exists()
