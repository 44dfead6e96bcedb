"""Each limit of docs/limits.md, and the costliest inputs within them, under caps on memory and time."""

import gzip
import io
import json
import os
import re
import struct
import tarfile
import zlib

import numpy as np
import onnx_graphs as graphs
import pytest
from capped import run_capped
from onnx import TensorProto
from plain_llama import TOKENIZER, config_of, write_llama

KIB, MIB, GIB = 2**10, 2**20, 2**30
BAD_INPUT = 2

INSPECT = "inspect model"
PLAN = "quantize model -o out --algo FP8 --calib none --dry-run"
CALIBRATE = "quantize model -o out --algo FP8"
RECIPE = "quantize model -o out --recipe recipe.yaml --calib none --dry-run"
GENERATE = "generate model --prompt ab --max-tokens 1"
PERPLEXITY = "eval model --task perplexity --length 8 --data data.jsonl"
MMLU = "eval model --task mmlu --shots 0 --data ."
GSM8K = "eval model --task gsm8k --shots 0 --data test.jsonl"
GATE = f"{MMLU} --references table.yaml"
BUILD = "build --config build.json --input model.onnx --output_dir out"

CONFIG, INDEX = "model/config.json", "model/model.safetensors.index.json"
WEIGHTS, TOKENS = "model/model.safetensors", "model/tokenizer.json"
QUESTION = "a,a,b,a,b,A\n"


@pytest.fixture
def refusal(build, tmp_path, monkeypatch):
    """refusal(command, files) is the error, in a folder with a model and these files. A number is a size."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_llama(tmp_path / "model")

    def refusal(command, files, most_memory=256 * MIB):
        for name, contents in files.items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            if contents is None:
                path.unlink(missing_ok=True)
            elif isinstance(contents, int):
                path.write_bytes(b"")
                os.truncate(path, contents)
            else:
                contents = json.dumps(contents) if isinstance(contents, dict) else contents
                path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        outcome = run_capped(build / "tare", *command.split())
        assert outcome.status == BAD_INPUT, outcome.errors
        assert outcome.peak < most_memory
        return outcome.errors

    return refusal


def job(kind="Numpy", dataset="samples", model=None, **config):
    """The files of `tare build`, but for the samples."""
    nodes, shape = [graphs.node("Relu", "x", "y")], [1, 3, 2, 2]
    model = model or graphs.model_of(nodes, [graphs.port("x", shape)], [graphs.port("y", shape)], {})
    config |= {"quant": {"input_configs": [graphs.entry("x", dataset, kind)]}}
    return {"model.onnx": model.SerializeToString(), "build.json": config}


@pytest.mark.parametrize(
    ("command", "name", "limit", "others"),
    [
        ("inspect lone.json", "lone.json", 256 * MIB, {}),
        (INSPECT, CONFIG, 64 * MIB, {}),
        (INSPECT, "model/hf_quant_config.json", 64 * MIB, {}),
        (INSPECT, INDEX, 256 * MIB, {}),
        (GENERATE, TOKENS, 128 * MIB, {}),
        (GENERATE, "model/tokenizer.model", 32 * MIB, {TOKENS: None}),
        (RECIPE, "recipe.yaml", 16 * MIB, {}),
        (MMLU, "a_test.csv", 32 * MIB, {}),
        (GSM8K, "test.jsonl", 64 * MIB, {}),
        (GATE, "table.yaml", 16 * MIB, {"a_test.csv": QUESTION}),
        (BUILD, "build.json", 16 * MIB, job()),
        (BUILD, "model.onnx", 2 * GIB - 1, job()),
        (BUILD, "samples/a.npy", 4 * GIB, job()),
        (BUILD, "a.npy", 4 * GIB, job(model=graphs.mlp(), const_processors=[{"name": "a", "data_path": "a.npy"}])),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_the_size_of_a_file(refusal, command, name, limit, others):
    error = refusal(command, others | {name: limit + 1})
    number, unit = re.search(rf"{name}: it is larger than ([\d.]+) ([MG])B, the limit", error).groups()
    assert float(number) * {"M": 1e6, "G": 1e9}[unit] == pytest.approx(limit, rel=0.03)


def header(text):
    return struct.pack("<Q", len(text)) + text.encode()


def tensor(shape, name="a"):
    return header(json.dumps({name: {"dtype": "U8", "shape": shape, "data_offsets": [0, 0]}}))


def config(**changes):
    return {CONFIG: config_of() | changes}


def tokenizer(**changes):
    return {TOKENS: TOKENIZER | changes}


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replace(content):
    return {"type": "Replace", "pattern": {"String": "a"}, "content": content}


def normalizers(*steps):
    return tokenizer(normalizer={"type": "Sequence", "normalizers": steps})


def recipe(text):
    return {"recipe.yaml": "quant_algo: FP8\n" + text}


def aliases(first, levels):
    return recipe(f"a0: &a0 {first}\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(levels)))


def tar_header(size):
    member = tarfile.TarInfo("other")
    member.size = size
    return member.tobuf()


def npy(dtype, shape, data=b""):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue() + data


def pickled(contents):
    return job("NumpyObject") | {"samples/a.npy": contents}


def png(width, height):
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    parts = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def endless_loop():
    flags = [graphs.port(name, [], TensorProto.BOOL) for name in ("going", "still")]
    inputs = [graphs.port("turn", [], TensorProto.INT64), flags[0], graphs.port("before", [1])]
    nodes = [graphs.node("Identity", "going", "still"), graphs.node("Relu", "before", "after")]
    body = graphs.graph_of(nodes, inputs, [flags[1], graphs.port("after", [1])], {})
    loop = graphs.node("Loop", "turns go x", "y", body=body)
    constants = {"turns": np.int64(2**40), "go": np.True_}
    model = graphs.model_of([loop], [graphs.port("x", [1])], [graphs.port("y", [1])], constants)
    return job(model=model) | {"samples/a.npy": graphs.npy(np.ones(1, np.float32))}


def long_prompts():
    problem = json.dumps({"question": "a" * 60_000, "answer": "#### 1"}) + "\n"
    return {"train.jsonl": problem * 32, "test.jsonl": problem * 300}


MIXTURE = {"model_type": "qwen3_moe", "num_experts_per_tok": 1}

# The command, its files, and words of the error.
BEYOND = {
    "JSON depth": (INSPECT, lambda: {CONFIG: "[" * 101 + "]" * 101}, "limit of 100 levels"),
    "JSON values": (INSPECT, lambda: {CONFIG: "[" + "0," * 9_999_999 + "0]"}, "limit of 10000000 values"),
    "YAML depth": (RECIPE, lambda: recipe("a: " + "[" * 100 + "]" * 100), "limit of 100 levels"),
    "YAML values": (RECIPE, lambda: recipe("a:\n" + "-\n" * (8 * MIB - 20)), "1000000 values"),
    "YAML brackets": (RECIPE, lambda: recipe("[" * (16 * MIB - 20)), "commas and brackets"),
    "YAML aliases": (RECIPE, lambda: aliases("x", 40), "1000000 values"),
    "YAML aliases of text": (RECIPE, lambda: aliases("x" * MIB, 7), "of text"),
    "header": (INSPECT, lambda: {WEIGHTS: struct.pack("<Q", 100_000_001) + b"{}"}, "at most 100 MB"),
    "elements": (INSPECT, lambda: {WEIGHTS: tensor([2**24, 2**24 + 1])}, "no possible shape"),
    "layers": (PLAN, lambda: config(num_hidden_layers=1025), "from 1 to 1024"),
    "experts": (PLAN, lambda: config(**MIXTURE, num_experts=4097), "from 1 to 4096"),
    "head size": (PLAN, lambda: config(head_dim=4098), "from 1 to 4096"),
    "dimension": (PLAN, lambda: config(vocab_size=2**22 + 1), "from 1 to 4194304"),
    "taps": (PLAN, lambda: config(model_type="qwen3_next", linear_conv_kernel_dim=65), "from 1 to 64"),
    "indexed keys": (PLAN, lambda: config(model_type="deepseek_v32", index_topk=65537), "from 1 to 65536"),
    "tensors": (PLAN, lambda: config(**MIXTURE, num_experts=4096, num_hidden_layers=1024), "500000 tensors"),
    "list of layers": (
        PLAN,
        lambda: config(**MIXTURE, num_hidden_layers=1024, mlp_only_layers=[2000] * 2049),
        "2048 entries",
    ),
    "token id": (GENERATE, lambda: tokenizer(model=TOKENIZER["model"] | {"vocab": {"a": 10**9 + 1}}), "to 1000000000"),
    "added token": (GENERATE, lambda: tokenizer(added_tokens=[{"content": "a" * 1025}]), "1024 bytes"),
    "ranked token": (GENERATE, lambda: {TOKENS: None, "model/tiktoken.model": "YWFh" * 342 + " 0"}, "1024 bytes"),
    "pattern": (GENERATE, lambda: tokenizer(pre_tokenizer=split("a" * (16 * KIB + 1))), "16384 bytes"),
    "backtracking": (
        PERPLEXITY,
        lambda: tokenizer(pre_tokenizer=split(r"(a|aa)+\d")) | {"data.jsonl": {"text": "a" * 100}},
        "too costly",
    ),
    "steps": (GENERATE, lambda: normalizers(*[{"type": "NFC"}] * 65), "over 64 steps"),
    "insertion": (GENERATE, lambda: normalizers(replace("a" * 65)), "more than 64 bytes"),
    "growth": (GENERATE, lambda: normalizers(*[replace("a" * 64)] * 64), "64 times as long"),
    "recipe's patterns": (RECIPE, lambda: recipe(f"exclude_modules: [{'a,' * 100_001}]"), "100000 patterns"),
    "recipe's rules": (RECIPE, lambda: recipe("rules:\n" + "- match: a\n" * 100_001), "100000 rules"),
    "record": (PERPLEXITY, lambda: {"data.jsonl": {"text": "a" * 16 * MIB}}, "limit of 16 MiB"),
    "CSV cells": (MMLU, lambda: {"a_test.csv": QUESTION + "a," * 1001}, "1000 cells"),
    "CSV rows": (MMLU, lambda: {"a_test.csv": QUESTION * 1_000_001}, "1000000 rows"),
    "all of MMLU": (
        MMLU,
        lambda: dict.fromkeys(map("{}_test.csv".format, range(17)), "a" * 31 * MIB + QUESTION),
        "537 MB",
    ),
    "problem": (GSM8K, lambda: {"test.jsonl": {"question": "a" * 64 * KIB}}, "limit of 64 KiB"),
    "prompts": (GSM8K.replace("shots 0", "shots 32"), long_prompts, "limit of 537 MB"),
    "questions' archive": (f"{MMLU}/a.tar", lambda: {"a.tar": tar_header(4 * GIB + 1)}, "limit of 4.3 GB"),
    "members": (f"{MMLU}/a.tgz", lambda: {"a.tgz": gzip.compress(tar_header(0) * 1001) * 1000}, "1000000 files"),
    "samples' archive": (BUILD, lambda: job(dataset="a.tar") | {"a.tar": tar_header(2**40 + 1)}, "limit of 1.1 TB"),
    "axes": (BUILD, lambda: job() | {"samples/a.npy": npy("<f4", (1,) * 65)}, "more than 64 axes"),
    "pickle": (BUILD, lambda: pickled(npy("|O", (), b"\x80\x02" + b"N" * 1_000_001)), "1000000 instructions"),
    "pickled key": (BUILD, lambda: pickled(graphs.npy({"a" * 4097: np.ones(1)})), "longer than 4096 bytes"),
    "shared arrays": (BUILD, lambda: pickled(graphs.npy(dict.fromkeys(map(str, range(999)), np.ones(MIB)))), "8 times"),
    "pixels": (BUILD, lambda: job("Image") | {"samples/a.png": png(20_000, 10_001)}, "200 megapixels"),
    "turns": (BUILD, endless_loop, "100000 iterations"),
    "repository's name": (f"inspect acme/{'a' * 97}", dict, "not a hub name"),
    "revision": (f"inspect acme/tiny --revision {'a' * 256}", dict, "is not a revision"),
    "samples": (f"{PERPLEXITY} --samples {2**24 + 1}", dict, "16777216"),
    "length": (f"eval model --task perplexity --length {2**20 + 1}", dict, "1048576"),
    "calibration samples": (f"{CALIBRATE} --calib-samples {2**24 + 1}", dict, "16777216"),
    "calibration length": (f"{CALIBRATE} --calib-length {2**20 + 1}", dict, "1048576"),
    "shots": ("eval model --task mmlu --shots 33", dict, "to 32"),
    "batch": (f"{MMLU} --batch-size 1025", dict, "to 1024"),
    "threads": (f"{INSPECT} --threads 1025", dict, "to 1024"),
}

# Each is within the limits and wrong, and would cost far more than its size if it were read carelessly.
WITHIN = {
    "blank lone file": ("inspect lone.json", lambda: {"lone.json": "\n" * 17 * MIB}, "no JSON object"),
    "blank problems": (GSM8K, lambda: {"test.jsonl": "\n" * 17 * MIB}, "no problems"),
    "blank ranks": (GENERATE, lambda: {TOKENS: None, "model/tiktoken.model": "\n" * 17 * MIB}, "no token"),
    "blank build config": (BUILD, lambda: job() | {"build.json": "\n" * 4 * MIB}, "no JSON object"),
    "long name of many axes": (INSPECT, lambda: {WEIGHTS: tensor([1] * 100_000, "a" * MIB)}, "it has 0 bytes"),
    "a million keys": (INSPECT, lambda: config(**dict.fromkeys(map(str, range(10**6)), 0), model_type=1), "a string"),
    "YAML's stray comma": (RECIPE, lambda: {"recipe.yaml": ","}, "not valid YAML"),
}


@pytest.mark.parametrize("case", BEYOND)
def test_contents_beyond_a_limit(refusal, case):
    command, files, words = BEYOND[case]
    assert words in refusal(command, files(), most_memory=GIB)


@pytest.mark.parametrize("case", WITHIN)
def test_costly_contents_within_the_limits(refusal, case):
    command, files, words = WITHIN[case]
    assert words in refusal(command, files())
