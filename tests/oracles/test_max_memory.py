"""A command either stays under --max-memory, by its peak resident size, or refuses before it starts."""

import itertools
import json
import re
import subprocess

import numpy as np
import onnx_graphs as graphs
import pytest
from capped import run_capped
from plain_llama import write_llama
from plain_mixture import write_mixture

MB = 10**6

COMMANDS = {
    "inspect": "inspect {fp8}",
    "verify": "verify {fp8} --against {source}",
    "convert": "convert {fp8} -o {out} --layout plain",
    "perplexity": "eval {fp8} --task perplexity --data {text} --samples 1 --length 8",
    "kl": "eval {fp8} --task kl --against {source} --data {text} --samples 1 --length 8",
    "generate": "generate {source} --prompt ab --max-tokens 2",
    "build": "build --config {graph}/config.json --input {graph}/model.onnx --output_dir {out}",
}


@pytest.fixture(scope="module")
def inputs(tare, tmp_path_factory):
    """The model has 235 MB, and the graph's samples 268 MB: more than the commands ask for."""
    folder = tmp_path_factory.mktemp("inputs")
    source = write_llama(folder / "source", width=1024, layers=16)
    tare("quantize", source, "-o", folder / "fp8", "--algo", "FP8", "--method", "max", "--calib", "none")
    (folder / "text.txt").write_text("ab ba " * 100)
    ports = [[graphs.port(name, [4096, 64])] for name in "xy"]
    model = graphs.model_of([graphs.node("MatMul", "x a", "y")], *ports, {"a": graphs.normal(64, 64)})
    graphs.write_job(folder, model, [{"x": graphs.normal(1, 64).repeat(4096, 0)}] * 256)
    return {"source": source, "fp8": folder / "fp8", "text": folder / "text.txt", "graph": folder}


def hold_least_cap(build, command, out, **names):
    """Runs the command under the least cap that it accepts, which must hold, and returns that cap in bytes."""
    words = [word.format(**names, out=out) for word in command.split()]
    cap = 1
    while (outcome := run_capped(build / "tare", *words, "--max-memory", f"{cap}M", seconds=120)).status != 0:
        asked = re.search(r"allow (\d+)M", outcome.errors)
        assert outcome.status == 2, outcome.errors
        assert int(asked[1]) > cap
        assert not out.exists()
        cap = int(asked[1])
    assert outcome.peak <= cap * MB
    return cap * MB


@pytest.mark.parametrize("name", COMMANDS)
def test_the_least_cap_that_is_accepted_holds(build, inputs, tmp_path, name):
    assert hold_least_cap(build, COMMANDS[name], tmp_path / "out", **inputs) < 235 * MB


# The start of a file, and the part that is then repeated.
DATA = {
    "text": ("", "ab ba\n"),
    "one line": ("", "ab ba "),
    "JSON lines": ("", '{"text": "ab ba ab"}\n'),
    "array": ("[", '{"input_ids": [0, 1, 2, 1]}, '),
    "long texts": ("", json.dumps({"text": "ab ba " * 2_700_000}) + "\n"),
    "long lists": ("", '{"input_ids": [' + "1," * 2_000_000 + "1]}\n"),
}


@pytest.mark.parametrize("shape", DATA)
def test_a_data_file_larger_than_the_cap(build, tmp_path, shape):
    start, part = DATA[shape]
    names = {"model": write_llama(tmp_path / "model"), "data": tmp_path / "data"}
    names["data"].write_text(start + part * (200 * MB // len(part)) + "]" * start.count("["))
    for command in (
        "eval {model} --task perplexity --data {data} --samples 2 --length 8",
        "quantize {model} -o {out} --algo FP8 --method max --calib {data} --calib-samples 2 --calib-length 8",
    ):
        assert hold_least_cap(build, command, tmp_path / "out", **names) < 150 * MB
    names["data"].unlink()


def test_a_pipe_serves_a_job_that_uses_its_text_twice(build, tmp_path):
    command = [build / "tare", "quantize", write_llama(tmp_path / "model"), "-o", tmp_path / "out", "--json"]
    command += ["--algo", "MIXED_PRECISION", "--formats", "FP8,NVFP4", "--bits", "8", "--method", "max"]
    command += ["--calib", "/dev/stdin", "--calib-samples", "4"]
    done = subprocess.run(command, input='{"text": "ab ba ab"}\n' * 100_000, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["calibration"]["tokens"] == 4 * 8


def test_a_tokenizer_of_llama_3s_size(build, tmp_path):
    source = write_mixture(tmp_path / "source", experts=2, vocabulary=131_070)
    words = ["".join(word) for size in range(1, 17) for word in itertools.product("ab", repeat=size)]
    merges = [[word[:cut], word[cut:]] for word in words for cut in range(1, min(len(word), 3))]
    model = {"type": "BPE", "vocab": {word: i for i, word in enumerate(words)}, "merges": merges}
    (source / "tokenizer.json").write_text(json.dumps({"model": model}, indent=2))
    command = "quantize {source} -o {out} --algo FP8 --method max --calib-samples 1 --calib-length 8"
    hold_least_cap(build, command, tmp_path / "out", source=source)


def test_40_000_tensors(build, tmp_path):
    names = {"source": write_mixture(tmp_path / "source", layers=26, experts=512), "fp8": tmp_path / "fp8"}
    hold_least_cap(build, "quantize {source} -o {out} --algo FP8 --calib none", names["fp8"], **names)
    for command in (
        "quantize {source} --algo NVFP4 --dry-run",
        "inspect {fp8}",
        "convert {fp8} -o {out} --layout plain",
    ):
        hold_least_cap(build, command, tmp_path / "out", **names)


def test_distillation_spills_and_gives_the_same_bytes(build, tare, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE", str(tmp_path / "cache"))
    source = write_llama(tmp_path / "source", width=256, layers=24)
    command = "quantize {source} -o {out} --algo W4A16 --method distill --distill-tokens 2100 --calib builtin"
    command += " --calib-samples 1"
    hold_least_cap(build, command, tmp_path / "capped", source=source)
    assert tare(*command.format(source=source, out=tmp_path / "free").split())["distillation"]["kept"]
    assert (tmp_path / "capped/model.safetensors").read_bytes() == (tmp_path / "free/model.safetensors").read_bytes()


def test_compare(build, tmp_path):
    source = write_llama(tmp_path / "source", width=256)
    hold_least_cap(build, "compare {source} --algo W4A16,NVFP4_AWQ", tmp_path / "out", source=source)


def test_a_job_is_measured_within_its_dry_runs_figure(build, tare, tmp_path):
    source = write_llama(tmp_path / "source", width=512, layers=2)
    words = ["quantize", source, "-o", tmp_path / "out", "--algo", "FP8", "--method", "max", "--calib-samples", "8"]
    cap = tare(*words, "--dry-run")["peak_memory"]
    outcome = run_capped(build / "tare", *words, "--max-memory", str(cap), seconds=120)
    assert outcome.status == 0, outcome.errors
    assert outcome.peak <= cap
    assert json.loads((tmp_path / "out" / "tare_report.json").read_text())["kl"] > 0


def test_128_experts(build, tare, tmp_path):
    """Each expert gets another number of tokens, and so has code of its own generated."""
    names = {"source": write_mixture(tmp_path / "source", width=64, layers=2), "data": tmp_path / "ids.jsonl"}
    random = np.random.default_rng(0)
    rows = [random.integers(64, size=length).tolist() for length in random.integers(100, 500, size=64)]
    names["data"].write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    command = "quantize {source} -o {out} --algo NVFP4 --calib {data} --calib-samples 64"
    figure = tare(*command.format(**names, out=tmp_path / "out").split(), "--dry-run")["peak_memory"]
    assert hold_least_cap(build, command, tmp_path / "out", **names) <= figure
