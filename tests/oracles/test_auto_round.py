"""Checkpoints in each of AutoRound's formats verify, and decode to the weights that AutoRound meant."""

import copy
import json

import pytest
import torch
from checkpoints import read_tensors, relative_error
from peer_exports import copy_tokenizer, load
from peer_reading import Reader, logit_errors, logits_of, save_small_llama
from transformers import PreTrainedTokenizerFast

pytestmark = pytest.mark.filterwarnings("ignore")

O_PROJ, DOWN_PROJ = "model.layers.0.self_attn.o_proj", "model.layers.1.mlp.down_proj"
MIXED = {O_PROJ: {"bits": 16}, DOWN_PROJ: {"bits": 8, "group_size": 64}}
OWN = "auto_round"
CACHES = {
    "MXFP8": {"static_attention_dtype": "fp8", "static_attention_granularity": "head"},
    "NVFP4": {"static_kv_dtype": "fp8"},
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_small_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def exported(llama, calibration_ids, build, tmp_path, monkeypatch):
    """Returns the checkpoint's reader, and the weights that AutoRound rounded to."""
    from auto_round import AutoRound

    monkeypatch.setattr("gc.collect", lambda *_: 0)  # It collects after each step, which would be most of the time.
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(llama / "tokenizer.json"), pad_token="<|endoftext|>")
    rows = [ids[None] for ids in calibration_ids[:2]]
    usual = {"iters": 0, "disable_opt_rtn": True, "device_map": "cpu"}
    usual |= {"dataset": rows, "nsamples": len(rows), "batch_size": len(rows), "seqlen": calibration_ids.shape[1]}

    def reader_and_weights(form, scheme, with_weights=True, **settings):
        def job():
            return AutoRound(load(llama), tokenizer, scheme=scheme, **usual, **copy.deepcopy(settings))

        held = job().quantize()[0].state_dict() if with_weights else {}
        meant = {name.replace(".orig_layer", ""): value for name, value in held.items()}
        job().quantize_and_save(str(tmp_path / "theirs"), format=form)
        (config,) = (tmp_path / "theirs").rglob("config.json")
        copy_tokenizer(llama, config.parent)
        return Reader(build, config.parent, tmp_path), meant

    return reader_and_weights


def assert_read_as_meant(reader, meant, source, *options):
    reader.assert_sound(source, *options)
    assert sum(not torch.equal(value, meant[name]) for name, value in read_tensors(source).items()) >= 13
    for name, value in reader.plain().items():
        assert relative_error(value, meant[name]) < 0.005, name
    reader.assert_requantizes_as_its_floats()


@pytest.mark.parametrize(
    ("form", "scheme", "settings", "packing"),
    [
        (OWN, "W4A16", {"layer_config": MIXED}, "auto_round:auto_gptq"),
        (OWN, "W4A16", {"sym": False, "group_size": 32}, "auto_round:auto_awq"),
        ("auto_round:gptqmodel", "W4A16", {"sym": False}, "auto_round:gptqmodel"),
        (OWN, "W2A16", {}, "auto_round:auto_gptq"),
        (OWN, "W3A16", {"sym": False}, "auto_round"),
        (OWN, "W8A16", {}, "auto_round:auto_gptq"),
        (OWN, "FPW8A16", {}, None),
        ("auto_gptq", "W3A16", {}, None),
        ("auto_gptq", "W4A16", {"layer_config": MIXED}, None),
        ("auto_awq", "W4A16", {}, None),
        ("llm_compressor", "W4A16", {}, None),
    ],
)
def test_weights_alone(form, scheme, settings, packing, exported, llama):
    reader, meant = exported(form, scheme, **settings)
    assert (
        json.loads((reader.folder / "config.json").read_text())["quantization_config"].get("packing_format") == packing
    )
    assert_read_as_meant(reader, meant, llama)
    model = load(llama, dtype=torch.float32)
    model.load_state_dict({name: meant[name] for name in model.state_dict()})
    assert logit_errors(reader.logits(), logits_of(model)).mean() < 0.02


@pytest.mark.parametrize(
    ("scheme", "algo"),
    [
        ("MXFP4", "MXFP4"),
        ("MXFP8", "MXFP8"),
        ("NVFP4", "NVFP4"),
        ("FP8_BLOCK", "FP8_BLOCK_SCALES"),
        ("FP8_STATIC", "W8A8_FP8"),
    ],
)
def test_its_own_config_runs_as_its_export_for_llm_compressor(scheme, algo, exported, llama, tare, tmp_path):
    settings = CACHES.get(scheme, {})
    reader, meant = exported(OWN, scheme, **settings)
    assert_read_as_meant(reader, meant, llama)
    report = tare("inspect", reader.folder)
    assert (report["quant_algo"], report["kv_cache_quant_algo"]) == (algo, "FP8" if settings else None)
    logits = reader.logits()

    (tmp_path / "theirs").rename(tmp_path / "own")
    reader, _ = exported("llm_compressor", scheme, with_weights=False, **settings)
    # Its FP8_STATIC does not list the head under `ignore`, which only transformers needs.
    reader.assert_sound(llama, *(("--target", "vllm") if scheme == "FP8_STATIC" else ()))
    assert torch.equal(reader.logits(), logits)


@pytest.mark.parametrize(
    ("scheme", "cause"), [("MXINT4", "of AutoRound's types"), ("INT8", "does not read this format")]
)
def test_what_vllm_does_not_load_is_refused(scheme, cause, exported, llama):
    reader, _ = exported(OWN, scheme, with_weights=False)
    assert cause in reader.refusal("verify", "--against", llama)
