"""PEFT gives a transformed model with a rewritten adapter the logits of the source with the original one."""

import json
import shutil

import pytest
import tiny_models
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from test_smoothing import CENTERED, smooth

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = tiny_models.token_ids(rows=9)[-1:]
LINEARS = r".*(layers|blocks|h)\.\d+\.(?!.*experts\.).*(_proj|_proj_with_mqa|fc\d?|c_attn|Wqkv)"
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(autouse=True)
def _hide_gptqmodel(monkeypatch):
    """Where it is installed, PEFT asks for optimum too, even for a model of floats."""
    for layers in ("awq", "gptq"):
        monkeypatch.setattr(f"peft.tuners.lora.{layers}.is_gptqmodel_available", lambda: False)


@torch.no_grad()
def save_adapter(name, source, folder, **options):
    """Returns the adapted source's logits."""
    torch.manual_seed(0)
    model = get_peft_model(
        tiny_models.reference(name, source), LoraConfig(**{"r": 4, "target_modules": LINEARS} | options)
    )
    for key, weight in model.named_parameters():
        if "lora_B" in key or "lora_embedding_A" in key or "modules_to_save" in key:
            weight.normal_(std=0.1)
    model.save_pretrained(folder)
    return model.eval()(IDS, use_cache=False).logits


@torch.no_grad()
def error_of(name, checkpoint, adapter, expected):
    model = PeftModel.from_pretrained(tiny_models.reference(name, checkpoint), adapter)
    return float((model(IDS, use_cache=False).logits - expected).abs().max() / expected.abs().max())


@pytest.fixture(scope="module")
def llama(tare, calibration_ids, tmp_path_factory):
    return smooth("llama", "gptq", tare, calibration_ids, tmp_path_factory.mktemp("llama"))[:2]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("llama-biases", "opt", "gpt2-inner", "phi3", "gemma3")),
        ("deepseek", {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]}),
        ("nemotron3", {"target_modules": ["in_proj", "v_proj", "o_proj"]}),
        ("starcoder2", {"lora_bias": True, "use_rslora": True}),
        ("llama", {"target_modules": ["v_proj", "embed_tokens"], "modules_to_save": ["lm_head"]}),
    ],
)
def test_the_rewritten_adapter_has_the_same_effect(name, options, tare, calibration_ids, tmp_path):
    source, out, _ = smooth(name, "gptq", tare, calibration_ids, tmp_path)
    expected = save_adapter(name, source, tmp_path / "old", **options)
    report = tare("convert", out, "--adapter", tmp_path / "old", "-o", tmp_path / "new")
    assert report["adds_biases"] == (name in CENTERED and "lora_bias" not in options)
    assert len(report["warnings"]) == report["adds_biases"]
    assert (
        error_of(name, out, tmp_path / "new", expected) < 1e-4 < 0.01 < error_of(name, out, tmp_path / "old", expected)
    )
    assert str(tmp_path) not in (tmp_path / "new" / "adapter_config.json").read_text()


def test_a_conversion_keeps_the_basis_and_a_new_quantization_does_not(llama, tare, run, build, tmp_path):
    source, out = llama
    expected = save_adapter("llama", source, tmp_path / "old")
    halves = {key: value.bfloat16() for key, value in load_file(tmp_path / "old" / WEIGHTS).items()}
    save_file(halves, tmp_path / "old" / WEIGHTS)
    tare("convert", out, "--layout", "plain", "-o", tmp_path / "plain")
    tare("convert", tmp_path / "plain", "--adapter", tmp_path / "old", "-o", tmp_path / "new")
    assert error_of("llama", out, tmp_path / "new", expected) < 0.01

    tare("quantize", out, "--algo", "FP8_DYNAMIC", "--calib", "none", "-o", tmp_path / "again")
    for checkpoint, adapter, words in (("again", "old", "no tare_basis.dat"), ("plain", "new", "already rewritten")):
        command = ("convert", tmp_path / checkpoint, "--adapter", tmp_path / adapter, "-o", tmp_path / "refused")
        assert words in run(build / "tare", *command, status=2).stderr


def first_changed(change):
    def spoil(folder):
        tensors = load_file(folder / WEIGHTS)
        key = min(tensors)
        save_file(change(key, tensors.pop(key)) | tensors, folder / WEIGHTS)

    return spoil


def renamed(folder):
    tensors = load_file(folder / WEIGHTS)
    save_file({key.replace("layers.0", "layers.77"): value for key, value in tensors.items()}, folder / WEIGHTS)


def with_settings(**settings):
    def spoil(folder):
        file = folder / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | settings))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (with_settings(use_dora=True), "use_dora"),
        (with_settings(peft_type="IA3"), "only LORA"),
        (with_settings(init_lora_weights="pissa"), "changed weights"),
        (renamed, "no such linear layer"),
        (first_changed(lambda key, value: {}), "of one rank"),
        (first_changed(lambda key, value: {key: value[:, 1:].contiguous()}), "the checkpoint's layer has"),
        (first_changed(lambda key, value: {key: value * torch.inf}), "NaN"),
        (
            first_changed(
                lambda key, value: {key: value, "base_model.model.model.layers.0.input_layernorm.weight": value[0] + 0}
            ),
            "input_layernorm",
        ),
        (lambda folder: (folder / WEIGHTS).unlink(), f"no {WEIGHTS}"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_what_would_not_fit_is_refused(spoil, words, llama, run, build, tmp_path):
    source, out = llama
    save_adapter("llama", source, tmp_path / "old")
    spoil(tmp_path / "old")
    done = run(build / "tare", "convert", out, "--adapter", tmp_path / "old", "-o", tmp_path / "new", status=2)
    assert words in done.stderr
    assert not (tmp_path / "new").exists()
