"""llama.cpp and tare compute transformers' logits from each family's GGUF file."""

import functools
import json

import gguf
import gguf_models
import numpy
import pytest
import tiny_models
import torch
from llama_cpp import LlamaCpp

IDS = tiny_models.token_ids(rows=1)[0].tolist()


@pytest.fixture(scope="module")
def llama_cpp():
    with LlamaCpp() as engine:
        yield engine


@pytest.fixture(scope="module")
def file_of(tare, source, tmp_path_factory):
    @functools.cache
    def write(name, algo):
        out = tmp_path_factory.mktemp(f"{name}-{algo}") / "out"
        tare("quantize", source(name), "-o", out, "--algo", algo, "--calib", "none")
        (file,) = out.glob("*.gguf")
        return file

    return write


@pytest.fixture
def tare_logits(run, build, tmp_path):
    def logits(file, ids):
        run(build / "tare_logits", file, "f32", tmp_path / "logits.bin", *ids)
        return numpy.fromfile(tmp_path / "logits.bin", numpy.float32).reshape(len(ids), -1)

    return logits


def errors(got, expected):
    """Each token's largest, as a share of the largest logit."""
    return abs(got - expected).max(axis=1) / abs(expected).max()


@pytest.mark.parametrize("name", gguf_models.ARCHITECTURE_OF)
def test_logits(name, source, file_of, llama_cpp, tare_logits):
    file = file_of(name, "F32")
    keys = {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}
    assert keys["general.architecture"] == gguf_models.ARCHITECTURE_OF[name]
    ids = IDS[: keys[keys["general.architecture"] + ".context_length"]]
    with torch.no_grad():
        reference = tiny_models.reference(name, source(name))
        expected = reference(torch.tensor([ids]), use_cache=False).logits[0].numpy()
    own = tare_logits(file, ids)
    theirs = llama_cpp.logits(file, ids)
    b = errors(llama_cpp.logits(file_of(name, "BF16"), ids), expected)
    print(f"\nRES {name} {len(ids)} {errors(own, expected).max():.1e} {errors(theirs, expected).max():.1e} {errors(theirs, own).max():.1e} {numpy.median(b):.1e}")
