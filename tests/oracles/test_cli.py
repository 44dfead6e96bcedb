"""The program's exit codes and streams."""

import json
import os
import random
import resource
import struct
import subprocess
from pathlib import Path

import pytest

WIDTH = 32


@pytest.fixture
def folder(tmp_path):
    """Holds a one-layer Llama in `model`, and ids.jsonl."""
    linears = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    shapes = {f"layers.0.{name}_proj": [WIDTH, WIDTH] for name in linears} | {"embed_tokens": [WIDTH, WIDTH]}
    shapes |= {name: [WIDTH] for name in ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]}
    header, data, generator = {}, b"", random.Random(0)
    for name, shape in shapes.items():
        values = b"".join(struct.pack("<f", generator.gauss(0, 0.2)) for _ in range(WIDTH ** len(shape)))
        offsets = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": True}
    config |= dict.fromkeys(["vocab_size", "hidden_size", "intermediate_size"], WIDTH)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "ids.jsonl").write_text(json.dumps({"input_ids": list(range(WIDTH))}) + "\n")
    return tmp_path


@pytest.fixture
def cli(build, folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def call(line, status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": "", **options}
        done = subprocess.run([build / "tare", *line.split()], cwd=folder, text=True, timeout=60, **options)
        assert done.returncode == status, done.stderr
        return done

    return call


QUANTIZE = "quantize model -o out --algo NVFP4 --calib ids.jsonl --calib-samples 1"


def test_help_and_version_go_to_standard_output(cli):
    for line, word in [("--help", "quantize"), ("eval --help", "--against"), ("--version", "tare ")]:
        done = cli(line)
        assert word in done.stdout
        assert done.stderr == ""


def test_json_is_one_object_with_the_promised_keys(cli):
    done = cli(f"{QUANTIZE} --json --quiet")
    report = json.loads(done.stdout)
    assert done.stderr == ""
    assert report["quantization"]["quant_algo"] == "NVFP4"
    assert (report["calibration"]["samples"], report["calibration"]["tokens"], report["warnings"]) == (1, WIDTH, [])
    report = json.loads(cli("eval out --task kl --against model --data ids.jsonl --json").stdout)
    assert {"task", "score", "stderr", "samples", "top1_agreement", "perplexity", "source_perplexity"} <= set(report)


def test_quiet_keeps_the_summary_and_the_warnings_apart(cli):
    done = cli("quantize model -o out --algo fp8 --calib none --quiet")
    assert all(word in done.stdout for word in ["size", "bits/weight", "worst layers", "calibration", "vLLM"])
    assert "warning" not in done.stdout
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["warning"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "no command"),
        ("quantise", "quantise"),
        ("quantize model --algo FP8", "--output"),
        ("quantize model -o out", "--algo"),
        ("quantize model -o out --algo FP5", "NVFP4, FP8"),
        ("quantize ./absent -o out --algo FP8", "absent"),
        (f"{QUANTIZE} --threads 0", "--threads"),
        (f"{QUANTIZE} --calib-length 1k", "--calib-length"),
        (f"{QUANTIZE} --max-memory 1M", "--max-memory"),
        (f"{QUANTIZE} --exclude nothing", "matches no module"),
        ("eval model --task kl", "--against"),
        ("eval model --task perplexity", "tokenizer.json"),
    ],
)
def test_bad_input_exits_with_2(cli, folder, line, words):
    done = cli(line, status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("error: ")
    assert words in done.stderr
    assert "\n  fix: " in done.stderr
    assert not (folder / "out").exists()

    again = cli(f"{line} --json", status=2)
    error = json.loads(again.stdout)["error"]
    assert list(error) == ["file", "place", "cause", "remedy"]
    parts = [error[key] for key in ("file", "place", "cause") if error[key]]
    assert again.stderr == f"error: {': '.join(parts)}\n  fix: {error['remedy']}\n"


def test_an_error_is_json_whatever_bytes_a_path_holds(build, folder):
    words = [build / "tare", "verify", b'./a"\\\n\x1b\xff\xc3\xa9', "--json"]
    done = subprocess.run(words, cwd=folder, capture_output=True, timeout=60)
    assert done.returncode == 2
    assert json.loads(done.stdout.decode())["error"]["file"] == './a"\\\n\x1b\ufffd\xe9'


@pytest.mark.parametrize(
    "ranks",
    [["--algo FP5"] * 3, ["--no-such-flag"] * 3, ["--algo FP8", "--algo FP5", "--algo FP5"]],
    ids=["all fail", "none parses", "the first waits"],
)
def test_ranks_print_one_error_object(ranks, build, folder):
    words = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    for options in ranks:
        words += ["-n", "1", build / "tare", *f"quantize model -o out --calib ids.jsonl --json {options}".split(), ":"]
    allowed = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(words[:-1], cwd=folder, env=allowed, input="", capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert ranks[-1].split()[-1] in json.loads(done.stdout)["error"]["cause"]


def test_a_limit_on_file_size_exits_with_3_and_spares_the_old_output(cli, folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = cli(f"{QUANTIZE} --json", status=3, preexec_fn=limit)
    assert "the disk is full" in done.stderr
    assert "the disk is full" in json.loads(done.stdout)["error"]["remedy"]
    assert not (folder / "out").exists()
    cli(QUANTIZE)
    before = {path: path.read_bytes() for path in (folder / "out").iterdir()}
    cli(QUANTIZE, status=2)
    cli(f"{QUANTIZE} --overwrite", status=3, preexec_fn=limit)
    assert {path: path.read_bytes() for path in (folder / "out").iterdir()} == before


def test_a_full_standard_output_exits_with_3(cli):
    with Path("/dev/full").open("w") as full:
        assert "standard output" in cli("--version", status=3, stdout=full).stderr
