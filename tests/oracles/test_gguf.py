"""GGUF's types, mixes and splits, against the gguf package and llama.cpp's own programs."""

import json
import os
from pathlib import Path

import gguf
import numpy
import pytest
import tiny_models
import torch
import transformers
from conftest import ROOT
from gguf_perplexity import perplexities
from llama_cpp import LlamaCpp
from safetensors.torch import load_file

TYPES = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS", "MXFP4"]
MIXES = [name for name in TYPES if name not in ("Q3_K", "Q4_K", "Q5_K", "MXFP4")]
MIXES += ["Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "MXFP4_MOE"]
IDS = tiny_models.token_ids(rows=1)[0].tolist()


def program(name):
    return Path(os.environ["TARE_GGUF_ENGINES"], "bin", f"llama-{name}")


def tensors_of(file):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}


def decoded(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type).ravel()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Their rows fit K-quants. Qwen3's rows stay in their order."""
    shape = {"vocab_size": tiny_models.VOCABULARY, "hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 1, "num_hidden_layers": 2}
    experts = {"moe_intermediate_size": 256, "num_experts": 8, "num_experts_per_tok": 8, "norm_topk_prob": True}
    configs = {
        "dense": transformers.Qwen3Config(**shape),
        "llama": transformers.LlamaConfig(**shape),
        "deep": transformers.LlamaConfig(**shape | {"num_hidden_layers": 16}),
        "experts": transformers.Qwen3MoeConfig(**shape, **experts, tie_word_embeddings=True),
        "qwen2": transformers.Qwen2Config(**shape),
    }
    folder = tmp_path_factory.mktemp("wide")
    for name, config in configs.items():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder / name)
    windows = tiny_models.token_ids(rows=8).tolist()
    (folder / "ids.jsonl").write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in windows))
    return folder


@pytest.fixture
def write(tare, models, tmp_path):
    def quantized(name, *options, calib="none", **settings):
        out = tmp_path / "-".join([name, *map(str, options)]).replace("/", "")[-100:]
        report = tare("quantize", models / name, "-o", out, "--calib", calib, *options, "--overwrite", **settings)
        return out / report["files"][0] if "files" in report else out, report

    return quantized


@pytest.fixture
def own_values(run, build, tmp_path):
    def read(file, name):
        run(build / "tare_weights", file, tmp_path)
        return numpy.fromfile(tmp_path / name, numpy.float32)

    return read


@pytest.mark.parametrize("name", TYPES)
def test_the_package_decodes_what_the_solver_chose(name, write, models, own_values):
    file, report = write("dense", "--algo", name, "--layout", "gguf", calib=models / "ids.jsonl")
    tensor, module = tensors_of(file)["blk.1.ffn_up.weight"], "model.layers.1.mlp.up_proj"
    assert tensor.tensor_type.name == name
    assert numpy.array_equal(decoded(tensor), own_values(file, f"{module}.weight"))
    source = load_file(models / "dense" / "model.safetensors")[f"{module}.weight"].double().numpy().ravel()
    error = numpy.linalg.norm(decoded(tensor) - source) / numpy.linalg.norm(source)
    assert error == pytest.approx(report["weight_errors"][module], rel=1e-5)


@pytest.mark.parametrize("mix", ["Q2_K", "Q4_K_M", "IQ4_XS", "Q5_1"])
def test_a_gpu_solves_as_well_as_the_cpu(mix, write, models, tare, gpu):
    kl = []
    for variables in ({}, gpu):
        file, _ = write("llama", "--algo", mix, calib=models / "ids.jsonl", variables=variables)
        options = ("--against", models / "llama", "--task", "kl", "--data", models / "ids.jsonl", "--compute", "f32")
        kl.append(tare("eval", file, *options, variables=variables)["score"])
    assert kl[1] == pytest.approx(kl[0], rel=0.1)


@pytest.mark.parametrize("model", ["deep", "experts"])
def test_each_mix_has_the_types_of_llama_quantize(model, write, run, tare, models, tmp_path):
    floats, _ = write(model, "--algo", "BF16")
    for mix in MIXES:
        log = run(program("quantize"), "--dry-run", floats, mix).stderr
        planned = tare("quantize", models / model, "--algo", mix, "--calib", "none", "--dry-run")["tensors"]
        lines = [line.split("] ", 1)[1] for line in log.splitlines() if line.startswith("[") and "type =" in line]
        theirs = {
            line.split()[0]: line.rpartition("(")[2].rstrip(") ").upper() if "->" in line else "F32" for line in lines
        }
        assert {name: tensor["dtype"] for name, tensor in planned.items()} == theirs, mix


@pytest.mark.parametrize("name", TYPES)
def test_files_of_llama_quantize_are_read_exactly_and_have_more_error(
    name, write, run, tare, models, own_values, tmp_path
):
    floats, _ = write("dense", "--algo", "BF16")
    theirs, module = tmp_path / "theirs.gguf", "model.layers.1.mlp.up_proj"
    run(program("quantize"), "--tensor-type", f"ffn_up={name.lower()}", floats, theirs, "Q8_0")
    tensor = tensors_of(theirs)["blk.1.ffn_up.weight"]
    assert tensor.tensor_type.name == name
    assert numpy.array_equal(decoded(tensor), own_values(theirs, f"{module}.weight"))
    errors = tare("verify", theirs, "--against", models / "dense")["weight_errors"]
    assert write("dense", "--algo", name, "--layout", "gguf")[1]["weight_errors"][module] < 1.02 * errors[module]


def test_a_type_that_tare_lacks_is_described_but_not_run(write, run, tare, tmp_path):
    floats, _ = write("dense", "--algo", "BF16")
    run(program("quantize"), floats, tmp_path / "theirs.gguf", "IQ3_S")
    report = tare("inspect", tmp_path / "theirs.gguf")
    assert report["architecture"] == "qwen3"
    assert "IQ3_S" in report["bytes_by_dtype"]
    assert "IQ3_S, which tare does not decode" in tare("verify", tmp_path / "theirs.gguf", status=2)["error"]["cause"]


def test_splits_pass_between_tare_and_llama_cpp(write, run, tare, own_values, tmp_path):
    whole, _ = write("llama", "--algo", "Q4_K_M")
    first, report = write("llama", "--algo", "Q4_K_M", "--shard-size", "150kB")
    assert len(report["files"]) > 2
    assert report["engines"] == ["llama.cpp"]
    with LlamaCpp() as engine:
        assert numpy.array_equal(engine.logits(first, IDS), engine.logits(whole, IDS))
    (tmp_path / "split").mkdir()
    run(program("gguf-split"), "--split-max-tensors", 9, "--no-tensor-first-split", whole, tmp_path / "split" / "m")
    assert tare("inspect", tmp_path / "split")["quant_algo"] == "Q4_K_M"
    name = "model.layers.1.self_attn.k_proj.weight"
    assert numpy.array_equal(own_values(tmp_path / "split", name), own_values(whole, name))


@pytest.mark.parametrize(
    ("model", "options", "name"),
    [
        ("llama", "--algo W4A16 --layout compressed-tensors", "Q4_0"),
        ("llama", "--algo W4A16_ASYM --layout awq --group-size 64", "Q4_1"),
        ("llama", "--algo W8A16 --layout compressed-tensors", "Q8_0"),
        ("experts", "--algo W4A16_MXFP4 --layout compressed-tensors", "MXFP4"),
        ("llama", "--algo W4A16_NVFP4 --layout compressed-tensors", "NVFP4"),
        ("dense", "--algo W4A16_NVFP4 --layout modelopt", "NVFP4"),
        ("experts", "--algo W4A16_NVFP4 --layout modelopt", "NVFP4"),
    ],
)
def test_convert_keeps_the_codes(model, options, name, write, tare, run, build, tmp_path):
    source, _ = write(model, *options.split())
    file = tmp_path / "out" / tare("convert", source, "-o", tmp_path / "out", "--layout", "gguf")["files"][0]
    assert tensors_of(file)["blk.0.attn_q.weight"].tensor_type.name == name
    logits = []
    for each in (source, file):
        run(build / "tare_logits", each, "f32", tmp_path / "logits", *IDS)
        logits.append(numpy.fromfile(tmp_path / "logits", numpy.float32))
    with LlamaCpp() as engine:
        logits.append(engine.logits(file, IDS).ravel())
    own, theirs = (numpy.linalg.norm(each - logits[0]) / numpy.linalg.norm(logits[0]) for each in logits[1:])
    # Rounding again would give 0.1. Q4_1's minima are F16, and llama.cpp rounds inputs to 8 bits.
    assert own < (3e-3 if name == "Q4_1" else 1e-4)
    assert theirs < 0.02


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("qwen2", "--algo W4A16_NVFP4", "would ignore NVFP4's tensor scale"),
        ("llama", "--algo FP8_DYNAMIC", "none of its types"),
        ("llama", "--algo W4A16 --layout compressed-tensors --group-size 16", "none of its types"),
    ],
)
def test_convert_refuses_codes_that_do_not_fit(model, options, cause, write, tare, tmp_path):
    source, _ = write(model, *options.split())
    assert cause in tare("convert", source, "-o", tmp_path / "out", "--layout", "gguf", status=2)["error"]["cause"]


def test_llama_cpp_gives_gpt2_the_perplexity_that_eval_does(gpt2, tare, build, tmp_path):
    tare("quantize", gpt2, "-o", tmp_path, "--algo", "Q3_K_M", "--calib", "none")
    text = ROOT / "src" / "text" / "builtin" / "evaluation.txt"
    ((theirs, own),) = perplexities(build / "tare", gpt2 / "tokenizer.json", text, 1, tmp_path.glob("*.gguf"))
    assert own == pytest.approx(theirs, rel=0.01)
