"""transformers loads what tare says it loads, and computes tare's logits from it."""

import functools

import numpy
import pytest
import tiny_models
import torch
from compressed_tensors.compressors.nvfp4 import base as nvfp4
from peer_exports import load

pytestmark = pytest.mark.filterwarnings("ignore")

CT = "compressed-tensors"
# Short, since an input that lies on a tie may round either way, and that changes the rest of its sequence.
IDS = tiny_models.token_ids(rows=8)[:, :8]


@torch.no_grad()
def their_logits(folder):
    model, loading = load(folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True)
    assert not any(loading.values()), loading
    if compressor := getattr(getattr(model, "hf_quantizer", None), "compressor", None):
        compressor.decompress_model(model)
    for parameter in model.parameters():  # Some formats decode to BF16 whatever the model's type.
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.float()
    return torch.cat([model(ids[None]).logits[0] for ids in IDS])


@pytest.fixture(autouse=True)
def _decode_nvfp4_in_f32(monkeypatch):
    """BF16 would round the product of its two scales, by enough to tip many of the next layer's inputs."""
    unpack = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    monkeypatch.setattr(nvfp4, "unpack_fp4_from_uint8", unpack)


@pytest.fixture
def our_logits(run, build, tmp_path):
    def of_sequence(folder, ids):
        run(build / "tare_logits", folder, "f32", tmp_path / "logits.bin", *ids)
        return torch.from_numpy(numpy.fromfile(tmp_path / "logits.bin", numpy.float32)).view(len(ids), -1)

    return lambda folder: torch.cat([of_sequence(folder, ids) for ids in IDS.tolist()])


def errors(got, expected):
    return (got - expected).norm(dim=1) / expected.norm(dim=1)


def assert_same_logits(got, expected, unquantized):
    loss = errors(unquantized, expected).mean()
    assert loss > 0.005
    assert errors(got, expected).median() < 1e-5
    assert errors(got, expected).mean() < 0.25 * loss


DENSE_RECIPES = """
    INT4 INT4+zeros+g32 INT4+rows INT4+zeros+rows W4A16_AWQ W4A8_AWQ INT8_STATIC INT8_TOKEN W8A16 W8A16+g64+zeros
    FP8 FP8_TOKEN FP8_BLOCK_SCALES NVFP4 NVFP4_AWQ W4A16_NVFP4 MXFP4 W4A16_MXFP4 W4A8_MXFP4_FP8 W4A8_MXFP4_MXFP8 MXFP8
    W3A16 W2A16+no_zeros+g32 INT4+kv INT4+fp8_attention INT4+no_attention NVFP4+head
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("wide-llama-f32", recipe) for recipe in DENSE_RECIPES]
    + [("wide-mistral3-f32", "INT4+head+no_attention"), ("wide-mixtral-f32", "INT4+no_attention")]
    + [("wide-mixtral-f32", "W3A16+no_zeros")],
)
def test_compressed_tensors(name, recipe, written, source, our_logits):
    report = written(name, CT, recipe)
    assert "transformers" in report["engines"]
    folder = report["folder"]
    assert_same_logits(our_logits(folder), their_logits(folder), our_logits(source(name)))


@pytest.mark.parametrize(
    ("name", "layout", "recipe"),
    [
        ("wide-llama-f32", "fp8", "FP8_BLOCK_SCALES"),
        ("wide-mixtral-f32", "fp8", "FP8_BLOCK_SCALES+no_experts"),
        ("wide-gpt-oss", "mxfp4", "W4A16_MXFP4"),
    ],
)
def test_what_it_decodes_while_loading(name, layout, recipe, written, source, tare, our_logits, tmp_path):
    """It then rounds no inputs, so the plain layout is what it should compute."""
    report = written(name, layout, recipe)
    assert "transformers" in report["engines"]
    tare("convert", report["folder"], "-o", tmp_path / "plain", "--layout", "plain")
    assert_same_logits(our_logits(tmp_path / "plain"), their_logits(report["folder"]), our_logits(source(name)))
