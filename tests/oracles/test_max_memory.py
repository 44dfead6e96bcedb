"""A command either stays under --max-memory, by its peak resident size, or refuses before it starts."""

import re

import onnx_graphs as graphs
import pytest
from capped import run_capped
from plain_llama import write_llama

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


@pytest.mark.parametrize("name", COMMANDS)
def test_the_least_cap_that_is_accepted_holds(build, inputs, tmp_path, name):
    command = [word.format(**inputs, out=tmp_path / "out") for word in COMMANDS[name].split()]
    cap = 1
    while (outcome := run_capped(build / "tare", *command, "--max-memory", f"{cap}M", seconds=60)).status != 0:
        asked = re.search(r"allow (\d+)M", outcome.errors)
        assert outcome.status == 2, outcome.errors
        assert int(asked[1]) > cap
        assert not (tmp_path / "out").exists()
        cap = int(asked[1])
    assert outcome.peak <= cap * MB < 235 * MB
