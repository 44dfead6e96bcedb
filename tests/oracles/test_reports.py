"""The pages, the model card and the command in them, as an HTML parser, a Markdown parser and bash read them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from markdown_it import MarkdownIt
from test_cli import folder  # noqa: F401

ODD = "<img src=x onerror='f()'>\"&amp; `a` ``b`` [c](d) $(touch e) {} é"
TAGS = {"html", "meta", "title", "style", "h1", "h2", "section", "div", "p", "b", "small", "span", "pre", "footer"}
TAGS |= {"table", "tr", "th", "td", "dl", "dt", "dd", "ul", "li"}
ATTRIBUTES = {"lang", "name", "content", "charset", "http-equiv", "class", "style", "title", "colspan", "id"}
TAGS |= {"svg", "line", "circle", "text"}
ATTRIBUTES |= {"viewbox", "width", "role", "aria-label", "font-size", "text-anchor", "fill", "stroke", "stroke-width"}
ATTRIBUTES |= {"stroke-dasharray", "x", "y", "dy", "x1", "y1", "x2", "y2", "cx", "cy", "r"}


class Page(HTMLParser):
    """Refuses whatever could load or run something."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.titles = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        assert tag in TAGS
        assert set(dict(attrs)) <= ATTRIBUTES
        self.titles += [value for name, value in attrs if name == "title"]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def bash(build, tmp_path):
    """Runs a line of tare in tmp_path, and gives its report."""

    def call(line):
        env = os.environ | {"PATH": f"{build}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(["bash", "-c", f"{line} --json"], cwd=tmp_path, env=env, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call


def take_files(out):
    files = {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    shutil.rmtree(out)
    return files


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "options",
    [
        "--algo W4A16 --layout gptq --target vllm --method mse --group-size=-1 --scope mlp --calib none",
        "--algo MIXED_PRECISION --formats NVFP4,FP8 --bits 12.25 --calib ids.jsonl --calib-samples 1 --calib-length 8",
        "--recipe recipe.yaml --kv-cache FP8 --exclude '[qk]_proj' --exclude 're:.*\\.o_proj$' --calib none",
        "--algo FP8 --calib none --shard-size 5kB --overwrite --threads 3 --max-memory 1G --compute f32 --seed 7",
    ],
)
def test_the_command_keeps_every_option(options, bash, tmp_path):
    (tmp_path / "recipe.yaml").write_text("recipe_version: 1\nquant_algo: FP8\n")
    given = f"tare quantize model --output out {options}"
    assert bash(given)["command"] == given


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", [ODD, "-line\n```\n# it's \\ \udcff"], ids=["markup", "controls"])
def test_quantize_repeats_and_names_stay_text(name, bash, tmp_path):
    (tmp_path / "model").rename(tmp_path / name)
    (tmp_path / "ids.jsonl").rename(tmp_path / f"{name}.jsonl")
    word, out = shlex.quote(name), tmp_path / f"{name}.out"
    report = bash(f"tare quantize ./{word} --output={word}.out --algo NVFP4 --calib={word}.jsonl --calib-samples 1")
    page = Page(out / "tare_report.html")
    assert report["command"] in page.texts
    assert sorted(page.titles) == sorted(f"{key}: {error:.2%}" for key, error in report["weight_errors"].items())

    blocks = MarkdownIt().parse((out / "QUANTIZATION.md").read_text())
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline"}
    serving, command = (block.content for block in blocks if block.type == "fence")
    assert [line[2:].lower().replace("tensorrt-", "trt") for line in serving.splitlines()[::2]] == report["engines"]
    assert command == report["command"] + "\n"
    if name == ODD:
        assert f"./{ODD}" in page.texts
        assert f"./{ODD}" in [span.content for span in spans]

    files = take_files(out)
    bash(report["command"])
    assert take_files(out) == files


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", [ODD, "-line\n```\n# it's \\ \udcff"], ids=["markup", "controls"])
def test_compare_recommends_a_command_that_runs_and_names_stay_text(name, bash, tmp_path):
    (tmp_path / "model").rename(tmp_path / name)
    report = bash(f"tare compare ./{shlex.quote(name)} --calib ids.jsonl --html page.html --threads 1")
    page = Page(tmp_path / "page.html")
    assert report["recommended_command"] in page.texts
    assert bash(report["command"]) == report
    (row,) = (row for row in report["candidates"] if row["algo"] == report["recommended"])
    job = bash(report["recommended_command"])
    assert all(job[key] == row[key] for key in ("total_size", "layout", "engines"))


@pytest.mark.usefixtures("folder")
def test_a_hub_name_is_pinned_to_its_commit(bash, tmp_path):
    commit, repository = "ab" * 20, tmp_path / "hub" / "models--some--model"
    shutil.copytree(tmp_path / "model", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    command = bash("HF_HUB_CACHE=hub tare quantize some/model -o out --algo FP8 --calib none --overwrite")["command"]
    assert f"some/model --revision {commit} " in command
    assert bash(f"HF_HUB_CACHE=hub {command}")["command"] == command


def test_build_repeats_and_names_stay_text(bash, tmp_path):
    model = graphs.mlp()
    for index, node in enumerate(model.graph.node):
        node.name = f"/layers.{index}/{ODD}"
    rules = [{"op_type": "Tanh", "data_type": "FP32"}]
    words = graphs.write_job(tmp_path, model, graphs.samples_for(model), {"layer_configs": rules})
    options = "--method max --compiler.check 2 --quant.precision_analysis"
    report = bash(f"tare {shlex.join(map(str, words))} {options}")
    page = Page(tmp_path / "out" / "model.quant.report.html")
    assert {report["command"], f"/layers.1/{ODD}", "passed"} <= set(page.texts)

    name = f"/layers.0/{ODD}"
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    codes, scales, _ = graphs.Quantized(report["output"]).stored(name, 1)
    error = np.linalg.norm(codes * scales - weights) / np.linalg.norm(weights)
    assert report["weight_errors"][name] == pytest.approx(error, rel=1e-4)
    assert f"{name}: {error:.2%}" in page.titles
    stored = [onnx.numpy_helper.to_array(own) for own in onnx.load(report["output"]).graph.initializer]
    assert report["size_by_format"]["S8"] == sum(own.nbytes for own in stored if own.dtype == np.int8)

    files = take_files(tmp_path / "out")
    bash(report["command"])
    assert take_files(tmp_path / "out") == files


def test_the_examples_in_help_are_accepted(run, build, tmp_path):
    commands = re.findall(r"^  ([a-z]+)  ", run(build / "tare", "--help").stdout, re.MULTILINE)
    assert len(commands) >= 7
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    for command in ["", *commands]:
        examples = re.findall(r"^  tare (.*)", run(build / "tare", *command.split(), "--help").stdout, re.MULTILINE)
        assert examples
        for example in examples:
            assert example.startswith(command)
            words = [build / "tare", *shlex.split(example)]
            done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
            # It gets as far as its files, which are not here.
            assert not re.search(r"^error: --|--help", done.stderr), example
