"""Samples with pictures, which go through transformers' processor and tower and reach tare as inputs_embeds."""

import json

import further_models as further
import numpy as np
import pytest
import recent_models
import tiny_models
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tiny_models import Tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MARKS = {"vision_start_token_id": "<|vision_start|>", "vision_end_token_id": "<|vision_end|>"}
MARKS |= {"image_token_id": "<|image_pad|>", "video_token_id": "<|video_pad|>"}
IDS = {key: 257 + index for index, key in enumerate(MARKS)}
TEMPLATE = """{% for m in messages %}{% for part in m.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}{% endfor %}"""


def with_two_taps(config):
    return config | {"vision_config": config["vision_config"] | {"depth": 2, "deepstack_visual_indexes": [0, 1]}}


QWEN = {
    "qwen2_vl": further.as_published(further.qwen2_vl(further.DENSE)),
    "qwen2_5_vl": further.qwen2_5_vl(further.DENSE),
    "qwen3_vl": with_two_taps(further.qwen3_vl(further.SIZED)),
    "qwen3_vl_moe": further.qwen3_vl_moe(further.SIZED),
    "qwen3_5": recent_models.MODELS["qwen3_5"].config,
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE", str(tmp_path / "cache"))


def saved(config, folder):
    folder.mkdir()
    tiny_models.save(Tiny(config, dtype="float32"), folder)
    return tiny_models.reference("", folder)


def qwen_processor(model):
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_special_tokens(list(MARKS.values()))
    pixels = {"patch_size": model.config.vision_config.patch_size, "min_pixels": 32 * 32, "max_pixels": 200 * 200}
    kind = "Qwen2VL" if model.config.model_type.startswith("qwen2") else "Qwen3VL"
    return getattr(transformers, f"{kind}Processor")(
        image_processor=transformers.Qwen2VLImageProcessor(**pixels),
        video_processor=getattr(transformers, f"{kind}VideoProcessor")(),
        tokenizer=transformers.TokenizersBackend(tokenizer_object=tokenizer),
        chat_template=TEMPLATE,
    )


def chat(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(128, 190, 3), dtype=np.uint8)
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image", "image": Image.fromarray(pixels)}]
    answer = [{"type": "text", "text": f"It is noise from the seed {seed}."}]
    return [{"role": "user", "content": parts}, {"role": "assistant", "content": answer}]


@torch.no_grad()
def perplexity(model, inputs):
    logits = model(**inputs, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits[:-1], inputs["input_ids"][0, 1:]).exp().item()


@pytest.mark.parametrize("name", QWEN)
def test_a_chat_with_a_picture_has_transformers_perplexity(name, package, gpu, tare, tmp_path):
    model = saved(QWEN[name] | IDS, tmp_path / "model")
    processor = qwen_processor(model)
    inputs = processor.apply_chat_template(chat(0), tokenize=True, return_dict=True, return_tensors="pt")
    expected = perplexity(model, inputs)
    (sample,) = package.embed(tmp_path / "model", processor, [chat(0)])

    def score(*left_out):
        data = [{key: value for key, value in sample.items() if key not in left_out}]
        return package.evaluate(tmp_path / "model", task="perplexity", data=data, compute="f32")["score"]

    assert score() == pytest.approx(expected, rel=2e-5)
    (data,) = (tmp_path / "cache" / "calibration").glob("*.jsonl")
    options = ("--task", "perplexity", "--data", data, "--compute", "f32")
    assert tare("eval", tmp_path / "model", *options, variables=gpu)["score"] == pytest.approx(expected, rel=2e-5)
    for part in sample.keys() - {"inputs_embeds", "input_ids"}:
        assert score(part) != pytest.approx(expected, rel=1e-4), part
    assert ("deepstack_embeds" in sample) == name.startswith("qwen3_vl")


@pytest.mark.parametrize(
    "text", [tiny_models.llama(), further.gemma(), further.granite(**further.FACTORS | {"logits_scaling": 1.0})]
)
def test_any_wrapper_takes_its_towers_outputs(text, package, tmp_path):
    model = saved(further.wrapper("llava", "Llava", text, image_token_index=257), tmp_path / "model")
    ids = tiny_models.token_ids(rows=1) % 256
    ids[0, 5:9] = 257
    inputs = {"input_ids": ids, "pixel_values": torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(0))}
    data = package.embed(model, None, [inputs])
    score = package.evaluate(tmp_path / "model", task="perplexity", data=data, compute="f32")["score"]
    assert score == pytest.approx(perplexity(model, inputs), rel=2e-5)


def test_calibrating_on_pictures_lowers_the_error_on_other_pictures(package, tmp_path):
    source = tmp_path / "model"
    model = saved(QWEN["qwen3_vl"] | IDS, source)
    samples = list(package.embed(model, qwen_processor(model), map(chat, range(40))))

    def error_after(calib):
        package.quantize(source, tmp_path / "out", algo="FP8", calib=calib, overwrite=True)
        return package.evaluate(tmp_path / "out", task="kl", against=source, data=samples[32:])["score"]

    mixed = [*samples[:32], "A text may lie among them."]
    assert error_after(mixed) < 0.9 * error_after([sample["input_ids"] for sample in samples[:32]])


def test_pictures_beside_the_messages_are_taken_and_never_dropped(package, tmp_path):
    model = saved(QWEN["qwen2_5_vl"] | IDS, tmp_path / "model")
    processor = qwen_processor(model)
    question, answer = chat(0)
    text, picture = question["content"][0], question["content"][1]["image"]
    in_a_column = [question | {"content": [text, {"type": "image", "text": None}]}, answer]
    in_the_text = [question | {"content": text["text"] + "<image>"}, answer | {"content": answer["content"][0]["text"]}]
    inputs = processor.apply_chat_template(chat(0), tokenize=True, return_dict=True, return_tensors="pt")
    forms = [chat(0), {"messages": in_a_column, "images": [picture]}, {"messages": in_the_text, "image": picture}]
    first, *others = package.embed(model, processor, [*forms, {key: value.tolist() for key, value in inputs.items()}])
    assert all(other["inputs_embeds"].equal(first["inputs_embeds"]) for other in others)
    for reader, chats, words in (
        (processor, [{"messages": [answer], "images": [picture]}], "places for 0"),
        (processor.tokenizer, [chat(0)], "cannot read pictures"),
        (processor, chat(0), r"chats\[0\]: it is not a chat"),
        (processor, [{"messages": in_a_column, "images": [str(tmp_path / "lost.png")]}], "processor refuses"),
    ):
        with pytest.raises(package.InputError, match=words):
            list(package.embed(model, reader, chats))
    with pytest.raises(package.InputError, match=r"tare\.embed"):
        package.quantize(tmp_path / "model", tmp_path / "out", algo="FP8", calib=[inputs])


def test_a_batch_axis_and_padding_change_nothing(package, source):
    generator = torch.Generator().manual_seed(0)
    plain = {"inputs_embeds": torch.randn(20, 64, generator=generator), "input_ids": torch.arange(20)}
    plain["position_ids"] = torch.arange(60).view(3, 20) // 2
    padded = {
        key: torch.cat([value, value], -2 if "embeds" in key else -1).unsqueeze(int(key == "position_ids"))
        for key, value in plain.items()
    }
    padded["attention_mask"] = [[0] * 20 + [1] * 20]
    padded["inputs_embeds"] = padded["inputs_embeds"].double().numpy()
    first, second = (package.evaluate(source("qwen3_vl"), task="perplexity", data=[one]) for one in (plain, padded))
    assert first["score"] == second["score"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs_embeds": torch.zeros(8, 32)}, "should be floats, as [tokens, 64]"),
        ({"inputs_embeds": torch.full((8, 64), torch.nan)}, "NaN"),
        ({"inputs_embeds": None}, "no tensor named inputs_embeds"),
        ({"input_ids": torch.full((8,), 10**6)}, "input_ids"),
        ({"position_ids": torch.arange(7)}, "position_ids"),
        ({"position_ids": torch.arange(24).view(3, 8)}, "no mrope_section"),
        ({"deepstack_embeds": torch.zeros(1, 8, 64)}, "left out for this model"),
    ],
)
def test_a_sample_that_does_not_fit_is_refused(changes, words, source, run, build, tmp_path):
    tensors = {"inputs_embeds": torch.ones(8, 64), "input_ids": torch.arange(8)} | changes
    save_file({key: value for key, value in tensors.items() if value is not None}, tmp_path / "one.safetensors")
    (tmp_path / "data.jsonl").write_text(json.dumps({"inputs_embeds": "one.safetensors"}))
    command = ("quantize", source("llama"), "-o", tmp_path / "out", "--algo", "FP8", "--calib", tmp_path / "data.jsonl")
    error = run(build / "tare", *command, status=2).stderr
    assert words in error
    assert "one.safetensors" in error
