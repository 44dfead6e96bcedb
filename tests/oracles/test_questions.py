"""MMLU and GSM8K: the protocol's test vectors, transformers' answers, and the published reference tables."""

import collections
import hashlib
import json
import os
import re
import shutil
import tarfile

import draft_models
import pytest
import tiny_models
import torch
import yaml
from mock_hub import MockHub
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TARE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def speck(tmp_path_factory):
    """So small, and with so short a context, that it answers all of MMLU in seconds."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = tiny_models.llama(**shape, max_position_embeddings=12)
    return draft_models.save_main(config, tmp_path_factory.mktemp("speck") / "Llama-3.1-8B-Instruct")


@pytest.fixture
def mmlu(shared):
    return shared / "data" / "mmlu"


@pytest.fixture
def subjects(mmlu, tmp_path):
    def copy(*names):
        for split in ("dev", "test"):
            (tmp_path / "data" / split).mkdir(parents=True)
            for name in names:
                shutil.copy(mmlu / split / f"{name}_{split}.csv", tmp_path / "data" / split)
        return tmp_path / "data"

    return copy


@pytest.fixture
def ask(tare, tmp_path):
    def ask(model, task, *options):
        report = tare("eval", model, "--task", task, "--answers", tmp_path / "answers.jsonl", *options)
        with (tmp_path / "answers.jsonl").open(encoding="utf-8") as lines:
            return report, [json.loads(line) for line in lines]

    return ask


def test_the_sample_is_tensorrt_llms(ask, speck, mmlu):
    report, answers = ask(speck, "mmlu", "--data", mmlu)
    indices = collections.defaultdict(list)
    for answer in answers:
        indices[answer["subject"]].append(answer["index"])
    assert indices["abstract_algebra"][:8] == [26, 86, 2, 55, 75, 93, 16, 73]
    assert indices["anatomy"][:8] == [109, 71, 37, 74, 108, 70, 121, 87]
    assert indices["world_religions"][:8] == [39, 102, 45, 117, 25, 4, 122, 42]
    assert sum(answer["index"] for answer in answers) == 498_649
    assert collections.Counter(answer["key"] for answer in answers) == {"A": 955, "B": 1014, "C": 1077, "D": 1058}
    digest = hashlib.sha256("".join(answer["prompt"] + "\0" for answer in answers).encode()).hexdigest()
    assert digest == "93bf517553997c9caeabde79028f3fb28e865b2e7d48184a0ea7bc6c2b9817dd"
    assert report["samples"] == report["truncated"] == 4104


def test_the_harness_asks_everything(ask, speck, mmlu):
    report, answers = ask(speck, "mmlu", "--data", mmlu, "--protocol", "lm-eval")
    assert report["samples"] == 14_042
    assert answers[0]["prompt"].startswith("The following are multiple choice questions (with answers) about abstract")
    assert all(answer["prompt"].count("\nAnswer:") == 1 for answer in answers[:100])
    assert not any(". nan\n" in answer["prompt"] for answer in answers)
    assert report["score"] == pytest.approx(100 * sum(answer["text"] == answer["key"] for answer in answers) / 14_042)


def continuation(model, tokenizer, ids, count):
    tokens = model.generate(torch.tensor([ids]), max_new_tokens=count)[0, len(ids) :]
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def test_mmlu_answers_of_gpt2(ask, gpt2, subjects):
    data = subjects("abstract_algebra", "professional_medicine")
    report, answers = ask(gpt2, "mmlu", "--data", data, "--samples", 7, "--compute", "f32")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(gpt2), AutoTokenizer.from_pretrained(gpt2)
    prompts = [tokenizer(answer["prompt"], verbose=False).input_ids for answer in answers]
    assert [answer["input_ids"] for answer in answers] == [ids[-1022:] for ids in prompts]
    assert 0 < report["truncated"] == sum(len(ids) > 1022 for ids in prompts) < len(answers) == 8
    texts = [continuation(model, tokenizer, ids[-1022:], 2) for ids in prompts]
    assert [answer["text"] for answer in answers] == texts
    right = [text.strip().startswith(answer["key"]) for text, answer in zip(texts, answers, strict=True)]
    assert report["score"] == pytest.approx(100 * sum(right) / 8)


@torch.no_grad()
def test_the_harness_takes_the_likeliest_letter(ask, gpt2, subjects):
    options = ("--data", subjects("anatomy"), "--protocol", "lm-eval", "--samples", 12, "--compute", "f32")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(gpt2), AutoTokenizer.from_pretrained(gpt2)
    letters = tokenizer(" A B C D").input_ids
    for answer in ask(gpt2, "mmlu", *options)[1]:
        logits = model(**tokenizer(answer["prompt"], return_tensors="pt")).logits[0, -1, letters]
        assert answer["text"] == " " + "ABCD"[logits.argmax()]


def test_gsm8k_answers_of_gpt2(ask, gpt2, shared):
    data = shared / "data" / "gsm8k"
    _, answers = ask(gpt2, "gsm8k", "--data", data, "--samples", 2, "--shots", 2, "--compute", "f32")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(gpt2), AutoTokenizer.from_pretrained(gpt2)
    problems = [json.loads(line) for line in (data / "test.jsonl").read_text().splitlines()]
    for answer in answers:
        problem = problems[answer["index"]]
        shot = r"Question: [^\n]+\nAnswer: .+?\n#### [-\d,]+\n\n"
        assert re.fullmatch(f"({shot}){{2}}Question: {re.escape(problem['question'])}\nAnswer:", answer["prompt"], re.S)
        assert answer["key"] == problem["answer"].split("#### ")[1].replace(",", "")
        ids = tokenizer(answer["prompt"]).input_ids
        assert answer["text"] == continuation(model, tokenizer, ids, 256).split("Question:")[0]


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar", "zip"])
def test_an_archive_is_its_folder(form, ask, speck, subjects, tmp_path, run, build):
    data = subjects("anatomy", "college_mathematics")
    (data / "test" / "._anatomy_test.csv").write_bytes(b"\0\5\26\7")
    data = data.rename(tmp_path / "données")
    archive = shutil.make_archive(tmp_path / "mmlu", form, tmp_path, data.name)
    assert ask(speck, "mmlu", "--data", archive)[1] == ask(speck, "mmlu", "--data", data)[1]
    os.truncate(archive, 7000)
    assert archive in run(build / "tare", "eval", speck, "--task", "mmlu", "--data", archive, status=2).stderr


def test_mmlu_comes_from_the_hub(ask, speck, subjects, tmp_path, monkeypatch, run, build):
    data = subjects("anatomy")
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        archive.add(data, "data")
    hub = MockHub("datasets/cais/mmlu")
    hub.publish({"data.tar": (tmp_path / "data.tar").read_bytes(), "README.md": b"MMLU"})
    for name, value in {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "hub"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "--data" in run(build / "tare", "eval", speck, "--task", "mmlu", status=2).stderr
    monkeypatch.delenv("HF_HUB_OFFLINE")
    try:
        assert ask(speck, "mmlu")[1] == ask(speck, "mmlu")[1] == ask(speck, "mmlu", "--data", data)[1]
    finally:
        hub.close()
    assert hub.downloads() == ["data.tar"]

    from huggingface_hub import try_to_load_from_cache

    assert try_to_load_from_cache("cais/mmlu", "data.tar", tmp_path / "hub", repo_type="dataset")


@pytest.mark.parametrize("name", ["mmlu-2025.yaml", "mmlu.yaml", "gsm8k.yaml"])
def test_counts_a_published_table(name, shared, tare):
    path = shared / "samples" / "references" / name
    table, report = yaml.safe_load(path.read_text()), tare("inspect", path)
    assert (report["model_count"], report["row_count"]) == (len(table), sum(map(len, table.values())))


@pytest.mark.parametrize("name", ["references/mmlu-2025.yaml", "as-pasted/mmlu-references.txt"])
def test_recording_keeps_rows_and_comments(name, shared, speck, subjects, tare, run, build, tmp_path):
    table = tmp_path / "table.yaml"
    table.write_bytes((shared / "samples" / name).read_bytes())
    counts = tare("inspect", table)
    assert (counts["model_count"], counts["row_count"]) == (48, 125)
    options = ("--data", subjects("anatomy"), "--references", table, "--attention-window", 5)
    score = tare("eval", speck, "--task", "mmlu", *options, "--record")["score"]

    original, text = (shared / "samples" / "references" / "mmlu-2025.yaml").read_text(), table.read_text()
    rows = yaml.safe_load(text)
    added = rows["meta-llama/Llama-3.1-8B-Instruct"].pop()
    assert rows == yaml.safe_load(original)
    assert re.findall("#.*", text) == re.findall("#.*", original) != []
    assert (added["extra_acc_spec"], added["num_samples"]) == ("max_attention_window_size=5", 135)
    assert added["provenance"]["checkpoint"] == speck.name
    again = json.loads(run(build / "tare", "eval", speck, "--task", "mmlu", *options, "--json", status=1).stdout)
    assert again["reference"] == pytest.approx(score, abs=5e-4) == again["score"]
    assert "no better than chance" in again["reason"]


@pytest.mark.parametrize(
    ("options", "reference", "threshold"),
    [
        ("", 68.17, 66.353),
        ("meta-llama/Llama-3.1-8B quant_algo=NVFP4 kv_cache_quant_algo=FP8", 63.16, 61.343),
        ("meta-llama/Llama-3.2-1B quant_algo=W4A16_AWQ", 30.56, 28.743),
        ("deepseek-ai/DeepSeek-R1 quant_algo=FP8_BLOCK_SCALES", 87.573, 85.756),
    ],
)
def test_worked_thresholds(options, reference, threshold, shared, speck, mmlu, run, build):
    command = ["eval", speck, "--task", "mmlu", "--data", mmlu, "--json"]
    command += ["--references", shared / "samples" / "as-pasted" / "mmlu-references.txt"]
    for word in options.split():
        command += ["--reference-spec" if "=" in word else "--reference-model", word]
    report = json.loads(run(build / "tare", *command, status=1).stdout)
    assert (report["reference"], report["passed"]) == (reference, False)
    assert (report["threshold"], report["theta"]) == pytest.approx((threshold, 2.747), abs=5e-4)
