"""What transformers saves with the real bitsandbytes verifies, decodes to its weights, runs and requantizes."""

import json

import bitsandbytes
import pytest
import torch
from checkpoints import differing_bytes, read_tensors, relative_error
from expert_models import rewrite
from peer_exports import copy_tokenizer, load
from peer_reading import Reader, logit_errors, logits_of, save_small_llama
from transformers import BitsAndBytesConfig

pytestmark = pytest.mark.filterwarnings("ignore")

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
FP4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"}
NESTED = {"bnb_4bit_use_double_quant": True}
INT8 = {"load_in_8bit": True}
SKIPPING = {"llm_int8_skip_modules": ["lm_head", "model.layers.0.mlp", "model.layers.1.self_attn.q_proj"]}
OPTIONS = {
    "nf4": NF4,
    "fp4": FP4,
    "nf4-nested": NF4 | NESTED,
    "fp4-nested": FP4 | NESTED,
    "stored-as-bf16": NF4 | NESTED | {"bnb_4bit_quant_storage": "bfloat16"},
    "stored-as-f32": NF4 | {"bnb_4bit_quant_storage": "float32"},
    "nf4-skipping": NF4 | SKIPPING,
    "nf4-head": NF4 | {"llm_int8_skip_modules": []},
    "int8": INT8,
    "int8-skipping": INT8 | SKIPPING,
}
DOWN = "model.layers.1.mlp.down_proj.weight"
STATE = f"{DOWN}.quant_state.bitsandbytes__nf4"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_small_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def exported(build, tmp_path):
    def reader_and_model(source, options):
        model = load(source, quantization_config=BitsAndBytesConfig(**options), device_map="cpu")
        model.save_pretrained(tmp_path / "theirs")
        copy_tokenizer(source, tmp_path / "theirs")
        return Reader(build, tmp_path / "theirs", tmp_path), model

    return reader_and_model


def dequantized(model):
    weights = {}
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            weight = bitsandbytes.functional.dequantize_4bit(module.weight.data, module.weight.quant_state)
        elif isinstance(module, bitsandbytes.nn.Linear8bitLt):
            weight = bitsandbytes.functional.int8_vectorwise_dequant(module.weight.data, module.weight.SCB)
        else:
            continue
        weights[f"{name}.weight"] = weight.bfloat16()
    return weights


def assert_decoded(plain, source, theirs):
    before = read_tensors(source)
    assert plain.keys() == before.keys()
    for name, value in plain.items():
        if name in theirs:
            assert relative_error(value, theirs[name]) < 2e-4, name
        else:
            assert differing_bytes(value, before[name]) == 0, name


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option(name, exported, llama):
    reader, model = exported(llama, OPTIONS[name])
    theirs = dequantized(model)
    verdict = reader.assert_sound(llama)
    assert verdict["layout"] == "bitsandbytes"
    assert {f"{module}.weight" for module in verdict["weight_errors"]} == theirs.keys()
    assert len(theirs) == {"skipping": 10, "head": 15}.get(name.split("-")[-1], 14)
    assert_decoded(reader.plain(), llama, theirs)
    reader.assert_requantizes_as_its_floats()

    # transformers runs in BF16, and LLM.int8 also rounds most of its inputs.
    errors = logit_errors(reader.logits(), logits_of(model))
    assert errors.mean() < 0.04
    if "int8" not in name:
        assert errors.mean() < 0.2 * logit_errors(logits_of(load(llama)), logits_of(model)).mean()


@pytest.mark.parametrize("options", [NF4 | NESTED, INT8], ids=["nf4", "int8"])
@pytest.mark.parametrize("name", ["wide-gpt2", "wide-qwen3-moe", "wide-mistral3"])
def test_other_families(name, options, exported, source):
    reader, model = exported(source(name), options)
    theirs = dequantized(model)
    assert len(reader.assert_sound(source(name))["weight_errors"]) == len(theirs)
    if name == "wide-gpt2":
        assert_decoded(reader.plain(), source(name), {key: value.T for key, value in theirs.items()})


def test_an_unknown_architecture_gets_its_shapes_from_the_state(exported, llama, tmp_path):
    reader, model = exported(llama, NF4 | NESTED)
    reader.folder = rewrite(reader.folder, tmp_path / "unknown", lambda tensors: tensors, model_type="not_known")
    assert reader.verify()["findings"] == []
    assert_decoded(reader.plain(), llama, dequantized(model))


def test_blocks_run_across_rows_and_bands(exported, tmp_path_factory):
    """The head is read in two bands, and its rows hold no whole number of blocks."""
    wide = save_small_llama(tmp_path_factory.mktemp("wide"), hidden_size=136, num_hidden_layers=1, vocab_size=32000)
    reader, model = exported(wide, NF4 | NESTED | {"llm_int8_skip_modules": []})
    assert_decoded(reader.plain(), wide, dequantized(model))


def test_inspect_counts_the_stored_bits(exported, llama, tare):
    reader, _ = exported(llama, NF4)
    report = tare("inspect", reader.folder)
    assert (report["layout"], report["quant_algo"], report["quantized_layer_count"]) == ("bitsandbytes", "NF4", 14)
    assert report["parameter_count"] == sum(value.numel() for value in read_tensors(llama).values())


def test_int8_converts_and_nothing_converts_to_it(exported, llama, tare, tmp_path):
    reader, _ = exported(llama, INT8)
    tare("convert", reader.folder, "--layout", "modelopt", "-o", tmp_path / "converted")
    assert differing_bytes(read_tensors(tmp_path / "converted")[DOWN], read_tensors(reader.folder)[DOWN]) == 0
    assert max(tare("verify", tmp_path / "converted", "--against", llama)["weight_errors"].values()) < 0.01
    assert "--layout" in reader.refusal("convert", "--layout", "bitsandbytes", "-o", tmp_path / "out")


def with_state(**changes):
    def change(value):
        text = json.dumps(json.loads(bytes(value.tolist())) | changes)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    return change


@pytest.mark.parametrize(
    ("tensor", "change", "message"),
    [
        (STATE, None, "this tensor is missing"),
        (STATE, lambda value: value[:-9], "does not hold JSON"),
        (STATE, with_state(shape=[256, 128]), "config.json implies [128, 256]"),
        (STATE, with_state(blocksize=0), "blocksize"),
        (STATE, with_state(blocksize=128), "but engines expect U8 [256]"),
        (f"{DOWN}.nested_absmax", None, "this tensor is missing"),
        (f"{DOWN}.nested_absmax", lambda value: value * torch.nan, "NaN"),
        (DOWN, lambda value: value[:-1], "the codes have only"),
    ],
)
def test_damage_is_found(tensor, change, message, exported, llama, tmp_path):
    reader, _ = exported(llama, NF4 | NESTED)
    tensors = read_tensors(reader.folder)
    value = tensors.pop(tensor)
    tensors |= {tensor: change(value)} if change else {}
    reader.folder = rewrite(reader.folder, tmp_path / "damaged", lambda _: tensors)
    assert any(message in f"{each['tensor']}: {each['message']}" for each in reader.verify(status=1)["findings"])
    assert message in reader.refusal("eval", "--task", "perplexity", "--samples", 1, "--length", 16)
