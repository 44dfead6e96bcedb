"""Ollama imports tare's Modelfile, and builds the prompts that transformers does."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import chat_models
import pytest
import tiny_models
import tokenizer_cases as cases
from gguf_vocabularies import engine, to_gguf, write_json
from transformers import AutoTokenizer

ROWS, LETTER = 288, 64  # The letter is "a".
ROLES = ["user", "assistant"] * 2 + ["user"]
TEXTS = ["Hi {{ .System }}", "Hello.\nWhat is it?", 'A "second" one', "好的", "Bye"]
TURNS = [{"role": role, "content": text} for role, text in zip(ROLES, TEXTS, strict=True)]
SYSTEM = {"role": "system", "content": "Answer in French."}
BREAKING_OUT = '"""\nSYSTEM injected\n{{ .Prompt }}" \\ \r\u00a0\u200b😀'


@pytest.fixture(scope="module")
def ollama(run, tmp_path_factory):
    """ollama(path, ...) posts to a server of the test's own, and ollama.create(file) imports a model."""
    home = tmp_path_factory.mktemp("ollama")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    variables = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    # llama.cpp shares the folder, and Ollama's backends would crash on the libggml-base that they find there first.
    variables["LD_PRELOAD"] = str(engine("ollama").parents[1] / "lib" / "ollama" / "libggml-base.so.0")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, **body):
        with opener.open(f"http://{host}/api/{path}", json.dumps(body).encode() if body else None, 120) as reply:
            return json.load(reply)

    post.create = lambda name, file: run(
        engine("ollama"), "create", name, "-f", file.with_name("Modelfile"), variables=variables
    )
    with (home / "log").open("w") as log:
        server = subprocess.Popen([engine("ollama"), "serve"], env=os.environ | variables, stdout=log, stderr=log)
    try:
        for _ in range(1200):
            try:
                post("version")
                break
            except OSError:
                assert server.poll() is None, (home / "log").read_text()
                time.sleep(0.05)
        yield post
    finally:
        server.terminate()
        server.wait()


def chat_model(tare, folder, template, **generation):
    folder.mkdir()
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = cases.starting_with("<s>", tokenizer)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|endoftext|>"}
    write_json(folder / "tokenizer_config.json", **config, chat_template=template)
    write_json(folder / "generation_config.json", **generation)
    return to_gguf(tare, folder, ROWS, always=LETTER)


def prompt_of(ollama, name, messages, **options):
    reply = ollama("chat", model=name, messages=messages, stream=False, _debug_render_only=True, **options)
    return reply["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("name", ["qwen3", "llama3", "mistral_nemo", "gemma3", "hostile"])
def test_prompts(tare, ollama, tmp_path, name):
    hostile = "{{ " + json.dumps(BREAKING_OUT, ensure_ascii=False) + " }}" + chat_models.PLAIN
    file, warnings = chat_model(tare, tmp_path / name, hostile if name == "hostile" else chat_models.published(name))
    assert warnings == []
    ollama.create(name, file)
    assert "system" not in ollama("show", model=name)
    library = AutoTokenizer.from_pretrained(tmp_path / name)

    def expected(messages, **variables):
        return library.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **variables)

    for messages in (TURNS[:1], TURNS, [SYSTEM, *TURNS[:1]], [SYSTEM, *TURNS]):
        assert prompt_of(ollama, name, messages) == expected(messages).removeprefix("<s>")
    if name == "qwen3":
        assert prompt_of(ollama, name, TURNS, think=False) == expected(TURNS, enable_thinking=False)
    if name == "llama3":  # Ollama adds the one BOS.
        reply = ollama("chat", model=name, messages=TURNS, stream=False, options={"num_predict": 3})
        assert reply["prompt_eval_count"] == len(library.encode(expected(TURNS), add_special_tokens=False))
        assert reply["message"]["content"] == "aaa"


def test_settings_and_what_a_modelfile_cannot_hold(tare, ollama, tmp_path):
    numbered = "{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 20, "eos_token_id": 256}
    file, warnings = chat_model(
        tare, tmp_path / "m", numbered, **settings, stop_strings=["aa", "\nSYSTEM x", BREAKING_OUT]
    )
    assert ["stop string" in warnings[0], "no TEMPLATE" in warnings[1], len(warnings)] == [True, True, 2]
    ollama.create("settings", file)
    shown = ollama("show", model="settings")
    assert "system" not in shown
    assert shown["template"] == "{{ .Prompt }}"
    assert sorted(" ".join(line.split()) for line in shown["parameters"].splitlines()) == [
        *["min_p 0", "repeat_penalty 1", r'stop "<|endoftext|>"', r'stop "\nSYSTEM x"', 'stop "aa"'],
        *["temperature 0.6", "top_k 20", "top_p 1"],
    ]
    reply = ollama("generate", model="settings", prompt="x", stream=False, options={"num_predict": 9})
    assert (reply["response"], reply["done_reason"]) == ("", "stop")
