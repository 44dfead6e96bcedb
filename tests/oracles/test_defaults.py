"""What the default settings write is right in every loader that takes it."""

import json
import shutil

import pytest
import tiny_models
import torch
import wide_models
from checkpoints import read_tensors, relative_error
from engine_sweep import fault_of
from peer_exports import load
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoModelForSequenceClassification

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = tiny_models.token_ids(rows=9)[-1:]


def cosine(first, second):
    return float(torch.cosine_similarity(first.float().flatten(), second.float().flatten(), 0))


@torch.no_grad()
def outcome_in_transformers(folder, source):
    """ "right", "refused" or "garbage". Four bits leave a random model's logits a cosine of about 0.9."""
    try:
        model, loading = load(folder, output_loading_info=True)
        logits = model(IDS, use_cache=False).logits
    except (AttributeError, KeyError, RuntimeError, ValueError):
        return "refused"
    right = not loading["missing_keys"] and cosine(logits, load(source)(IDS, use_cache=False).logits) > 0.7
    return "right" if right else "garbage"


@pytest.mark.parametrize(
    ("name", "options", "outcome"),
    [
        ("llama", "FP8", "right"),
        ("llama", "FP8 --target trtllm --exclude layers.1.mlp", "right"),
        ("mistral3", "FP8", "right"),
        ("llama", "FP8 --kv-cache FP8", "refused"),
        ("llama", "NVFP4", "refused"),
        ("llama", "W4A16", "right"),
        ("gpt2", "FP8", "refused"),
        ("gpt2", "W4A16", "refused"),
        ("gpt2", "FP8_BLOCK_SCALES", "refused"),
        ("qwen3-moe", "FP8", "refused"),
        ("qwen3-moe", "W4A16_AWQ", "refused"),
        ("qwen3-moe", "W4A16", "right"),
        ("llama4", "FP8_BLOCK_SCALES", "refused"),
        ("gpt-oss", "FP8", "refused"),
        ("gemma4_text", "W4A16", "refused"),
    ],
)
def test_transformers_runs_it_rightly_or_refuses(name, options, outcome, source, tare, calibration_options, tmp_path):
    folder, out = source(f"wide-{name}"), tmp_path / "out"
    report = tare("quantize", folder, "-o", out, "--algo", *options.split(), *calibration_options)
    assert outcome_in_transformers(out, folder) == outcome
    assert ("transformers" in report["engines"]) == (outcome == "right")
    verdict = tare("verify", out, "--against", folder)
    assert (verdict["findings"], verdict["engines"]) == ([], report["engines"])


def test_one_fp8_folder_serves_all_four_engines(quantized, tare, vllm_report):
    both, modelopt = (quantized("wide-llama", "FP8", None, *options) for options in ((), ("--layout", "modelopt")))
    assert tare("inspect", both)["engines"] == ["trtllm", "vllm", "sglang", "transformers"]
    assert (both / "hf_quant_config.json").read_text() == (modelopt / "hf_quant_config.json").read_text()
    ours, theirs = read_tensors(both), read_tensors(modelopt)
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name].float().flatten(), theirs[name].float().flatten()) for name in ours)
    assert json.loads((both / "config.json").read_text())["quantization_config"]["quant_method"] == "compressed-tensors"
    assert fault_of(vllm_report(both)) == ""


@pytest.mark.parametrize(("name", "algo"), [("wide-qwen3-moe", "FP8"), ("wide-gpt2", "W4A16")])
def test_what_bars_transformers_does_not_bar_vllm(name, algo, quantized, vllm_report):
    assert fault_of(vllm_report(quantized(name, algo, None))) == ""


@pytest.mark.parametrize("algo", ["W4A16_AWQ", "NVFP4", "W4A8_AWQ"])
@torch.no_grad()
def test_an_adapter_of_the_source_fits(algo, source, quantized, tare, tmp_path):
    """The adapter's effect on the logits is what it is on the source. After --transforms it is something else."""

    def effect(folder):
        model = load(folder, dtype=torch.float32)
        before = model(IDS).logits
        generator = torch.Generator().manual_seed(0)
        for name, weight in model.named_parameters():
            if "proj" in name:
                up, down = (torch.randn(size, 8, generator=generator) for size in weight.shape)
                weight += 0.1 * weight.std() * up @ down.T
        return model(IDS).logits - before

    effects = []
    for options in ((), ("--transforms",)):
        plain = tmp_path / str(len(options))
        tare("convert", quantized("wide-llama", algo, None, *options), "-o", plain, "--layout", "plain")
        effects.append(cosine(effect(plain), effect(source("wide-llama"))))
    assert effects[0] > 0.85 > effects[1]


def saved(auto, name, tied, source, folder):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(source(name), tie_word_embeddings=tied, num_labels=3, pad_token_id=0)
    model = auto.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        tiny_models.randomize(model)
    model.bfloat16().save_pretrained(folder)
    shutil.copy(source(name) / "tokenizer.json", folder)
    return model


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("algo", ["FP8", "W4A16"])
@pytest.mark.parametrize("auto", [AutoModel, AutoModelForSequenceClassification])
@torch.no_grad()
def test_embedding_models_and_classifiers(auto, algo, tied, source, tare, calibration_options, tmp_path):
    folder, out = tmp_path / "source", tmp_path / "out"
    expected = saved(auto, "wide-llama", tied, source, folder)
    options = ("--algo", algo, "--exclude", "layers.1.mlp", *calibration_options)
    assert tare("quantize", folder, "-o", out, *options)["warnings"] == []
    assert tare("verify", out, "--against", folder)["findings"] == []
    model, loading = auto.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values()), loading
    ids = tiny_models.token_ids(rows=24)[8:]
    assert cosine(model(ids)[0], expected(ids)[0]) > 0.9
    before, after = read_tensors(folder), read_tensors(out)
    assert all(torch.equal(before[name], after[name]) for name in before if "score" in name or "1.mlp" in name)


@torch.no_grad()
def test_the_tower_of_qwen_vl_stays_floats_in_transformers(tare, tmp_path):
    text = wide_models.GROUPED | {"intermediate_size": 256, "num_attention_heads": 4}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
    tower = {"depth": 1, "hidden_size": 128, "intermediate_size": 128, "num_heads": 2, "out_hidden_size": 256}
    config = AutoConfig.for_model("qwen2_5_vl", text_config=text, vision_config=tower)
    torch.manual_seed(0)
    expected = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).eval()
    expected.save_pretrained(tmp_path / "source")
    options = ("--algo", "FP8_PER_CHANNEL_PER_TOKEN", "--exclude", "layers.1.mlp", "--target", "transformers")
    tare("quantize", tmp_path / "source", "-o", tmp_path / "out", *options)
    model, loading = load(tmp_path / "out", output_loading_info=True)
    assert not any(loading.values()), loading
    assert relative_error(model(IDS).logits, expected(IDS).logits) < 0.15


@pytest.fixture(scope="module")
def distilled(gpt2, tmp_path_factory):
    """GPT-2's first three layers: trained weights, whose outliers a narrow text misjudges, at a quarter of the cost."""
    folder = tmp_path_factory.mktemp("three-layers")
    load(gpt2, n_layer=3).save_pretrained(folder)
    shutil.copy(gpt2 / "tokenizer.json", folder)
    return folder


@pytest.mark.parametrize("algo", ["NVFP4", "W8A8_SQ_PER_CHANNEL"])
def test_alike_prompts_do_not_make_the_default_worse_than_max(algo, distilled, tare, tmp_path):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"text": f"Order {n * 37 % 101} has shipped."}) + "\n" for n in range(128)))
    scores, added = {}, {}
    for method in ("best", "max"):
        report = tare(
            "quantize", distilled, "-o", tmp_path / method, "--algo", algo, "--method", method, "--calib", prompts
        )
        added[method] = report["calibration"]["added_tokens"]
        options = ("--task", "kl", "--against", distilled, "--samples", 4, "--length", 128)
        scores[method] = tare("eval", tmp_path / method, *options)["score"]
    assert added["best"] > 4000
    assert added["max"] == 0
    assert scores["best"] < scores["max"]
