"""`generate` gives transformers' text, and speculation does not change it."""

import json

import draft_models
import pytest
import recent_models
import tiny_models
import torch
from expert_models import rewrite
from transformers import AutoModelForCausalLM, AutoTokenizer

HEADS = ["mtp", "authors", "speculators"]
PROMPT = "One fish, two fish, red fish, blue fish. One fish, two"


def test_greedy_text_of_gpt2(gpt2, tare, run, build):
    tokenizer, prompt = AutoTokenizer.from_pretrained(gpt2), "日本語の文章 and then"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    expected = AutoModelForCausalLM.from_pretrained(gpt2).generate(ids, max_new_tokens=30)[0, ids.shape[1] :]
    command = ("generate", gpt2, "--prompt", prompt, "--max-tokens", 30, "--compute", "f32")
    report = tare(*command)
    assert (report["token_ids"], report["tokens"]) == (expected.tolist(), 30)
    assert report["text"] == tokenizer.decode(expected)
    assert run(build / "tare", *command).stdout == report["text"] + "\n"


def test_attention_window_is_a_sliding_window(source, tare, tmp_path):
    windowed = rewrite(source("mistral-no-window"), tmp_path / "model", dict, sliding_window=7)
    ids = torch.tensor([tiny_models.byte_tokenizer().encode(PROMPT).ids])
    expected = tiny_models.reference("", windowed).generate(ids, max_new_tokens=90)[0, ids.shape[1] :].tolist()
    command = ("generate", source("mistral-no-window"), "--prompt", PROMPT, "--max-tokens", 90, "--compute", "f32")
    assert tare(*command, "--attention-window", 7)["token_ids"] == expected != tare(*command)["token_ids"]


@pytest.mark.parametrize("kind", HEADS)
@torch.no_grad()
def test_draft_logits(kind, run, build, tmp_path):
    head = draft_models.make(kind, tmp_path)
    prompt = (tiny_models.token_ids(rows=1)[0, :60] % draft_models.VOCABULARY).tolist()
    found = json.loads(run(build / "tare_drafts", head.folder, head.name, 40, *prompt).stdout)
    ids = torch.tensor([prompt + found["tokens"]])
    assert head.main(ids, use_cache=False).logits[0, len(prompt) - 1 : -1].argmax(-1).tolist() == found["tokens"]

    features, drafts, known, accepted = head.read(ids), iter(found["drafts"]), len(prompt) + 1, 0
    while known < ids.shape[1]:
        tokens, states, right = ids[:, 1:known], features[:, : known - 1], 0
        for step in range(min(3, ids.shape[1] - known)):
            next_states, logits = head.step(tokens, states)
            position, ours = next(drafts)
            assert position == known + step
            assert (torch.tensor(ours) - logits[0, -1]).abs().max() < 1e-4 * logits.abs().max()
            draft = head.tokens[logits[0, -1].argmax()]
            right += right == step and bool(draft == ids[0, known + step])
            tokens, states = torch.cat([tokens, draft.view(1, 1)], 1), torch.cat([states, next_states[:, -1:]], 1)
        known, accepted = known + right + 1, accepted + right
    assert next(drafts, None) is None
    assert found["accepted"] == accepted > 0


def assert_same_tokens(tare, folder, prompt, options, sampling):
    command = ("generate", folder, "--prompt", prompt, "--max-tokens", 100, "--compute", "f32", *sampling)
    plain, speculated = tare(*command), tare(*command, *options)
    assert speculated["token_ids"] == plain["token_ids"]
    counts = speculated["speculation"]
    assert speculated["acceptance_rate"] == pytest.approx(counts["accepted"] / counts["drafted"])
    if sampling:  # Greedy text soon repeats itself, and drafts are then all right or all wrong.
        assert 0 < counts["accepted"] < counts["drafted"]


SAMPLINGS = pytest.mark.parametrize("sampling", [(), ("--temperature", 0.8, "--top-p", 0.95, "--seed", 3)])


@SAMPLINGS
@pytest.mark.parametrize("kind", HEADS)
def test_a_draft_head_changes_no_token(kind, sampling, tare, tmp_path):
    head = draft_models.make(kind, tmp_path)
    assert_same_tokens(tare, head.folder, '!#"$%%#!"$', head.options, sampling)


@SAMPLINGS
@pytest.mark.parametrize("name", ["mistral", "nemotron_h", "qwen3_next", "gemma4_text", "glm_moe_dsa"])
def test_look_up_changes_no_token(name, sampling, tare, tmp_path):
    config = (tiny_models.MODELS | recent_models.MODELS)[name].config
    config = config | {"vocab_size": draft_models.VOCABULARY, "pad_token_id": 0}
    folder = draft_models.save_main(config, tmp_path / "model")
    assert_same_tokens(tare, folder, '!#"$%%#!"$!!%$#""%!$$##', ("--speculate", "ngram"), sampling)


@pytest.mark.parametrize("kind", HEADS)
def test_a_gpu_speculates_as_the_cpu_does(kind, tare, run, build, gpu, tmp_path):
    head = draft_models.make(kind, tmp_path)
    command = ("generate", head.folder, "--prompt", '!#"$%%#!"$', "--max-tokens", 40, "--compute", "f32", *head.options)
    found, wanted = json.loads(run(build / "tare", *command, "--json", variables=gpu).stdout), tare(*command)
    assert (found["device"], wanted["device"]) == ("cuda:0", "cpu")
    assert (found["token_ids"], found["speculation"]) == (wanted["token_ids"], wanted["speculation"])


def test_mtp_of_a_quantized_checkpoint(tare, tmp_path):
    head = draft_models.make("mtp", tmp_path)
    tare("quantize", head.folder, "-o", tmp_path / "out", "--algo", "W8A16", "--calib", "none")
    assert_same_tokens(tare, tmp_path / "out", '!#"$%%#!"$', head.options, ())


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("fc.weight", torch.zeros(64, 128), "fc.weight: its shape is [64, 128]"),
        ("midlayer.mlp.up_proj.weight", None, "up_proj.weight: this tensor is missing"),
        ("d2t", torch.tensor([0, 0, 0, 2]), "d2t: it leads outside"),
        ("d2t", None, "d2t: it is missing"),
    ],
)
def test_refuses_a_head_that_does_not_fit(name, value, words, run, build, tmp_path):
    head = draft_models.make("authors", tmp_path)
    head.change(name, value)
    assert words in run(build / "tare", "generate", head.folder, "--prompt", "!", *head.options, status=2).stderr
