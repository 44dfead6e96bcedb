"""The checkpoints that are both compared with ModelOpt's and loaded in vLLM, and a reader for them."""

import itertools

import pytest
import torch
from safetensors.torch import load_file

SOURCES = ["twin", "llama", "mistral", "qwen2", "qwen3", "llama-f16", "llama-f32"]
every_checkpoint = pytest.mark.parametrize(
    ("name", "algo", "cache"), list(itertools.product(SOURCES, ["NVFP4", "FP8"], [None, "FP8"]))
)


def read_tensors(folder):
    return {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}


def differing_bytes(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return int((got.flatten().view(torch.uint8) != expected.flatten().view(torch.uint8)).sum())


def relative_error(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm())


def as_bytes(tensors):
    return {name: (t.dtype, t.shape, t.flatten().view(torch.uint8).numpy().tobytes()) for name, t in tensors.items()}
