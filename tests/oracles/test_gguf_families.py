"""llama.cpp and tare compute transformers' logits from each family's GGUF file."""

import functools

import gguf
import gguf_models
import numpy
import pytest
import tiny_models
import torch
from llama_cpp import LlamaCpp

IDS = tiny_models.token_ids(rows=1)[0].tolist()
# llama.cpp rounds the ends of YaRN's ramp and has no least time step, and tare reads the files likewise.
APPROXIMATED = {"gpt-oss-published": 0.02, "nemotron_h": 1e-3}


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


def tolerance(name):
    """llama.cpp looks GELU up in a table of F16, and gives Qwen2-VL's norms no epsilon."""
    return (
        5e-3
        if gguf_models.ARCHITECTURE_OF[name].startswith(("gemma", "gpt2", "mpt", "starcoder2", "qwen2vl"))
        else 1e-4
    )


@torch.no_grad()
def expected_logits(name, folder, ids):
    tiny = gguf_models.MODELS.get(name)
    assembled = tiny and tiny.assemble
    model = tiny_models.random_model(tiny, folder).float().eval() if assembled else tiny_models.reference(name, folder)
    return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def errors(got, expected):
    """Each token's largest, as a share of the largest logit."""
    return abs(got - expected).max(axis=1) / abs(expected).max()


@pytest.mark.parametrize("name", gguf_models.ARCHITECTURE_OF)
def test_logits(name, source, file_of, llama_cpp, tare_logits, tare):
    file = file_of(name, "F32")
    keys = {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}
    assert keys["general.architecture"] == gguf_models.ARCHITECTURE_OF[name]
    ids = IDS[: keys[keys["general.architecture"] + ".context_length"]]
    expected, own = expected_logits(name, source(name), ids), tare_logits(file, ids)
    assert errors(own, expected).max() < APPROXIMATED.get(name, 1e-4)
    assert errors(llama_cpp.logits(file, ids), own).max() < tolerance(name)
    # With BF16 weights llama.cpp rounds the inputs too, and a token may go to another expert.
    assert numpy.median(errors(llama_cpp.logits(file_of(name, "BF16"), ids), expected)) < 0.03
    assert tare("verify", file_of(name, "BF16"), "--against", source(name))["ok"]


def assert_near(file, exact_file, kind, share):
    exact = {tensor.name: tensor.data for tensor in gguf.GGUFReader(exact_file).tensors}
    rounded = [tensor for tensor in gguf.GGUFReader(file).tensors if tensor.tensor_type.name == kind]
    assert len(rounded) > 10
    for tensor in rounded:
        error = gguf.dequantize(tensor.data, tensor.tensor_type) - exact[tensor.name]
        assert error.std() < share * exact[tensor.name].std(), tensor.name


@pytest.mark.parametrize(
    "name", ["llama", "gpt2", "qwen3_5-usual", "qwen3_next-usual", "gpt-oss-usual", "falcon_h1", "gemma4_text-usual"]
)
def test_codes_follow_their_rows_and_columns(name, source, file_of, llama_cpp, tare_logits, tare):
    file = file_of(name, "Q8_0")
    assert tare("verify", file, "--against", source(name))["ok"]
    assert_near(file, file_of(name, "F32"), "Q8_0", 0.01)
    # llama.cpp also rounds the inputs.
    assert numpy.median(errors(llama_cpp.logits(file, IDS), tare_logits(file, IDS))) < 0.05


@pytest.mark.parametrize("name", ["falcon_h1", "qwen3_5-usual"])
def test_the_solvers_codes_and_minima_follow_too(name, tare, source, calibration_options, file_of, tmp_path):
    tare("quantize", source(name), "-o", tmp_path / "out", "--algo", "Q5_1", *calibration_options)
    (file,) = (tmp_path / "out").glob("*.gguf")
    assert_near(file, file_of(name, "F32"), "Q5_1", 0.1)


def test_refusal_comes_before_any_output(run, build, source, tmp_path):
    done = run(build / "tare", "quantize", source("llama-gelu"), "-o", tmp_path / "out", "--algo", "Q8_0", status=2)
    assert "cannot compute the model's activation in layer 0" in done.stderr
    assert not list(tmp_path.iterdir())


def join(tensors, parts, whole, axis=0):
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        joined = [tensors.pop(name.replace(parts[0], part)) for part in parts]
        tensors[name.replace(parts[0], whole)] = numpy.concatenate(joined, axis)


def early_llama(keys, tensors):
    keys["rope.scale_linear"] = keys["rope.scaling.factor"]
    for key in ["attention.head_count_kv", "attention.key_length", "attention.value_length", "rope.dimension_count"]:
        del keys[key]
    del keys["rope.scaling.type"], keys["rope.scaling.factor"]


def fused_projections(_, tensors):
    join(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv")


def only_input_biases(_, tensors):
    for name in [name for name in tensors if name.endswith(".bias") and ("ffn_" in name or "attn_output" in name)]:
        del tensors[name]


def repeated_head(_, tensors):
    tensors["output.weight"] = tensors["token_embd.weight"]


def expanded_keys(keys, tensors):
    for size in ("attention.key_length", "attention.value_length"):
        keys[size] = keys.pop(f"{size}_mla")
    keys["attention.head_count_kv"] = keys["attention.head_count"]
    for name in [name for name in tensors if "attn_k_b" in name]:
        heads = numpy.concatenate([tensors.pop(name).swapaxes(1, 2), tensors.pop(name.replace("k_b", "v_b"))], 1)
        tensors[name.replace("k_b", "kv_b")] = heads.reshape(-1, heads.shape[-1])
    join(tensors, ["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)


def draft_layer(keys, tensors):
    last, width = keys["block_count"] - 1, keys["embedding_length"]
    keys |= {"block_count": last + 2, "nextn_predict_layers": 1}
    layer = {name.split(".", 2)[2]: values for name, values in tensors.items() if name.startswith(f"blk.{last}.")}
    shapes = {"eh_proj": (width, 2 * width), "enorm": width, "hnorm": width}
    layer |= {f"nextn.{name}.weight": numpy.ones(shape, numpy.float32) for name, shape in shapes.items()}
    tensors |= {f"blk.{last + 1}.{name}": values for name, values in layer.items()}


def interleaved_inputs(keys, tensors):
    groups, keys_width = keys["ssm.group_count"], keys["ssm.group_count"] * keys["ssm.state_size"]
    for name in [name for name in tensors if "attn_qkv" in name]:
        parts = [
            *numpy.split(tensors.pop(name), [keys_width, 2 * keys_width]),
            tensors.pop(name.replace("qkv", "gate")),
        ]
        grouped = numpy.concatenate([part.reshape(groups, -1, part.shape[-1]) for part in parts], 1)
        tensors[name.replace("attn_qkv", "ssm_in")] = grouped.reshape(-1, grouped.shape[-1])


def unused_cache_modules(_, tensors):
    for module in ("attn_k", "attn_v", "attn_k_norm"):
        tensors[f"blk.3.{module}.weight"] = tensors[f"blk.1.{module}.weight"]
    for name in [name for name in tensors if "gate_up" in name]:
        gate, up = numpy.split(tensors.pop(name), 2, axis=1)
        tensors |= {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}


def stated_yarn(keys, _):
    """As the converter states Mistral's and DeepSeek's, with a multiplier that changes the amplitude."""
    keys.pop("rope.scaling.attn_factor", None)
    keys["rope.scaling.yarn_log_multiplier"] = 0.06


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rope-linear", early_llama),
        ("llama-biases", fused_projections),
        ("llama-biases", only_input_biases),
        ("glm-usual", fused_projections),
        ("llama-tied", repeated_head),
        ("deepseek-usual", expanded_keys),
        ("deepseek-usual", stated_yarn),
        ("mistral4", stated_yarn),
        ("ministral3", stated_yarn),
        ("glm4_moe", draft_layer),
        ("qwen3_next-usual", interleaved_inputs),
        ("gemma4_text-usual", unused_cache_modules),
    ],
)
def test_other_forms(name, change, file_of, llama_cpp, tare_logits, tmp_path):
    reader = gguf.GGUFReader(file_of(name, "F32"))
    architecture = gguf_models.ARCHITECTURE_OF[name]
    own = {key: field for key, field in reader.fields.items() if key.startswith(f"{architecture}.")}
    keys = {key.removeprefix(f"{architecture}."): field.contents() for key, field in own.items()}
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    change(keys, tensors)

    file = tmp_path / "other.gguf"
    writer = gguf.GGUFWriter(file, architecture)
    writer.add_tokenizer_model("none")
    for key, value in (keys | {"vocab_size": tiny_models.VOCABULARY}).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{architecture}.{key}", value, kind)
    for tensor, values in tensors.items():
        writer.add_tensor(tensor, numpy.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert errors(tare_logits(file, IDS), llama_cpp.logits(file, IDS)).max() < tolerance(name)
