"""Chats as data, in `eval` and in `generate`, against transformers' apply_chat_template and its models."""

import json
import subprocess
import sys
from datetime import datetime

import pytest
import torch
from chat_models import PLAIN, published, turn, with_template, write_lines
from conftest import run
from transformers import AutoModelForCausalLM, AutoTokenizer

ARGUMENTS = {"city": "Zürich <CH>", "days": 2}
PROPERTIES = {
    "city": {"type": "string", "description": "Where."},
    "days": {"type": "integer", "description": "How long."},
}
FUNCTION = {"name": "weather", "description": "Forecasts.", "parameters": {"type": "object", "properties": PROPERTIES}}
TOOLS = [{"type": "function", "function": FUNCTION}]
TALK = [
    turn("system", "Be brief."),
    turn("user", " Héllo & <you> "),
    turn("assistant", "Hi.\n"),
    turn("user", "Go on."),
]
TALK.append(turn("assistant", "Done."))


def calling(arguments, content):
    call = {"type": "function", "id": "a1b2c3d4e", "function": {"name": "weather", "arguments": arguments}}
    result = turn("tool", "Rain.", tool_call_id="a1b2c3d4e")
    return [turn("user", "Weather?"), turn("assistant", content, tool_calls=[call]), result, turn("assistant", "Wet.")]


def ids_of(folder, messages, **options):
    today = datetime(2025, 1, 1).strftime
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, strftime_now=today, **options)[
        "input_ids"
    ]


@pytest.fixture
def windows(build, tmp_path):
    def windows_of(folder, *records):
        data = write_lines(tmp_path / "data.jsonl", records)
        return json.loads(run(build / "tare_tokenize", folder, data, 100, 100_000).stdout)["windows"]

    return windows_of


# Each template comes with the arguments and the content that its makers give a call. Gemma 3's has no tools.
@pytest.mark.parametrize(
    ("name", "arguments", "content"),
    [
        ("smollm2", ARGUMENTS, ""),
        ("llama3", ARGUMENTS, ""),
        ("llama3_1", ARGUMENTS, ""),
        ("llama3_2", ARGUMENTS, ""),
        ("qwen3", ARGUMENTS, ""),
        ("gemma3", None, None),
        ("mistral_7b_v0_3", ARGUMENTS, ""),
        ("mistral_nemo", ARGUMENTS, ""),
        ("deepseekv3", json.dumps(ARGUMENTS, ensure_ascii=False), None),
        ("gptoss", ARGUMENTS, ""),
    ],
)
def test_published_templates_give_transformers_ids(name, arguments, content, windows, tmp_path):
    folder = with_template(tmp_path / "model", published(name))
    in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in TALK]
    records, expected = [{"messages": TALK}, {"messages": in_parts}], [ids_of(folder, TALK)] * 2
    if arguments:
        logged = calling(json.dumps(ARGUMENTS), None)  # This is how OpenAI's API has it.
        records += [{"messages": chat, "tools": TOOLS} for chat in (logged, calling(ARGUMENTS, ""))]
        expected += [ids_of(folder, calling(arguments, content), tools=TOOLS)] * 2
    assert windows(folder, *records) == expected


def test_parts_go_to_a_template_that_takes_only_those(windows, tmp_path):
    folder = with_template(tmp_path / "model", published("smolvlm"))
    in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in TALK]
    assert windows(folder, {"messages": TALK}) == [ids_of(folder, in_parts)]


def test_every_form_of_a_chat(windows, tmp_path):
    folder = with_template(tmp_path / "model", PLAIN)
    chat = [turn("system", "S"), turn("user", "Q\n\nI"), turn("assistant", "A")]
    picture = {"type": "image_url", "image_url": {"url": "x.png"}}
    forms = [
        chat,
        {"conversation": chat},
        {"messages": repr(chat)},
        {"messages": [turn("developer", "S"), turn("user", [picture, "Q\n", {"text": "I"}], name=None), chat[2]]},
        {"conversations": [{"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A"}], "system": "S"},
        {"instruction": "Q", "input": "I", "output": "A", "system": "S"},
        {"prompt": "Q\n\nI", "completion": "A", "system": "S", "messages": None},
        {"prompt": chat[:2], "completion": chat[2:]},
        {"prompt": "Q\n\nI", "chosen": chat},
        {"messages": chat[:2], "response": "A"},
        {"request": {"messages": chat[:2]}, "response": {"id": 1, "choices": [{"message": chat[2]}]}},
        {"request": json.dumps({"messages": chat[:2]}), "response": json.dumps({"choices": [{"message": chat[2]}]})},
        {"prompt": "Q\n\nI", "system": "S", "response": {"choices": [{"text": "A"}]}},
    ]
    assert windows(folder, *forms) == [ids_of(folder, chat)] * len(forms)
    assert windows(folder, chat) == [ids_of(folder, chat)]


def test_the_calls_of_other_apis(windows, tmp_path):
    folder = with_template(tmp_path / "model", published("qwen3"))
    asked, _, _, answer = chat = calling(ARGUMENTS, "")
    use = {"type": "tool_use", "id": "a1b2c3d4e", "name": "weather", "input": ARGUMENTS}
    result = {"type": "tool_result", "tool_use_id": "a1b2c3d4e", "content": [{"type": "text", "text": "Rain."}]}
    tool = {"name": "weather", "description": "Forecasts.", "input_schema": FUNCTION["parameters"]}
    anthropic = {"messages": [asked, turn("assistant", [use]), turn("user", [result])], "tools": [tool]}
    call = {"type": "function_call", "call_id": "a1b2c3d4e", "name": "weather", "arguments": json.dumps(ARGUMENTS)}
    output = {"type": "function_call_output", "call_id": "a1b2c3d4e", "output": "Rain."}
    responses = {"input": [asked, call, output], "tools": [{"type": "function", **FUNCTION}]}
    records = [{"request": anthropic, "response": answer}, {"request": responses, "response": {"output": [answer]}}]
    assert windows(folder, *records) == [ids_of(folder, chat, tools=TOOLS)] * 2


def test_a_base_model_takes_pairs_as_text(windows, tmp_path):
    folder = with_template(tmp_path / "model", None)
    pairs = [{"prompt": "Q", "completion": " A"}, {"instruction": "Q", "input": "", "output": "A"}]
    assert windows(folder, *pairs) == windows(folder, "Q A", "Q\nA")


@pytest.mark.parametrize(
    ("template", "record", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", TALK, "unsafe"),
        ("{{ messages.clear() }}", TALK, "unsafe"),
        ("{% include 'config.json' %}", TALK, "no loader"),
        ("{{ 'a' * 10 ** 10 }}", TALK, "more memory than the limit"),
        ("{% for _ in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", TALK, "more than 16777216 characters"),
        ("{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}", TALK, "more time than"),
        ("{% if %}", TALK, "chat_template.jinja: the chat template failed"),
        ("{{ raise_exception('no such role') }}", TALK, "line 1: the model's chat template rejects 1 of 1 chat, and"),
        (None, TALK, "no chat template"),
        (PLAIN, [{"content": "?"}], "line 1: it is not a chat: message 1 has no `role`"),
        (PLAIN, [{"role": "user", "body": "?"}], "message 1 has no `content`"),
    ],
)
def test_what_is_refused(template, record, message, build, tmp_path):
    folder = with_template(tmp_path / "model", template)
    data = write_lines(tmp_path / "data.jsonl", [{"messages": record}])
    assert message in run(build / "tare_tokenize", folder, data, 1, 100, status=2).stderr


def test_the_helper_imports_nothing_from_the_working_folder(build, tmp_path, monkeypatch):
    folder = with_template(tmp_path / "model", PLAIN)
    data = write_lines(tmp_path / "data.jsonl", [{"messages": TALK}])
    for name in ("json", "jinja2"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    for python in ("", sys.executable):
        run(build / "tare_tokenize", folder, data, 1, 100, variables={"TARE_PYTHON": python})
    failed = run(build / "tare_tokenize", folder, data, 1, 100, variables={"TARE_PYTHON": "./none"}, status=3)
    assert "set TARE_PYTHON" in failed.stderr


@pytest.fixture
def model(source, tmp_path):
    return with_template(tmp_path / "model", PLAIN, source("llama"))


def test_a_few_rejected_chats_are_left_out_and_counted(tare, model, tmp_path):
    (model / "chat_template.jinja").write_text("{{ raise_exception('odd') if messages | length == 1 }}" + PLAIN)
    data = write_lines(tmp_path / "data.jsonl", [{"messages": chat} for chat in (TALK, TALK[:1], [], TALK)])
    for more in (["--dry-run"], []):
        report = tare(
            "quantize", model, "-o", tmp_path / "out", "--algo", "FP8", "--method", "max", "--calib", data, *more
        )
        assert any('such as line 2 of data.jsonl with "odd"' in warning for warning in report["warnings"])
    assert report["calibration"]["skipped_records"] == 2
    assert report["calibration"]["tokens"] == 2 * len(ids_of(model, TALK))


def test_messages_that_a_template_passes_over_are_counted(tare, model, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", [{"messages": calling(ARGUMENTS, None)}, {"messages": TALK}])
    warnings = tare("eval", model, "--task", "perplexity", "--data", data, "--samples", 2)["warnings"]
    assert [warning.split(": ")[1][:19] for warning in warnings] == ["left out 1 message "]


def test_eval_scores_the_assistants_tokens_by_position(tare, model, tmp_path):
    chat = [turn("user", "ab" * 30), turn("assistant", "é c"), turn("user", "de" * 20), turn("assistant", "fgh" * 5)]
    data = write_lines(tmp_path / "data.jsonl", [{"messages": chat}, {"messages": chat[:1]}])
    other = with_template(tmp_path / "other", PLAIN, model)
    changed = AutoModelForCausalLM.from_pretrained(model)
    changed.model.norm.weight.data *= 1.5
    changed.save_pretrained(other)
    report = tare(
        "eval", other, "--task", "kl", "--against", model, "--data", data, "--length", 200, "--compute", "f32"
    )

    ids = torch.tensor(ids_of(model, chat))
    ends = [len(ids_of(model, chat[:count])) for count in (2, 4)]
    scored = torch.tensor([*range(ends[0] - 5, ends[0]), *range(ends[1] - 16, ends[1])])  # Each ends with its ";".
    with torch.no_grad():
        models = (AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32) for folder in (model, other))
        p, q = (one(ids[None]).logits[0, scored - 1].log_softmax(-1) for one in models)
    kl = (p.exp() * (p - q)).sum(-1)
    assert (report["scored_tokens"], report["skipped_records"]) == (21, 1)
    assert report["score"] == pytest.approx(kl.mean().item(), rel=1e-3)
    assert report["perplexity"] == pytest.approx((-q[range(21), ids[scored]]).mean().exp().item(), rel=1e-3)
    rows = [(row["first"], row["last"], row["tokens"], row["kl"]) for row in report["kl_by_position"]]
    near = [pytest.approx(part.mean().item(), rel=1e-3) for part in (kl[:5], kl[5:])]
    assert rows == [(0, 127, 5, near[0]), (128, 255, 16, near[1])]


def test_generate_holds_a_chat(tare, build, model):
    options = ["--chat", "--system", "S", "--max-tokens", "5", "--compute", "f32"]

    def piped(text, *more):
        command = [build / "tare", "generate", model, *options, *more]
        return subprocess.run(command, input=text, capture_output=True, check=True).stdout.decode()

    report = json.loads(piped(b"\xef\xbb\xbfOne?\r\n\nTwo?", "--json"))
    *before, last = report["messages"]
    assert [message["content"] for message in before[:2] + before[3:]] == ["S", "One?", "Two?"]
    prompt = torch.tensor([ids_of(model, before, add_generation_prompt=True)])
    expected = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).generate(prompt, max_new_tokens=5)
    assert report["token_ids"] == expected[0, prompt.shape[1] :].tolist()
    assert piped(b"One?\nTwo?\n") == f"{before[2]['content']}\n{last['content']}\n"
    assert json.loads(piped(b"A\nB\n", "--prompt", "-", "--json"))["messages"][1] == turn("user", "A\nB")
    assert tare("generate", model, *options, "--prompt", "One?")["text"] == before[2]["content"]
    assert "said nothing" in run(build / "tare", "generate", model, "--chat", status=2).stderr


def test_questions_go_through_the_template(tare, model, tmp_path):
    (model / "chat_template.jinja").write_text(published("gptoss"))
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2048}))
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "anatomy_test.csv").write_text("Which?,a,b,c,d,A\n")
    write_lines(tmp_path / "data" / "test.jsonl", [{"question": "How many?", "answer": "#### 3"}])
    for task in ("mmlu", "gsm8k"):
        prompts = []
        for chat in ([], ["--chat", "--system", "S"]):
            answers = tmp_path / f"{task}{len(chat)}.jsonl"
            tare("eval", model, "--task", task, "--data", tmp_path / "data", "--shots", 0, "--answers", answers, *chat)
            prompts.append(json.loads(answers.read_text()))
        chat = [
            turn("system", "S"),
            turn("user", prompts[0]["prompt"].removesuffix("\nAnswer:")),
            turn("assistant", "Answer:"),
        ]
        assert prompts[1]["input_ids"] == ids_of(model, chat, continue_final_message=True)
