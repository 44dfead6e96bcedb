"""AutoAWQ's and GPTQModel's own code unpacks what tare packs, and tare unpacks what they pack."""

import functools
import importlib
import importlib.util
import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from checkpoints import read_tensors, relative_error
from expert_models import rewrite

MODEL = "wide-llama-f16"


def import_alone(package, *modules):
    """Without the package's own start-up code, which imports all its models and patches transformers."""
    parents = [package, f"{package}.models"]
    for name in parents:
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    sys.modules[package].DEBUG_ON = False
    absent = [name for name in ("device_smi", "logbar", "pcre", "threadpoolctl") if not importlib.util.find_spec(name)]
    sys.modules.update({name: MagicMock(__name__=name) for name in absent})  # None of them touches a number.
    imported = [importlib.import_module(f"{package}.{module}") for module in modules]
    for name in absent:
        del sys.modules[name]
    return SimpleNamespace(**{key: value for module in imported for key, value in vars(module).items()})


@pytest.fixture(scope="module")
def awq():
    return import_alone("awq", "modules.linear", "utils.packing_utils", "quantize.quantizer")


@pytest.fixture(scope="module")
def gptq():
    return import_alone("gptqmodel", "utils.model", "nn_modules.qlinear.torch", "quantization.quantizer")


@pytest.fixture
def decoded(tare, tmp_path):
    def tensors_of(folder):
        tare("convert", folder, "-o", tmp_path / "plain", "--layout", "plain", "--overwrite")
        return read_tensors(tmp_path / "plain")

    return tensors_of


def packed_linears(folder):
    tensors = read_tensors(folder)
    modules = [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]
    assert len(modules) == 14
    return {
        module: {name.rpartition(".")[2]: value for name, value in tensors.items() if name.startswith(f"{module}.")}
        for module in modules
    }


@pytest.mark.parametrize(
    ("layout", "recipe", "group"),
    [("awq", "W4A16_AWQ", 128), ("awq", "W4A16_AWQ+g32", 32), ("awq", "INT4", 128), ("llm-awq", "W4A16_AWQ+g64", 64)],
)
def test_autoawq_decodes_ours(layout, recipe, group, awq, written, decoded):
    folder = written(MODEL, layout, recipe)["folder"]
    plain = decoded(folder)
    for module, parts in packed_linears(folder).items():
        theirs = awq.dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"], 4, group)
        assert torch.equal(theirs.T, plain[f"{module}.weight"]), module


def gptq_linear(gptq, config, outputs, inputs):
    settings = {key: config[key] for key in ("bits", "group_size", "sym", "desc_act")}
    return gptq.TorchLinear(**settings, in_features=inputs, out_features=outputs).eval()


@pytest.mark.parametrize(
    "recipe",
    [
        "INT4",
        "INT4+zeros+g32",
        "INT4+rows",
        "W8A16",
        "W8A16+g64",
        "W8A16+g64+zeros",
        "W3A16",
        "W3A16+zeros",
        "W2A16+g32",
    ],
)
def test_gptqmodel_decodes_ours(recipe, gptq, written, source, decoded):
    folder = written(MODEL, "gptq", recipe, "--method", "mse")["folder"]
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    plain, original = decoded(folder), read_tensors(source(MODEL))
    for module, parts in packed_linears(folder).items():
        weight = plain[f"{module}.weight"]
        linear = gptq_linear(gptq, config, *weight.shape)
        linear.load_state_dict(parts)
        if config["checkpoint_format"] == "gptq":
            gptq.convert_gptq_v1_to_v2_format_module(linear, config["bits"], torch.int32)
        assert torch.equal(linear.dequantize_weight().T, weight), module
        assert (
            relative_error(weight, original[f"{module}.weight"]) < {2: 0.45, 3: 0.25, 4: 0.13, 8: 0.01}[config["bits"]]
        )


def pack_with(pack, source, out, **config):
    """pack(weight) gives the tensors to store and the weight that they stand for. Returns those weights."""
    expected = {}

    def change(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            parts, expected[name] = pack(tensors.pop(name))
            tensors |= {name.removesuffix("weight") + leaf: value for leaf, value in parts.items()}
        return tensors

    rewrite(source, out, change, **config)
    return expected


def linear_of(weight):
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight
    return linear


def assert_same_weights(got, expected):
    assert len(expected) == 14
    for name, weight in expected.items():
        assert torch.equal(got[name], weight), name


def pack_awq(awq, version, group, weight):
    settings = SimpleNamespace(group_size=group, w_bit=4, zero_point=True)
    rounded, scales, zeros = awq.AwqQuantizer.pseudo_quantize_tensor(settings, weight)
    if version == "gemm":
        scales, zeros = scales.T.contiguous(), zeros.T.contiguous()
    kind = {"gemm": awq.WQLinear_GEMM, "gemv": awq.WQLinear_GEMV, "gemv_fast": awq.WQLinear_GEMVFast}[version]
    return kind.from_linear(linear_of(rounded), 4, group, scales=scales, zeros=zeros).state_dict(), rounded


@pytest.mark.parametrize(("version", "group"), [("gemm", 128), ("gemv", 32), ("gemv_fast", 64)])
def test_reads_autoawqs(version, group, awq, source, tare, decoded, tmp_path):
    out, settings = tmp_path / "awq", {"bits": 4, "group_size": group, "zero_point": True}
    config = settings | {"quant_method": "awq", "version": version}
    pack = functools.partial(pack_awq, awq, version, group)
    expected = pack_with(pack, source(MODEL), out, quantization_config=config)
    assert tare("verify", out, "--against", source(MODEL))["ok"]
    assert_same_weights(decoded(out), expected)

    # llm-awq stores the same tensors, in the last packing under another name, and its config names no packing.
    def rename(tensors):
        zeros = "scaled_zeros" if version == "gemv_fast" else "qzeros"
        return {name.replace("qzeros", zeros): value for name, value in tensors.items()}

    older = rewrite(out, tmp_path / "llm-awq", rename, quantization_config=None)
    (older / "quantize_config.json").write_text(json.dumps(settings))
    assert_same_weights(decoded(older), expected)

    tare("convert", older, "-o", tmp_path / "gemm", "--layout", "awq")
    for module, parts in packed_linears(tmp_path / "gemm").items():
        theirs = awq.dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"], 4, group)
        assert torch.equal(theirs.T, expected[f"{module}.weight"]), module


def pack_gptq(gptq, config, weight):
    (outputs, inputs), group = weight.shape, config["group_size"]
    order = torch.arange(inputs)
    if config["desc_act"]:
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs))
    quantizer = gptq.Quantizer(gptq.QuantizeConfig(bits=config["bits"], sym=config["sym"], offload_to_disk=False))
    quantizer.configure(perchannel=True)
    quantizer.find_params(weight[:, order].reshape(-1, group).float(), weight=True)
    scales, zeros = quantizer.scale.view(outputs, -1), quantizer.zero.view(outputs, -1)

    linear = gptq_linear(gptq, config, outputs, inputs)
    linear.pack_original(linear_of(weight), scales, zeros, (order.argsort() // group).int())
    rounded = linear.dequantize_weight().T
    if config["checkpoint_format"] == "gptq":
        gptq.convert_gptq_v2_to_v1_format_module(linear, quantizer.qcfg)
    return {leaf: getattr(linear, leaf) for leaf in ("qweight", "qzeros", "scales", "g_idx")}, rounded


@pytest.mark.parametrize("stored", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(
    ("bits", "sym", "desc_act"),
    [(4, True, False), (4, False, False), (4, False, True), (8, True, True), (8, False, False), (3, True, False)],
)
def test_reads_gptqmodels(stored, bits, sym, desc_act, gptq, source, tare, decoded, tmp_path):
    config = {"quant_method": "gptq", "checkpoint_format": stored, "group_size": 64}
    config |= {"bits": bits, "sym": sym, "desc_act": desc_act}
    out = tmp_path / "gptq"
    expected = pack_with(functools.partial(pack_gptq, gptq, config), source(MODEL), out, quantization_config=config)
    assert tare("verify", out, "--against", source(MODEL))["ok"]
    assert_same_weights(decoded(out), expected)

    tare("convert", out, "-o", tmp_path / "converted", "--layout", "compressed-tensors")
    assert_same_weights(decoded(tmp_path / "converted"), expected)
