"""Each of llm-compressor's presets and usual options verifies, decodes, runs and requantizes."""

import functools
import json

import pytest
import torch
from checkpoints import differing_bytes, read_tensors
from compressed_tensors.compressors.nvfp4 import base as nvfp4
from expert_models import rewrite
from peer_exports import export_recipe, load
from peer_options import IGNORE, INT4, RECIPES, group, groups, named, preset
from peer_reading import Reader, logit_errors, logits_of, save_small_llama

pytestmark = pytest.mark.filterwarnings("ignore")

SHORT = ("--task", "perplexity", "--samples", 1, "--length", 16)
# transformers cannot load these, or loads them without their rotations. So llm-compressor's own model is used.
HELD = ["kv-alone", "embedding", "embedding-alone", "spinquant-r4", "quip", "quip-v"]
NOT_RUN = {"outputs": "tare does not round outputs", "quip-nvfp4": "rotated at run time"}


@pytest.fixture(autouse=True)
def _decode_nvfp4_in_f32(monkeypatch):
    unpack = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    monkeypatch.setattr(nvfp4, "unpack_fp4_from_uint8", unpack)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_small_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def llama_f32(tmp_path_factory):
    return save_small_llama(tmp_path_factory.mktemp("llama"), "float32")


@pytest.fixture(scope="module")
def unquantized(llama):
    return logits_of(load(llama, dtype=torch.float32))


@pytest.fixture
def exported(calibration_ids, build, tmp_path):
    def reader_of(source, recipe, **options):
        export_recipe(source, recipe, calibration_ids[:2], tmp_path / "theirs", **options)
        return Reader(build, tmp_path / "theirs", tmp_path)

    return reader_of


def decompressed(folder):
    model = load(folder, dtype=torch.float32)
    model.hf_quantizer.compressor.decompress_model(model)
    for parameter in model.parameters():  # Some formats decode to BF16 whatever the model's type.
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.float()
    return model


def assert_their_weights(plain, model):
    theirs = model.state_dict()
    differing = {name: differing_bytes(value + 0, theirs[name].bfloat16() + 0) for name, value in plain.items()}
    assert differing == dict.fromkeys(plain, 0)


def has_ties(folder):
    """A token's largest input lies halfway between two integers, so the last bit of a sum decides how it rounds."""
    inputs = [each["input_activations"] for each in settings_of(folder)["config_groups"].values()]
    return any(each and each["type"] == "int" and each["dynamic"] for each in inputs)


def settings_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in HELD and name not in NOT_RUN])
def test_as_transformers_loads_it(name, exported, llama, unquantized):
    reader = exported(llama, RECIPES[name]())
    verdict = reader.assert_sound(llama)
    assert len(verdict["weight_errors"]) >= 14 or name.startswith("spinquant")
    model = decompressed(reader.folder)
    assert_their_weights(reader.plain(), model)
    reader.assert_requantizes_as_its_floats()

    expected = logits_of(model)
    errors = logit_errors(reader.logits(), expected)
    assert (errors.min() if has_ties(reader.folder) else errors.median()) < 1e-5
    assert errors.mean() < 0.5 * logit_errors(unquantized, expected).mean()


@pytest.mark.parametrize("name", HELD)
def test_as_llm_compressor_holds_it(name, exported, llama_f32):
    held = []
    reader = exported(llama_f32, RECIPES[name](), before_saving=lambda model: held.append(logits_of(model)))
    verdict = reader.assert_sound(llama_f32)
    assert bool(verdict["weight_errors"]) == name.startswith(("embedding", "quip"))
    assert logit_errors(reader.logits(), held[0]).median() < 1e-5
    assert logit_errors(logits_of(load(llama_f32)), held[0]).median() > 1e-3
    reader.plain()
    reader.assert_requantizes_as_its_floats()
    if name != "kv-alone":
        assert logit_errors(logits_of(load(reader.scratch / "plain")), held[0]).max() < 1e-4


@pytest.mark.parametrize("name", NOT_RUN)
def test_what_is_decoded_but_not_run(name, exported, llama, tare, calibration_options, tmp_path):
    reader = exported(llama, RECIPES[name]())
    verdict = reader.assert_sound(llama)
    assert 0 < max(verdict["weight_errors"].values()) < 0.15
    assert any(NOT_RUN[name] in each["why"] for each in verdict["unchecked"])
    assert NOT_RUN[name] in reader.refusal("eval", *SHORT)
    reader.plain()
    reader.assert_requantizes_as_its_floats()
    tare("quantize", reader.folder, "-o", tmp_path / "calibrated", "--algo", "FP8", *calibration_options)
    assert tare("verify", tmp_path / "calibrated", "--against", reader.folder)["ok"]


@pytest.mark.parametrize("name", ["W5A16", "W3A8", "kv-heads", "attention", "asymmetric-inputs", "embedding", "quip-v"])
def test_convert_loses_nothing_in_silence(name, exported, llama, tmp_path):
    reader = exported(llama, RECIPES[name]())
    assert "writes no such checkpoint" in reader.refusal(
        "convert", "--layout", "compressed-tensors", "-o", tmp_path / "out"
    )
    assert reader.verify()["engines"] == []


@pytest.mark.parametrize("name", ["W3A16", "MXFP6A8", "static-asymmetric-inputs", "attention-heads", "quip"])
def test_a_gpu_runs_it_alike(name, exported, llama, run, build, gpu):
    command = (build / "tare", "eval", exported(llama, RECIPES[name]()).folder, "--task", "kl", "--against", llama)
    command += (*SHORT[2:], "--compute", "f32", "--json")
    on_cpu, on_gpu = (json.loads(run(*command, variables=each).stdout) for each in ({}, gpu))
    assert on_gpu["device"] != on_cpu["device"]
    assert on_gpu["score"] == pytest.approx(on_cpu["score"], rel=0.02)


@pytest.mark.parametrize("scheme", ["NVFP4", "FP8_BLOCK"])
def test_mixtures(scheme, exported, source, tare):
    moe = source("wide-qwen3-moe")
    reader = exported(moe, preset(scheme))
    errors = reader.assert_sound(moe)["weight_errors"]
    assert 0 < errors["model.layers.1.mlp.experts.3.down_proj"] < 0.11
    assert 0 < tare("eval", reader.folder, "--task", "kl", "--against", moe, *SHORT[2:])["score"] < 0.5


@pytest.mark.parametrize("scheme", ["FP8_BLOCK", "NVFP4A16"])
def test_model_free(scheme, llama, build, tmp_path):
    from llmcompressor import model_free_ptq

    model_free_ptq(llama, tmp_path / "theirs", scheme=scheme, ignore=[*IGNORE, "model.embed_tokens"], device="cpu")
    reader = Reader(build, tmp_path / "theirs", tmp_path)
    reader.assert_sound(llama)
    assert_their_weights(reader.plain(), decompressed(reader.folder))


def test_a_tied_embedding(exported, tmp_path_factory):
    tied = save_small_llama(tmp_path_factory.mktemp("tied"), "float32", tie_word_embeddings=True)
    held = []
    reader = exported(tied, RECIPES["embedding"](), before_saving=lambda model: held.append(logits_of(model)))
    assert reader.verify()["findings"] == []
    assert logit_errors(reader.logits(), held[0]).median() < 1e-5


def test_an_unknown_group_leaves_the_rest_checked(exported, llama, tmp_path):
    reader = exported(llama, groups(named("W8A16", "Linear"), group(INT4, targets=["re:.*down_proj$"])))
    settings = settings_of(reader.folder)
    (own,) = [each for each in settings["config_groups"].values() if each["targets"] != ["Linear"]]
    own["weights"]["num_bits"] = 1
    reader.folder = rewrite(reader.folder, tmp_path / "changed", lambda tensors: tensors, quantization_config=settings)
    verdict = reader.verify("--against", llama)
    assert len(verdict["weight_errors"]) == 12
    assert "integers of 2 to 8 bits" in reader.refusal("eval", *SHORT)


@pytest.mark.parametrize(
    ("name", "ending", "change", "message"),
    [
        ("kv-heads", "k_scale", lambda value: value[:1].repeat(3, 1, 1), "one float for each head"),
        ("kv-heads", "v_scale", lambda value: value * torch.tensor([1, -1]).view(2, 1, 1), "finite and positive"),
        ("static-asymmetric-inputs", "input_zero_point", None, "this tensor is missing"),
        ("quip-v", "v_input.weight", None, "no stored matrix of the rotation v"),
        ("quip-v", "v_input.weight", lambda value: value / 2, "holds only 1 and -1"),
    ],
)
def test_damage_is_found(name, ending, change, message, exported, llama, tmp_path):
    reader = exported(llama, RECIPES[name]())
    tensors = read_tensors(reader.folder)
    damaged = min(key for key in tensors if key.endswith(ending))
    value = tensors.pop(damaged)
    tensors |= {damaged: change(value)} if change else {}
    reader.folder = rewrite(reader.folder, tmp_path / "damaged", lambda _: tensors)
    assert any(message in each["message"] for each in reader.verify("--against", llama, status=1)["findings"])
    assert message in reader.refusal("eval", *SHORT)
