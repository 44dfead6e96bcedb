"""`--method max` writes what nvidia-modelopt writes."""

import copy
import json
from fnmatch import fnmatchcase

import modelopt.torch.quantization as mtq
import pytest
import torch
from checkpoints import every_checkpoint, read_tensors
from modelopt.torch.export import export_hf_checkpoint
from transformers import AutoModelForCausalLM

CALIBRATED = ("input_scale", ".k_scale", ".v_scale")

pytestmark = pytest.mark.filterwarnings("ignore:To copy construct from a tensor")


def export_with_modelopt(source, algo, cache, ids, out):
    """Returns the names of the model's linears."""
    model = AutoModelForCausalLM.from_pretrained(source)
    linears = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    recipe = copy.deepcopy(getattr(mtq, f"{algo}_DEFAULT_CFG"))
    if cache:
        recipe = mtq.update_quant_cfg_with_kv_cache_quant(recipe, getattr(mtq, f"{cache}_KV_CFG")["quant_cfg"])
    mtq.quantize(model, recipe, lambda model: model(ids))
    export_hf_checkpoint(model, export_dir=out)
    return linears


def quantization_configs(folder, linears):
    """Both files' quantization entries, without the producer, and with the linears that their patterns exclude."""
    nested = json.loads((folder / "hf_quant_config.json").read_text())
    flat = json.loads((folder / "config.json").read_text())["quantization_config"]
    assert nested.pop("producer") == flat.pop("producer")
    for entry, key in ((nested["quantization"], "exclude_modules"), (flat, "ignore")):
        entry[key] = [name for name in linears if any(fnmatchcase(name, pattern) for pattern in entry[key])]
    return nested, flat


def assert_same_tensors(got, expected, calibration_tolerance):
    def headers(tensors):
        return {name: (value.dtype, value.shape) for name, value in tensors.items()}

    assert headers(got) == headers(expected)
    for name, value in expected.items():
        if name.endswith(CALIBRATED):
            assert got[name].item() == pytest.approx(value.item(), rel=calibration_tolerance), name
        else:
            differing = int((got[name].flatten().view(torch.uint8) != value.flatten().view(torch.uint8)).sum())
            assert differing == 0, name


@every_checkpoint
def test_checkpoint_is_modelopts(name, algo, cache, source, quantized, calibration_ids, tmp_path):
    linears = export_with_modelopt(source(name), algo, cache, calibration_ids, tmp_path)
    ours = quantized(name, algo, cache, "--method", "max")

    # Each side rounds its activations to BF16 in different places, and the differences grow from layer to layer.
    assert_same_tensors(read_tensors(ours), read_tensors(tmp_path), calibration_tolerance=0.04)
    assert quantization_configs(ours, linears) == quantization_configs(tmp_path, linears)
    # ModelOpt has transformers rewrite the rest of config.json; tare leaves it as it is.
    config = json.loads((ours / "config.json").read_text())
    del config["quantization_config"]
    assert config == json.loads((source(name) / "config.json").read_text())


@pytest.mark.parametrize("algo", ["NVFP4", "FP8"])
def test_calibration_in_f32_is_modelopts_closely(algo, source, quantized, calibration_ids, tmp_path):
    export_with_modelopt(source("llama-f32"), algo, "FP8", calibration_ids, tmp_path)
    ours = quantized("llama-f32", algo, "FP8", "--method", "max", "--compute", "f32")
    assert_same_tensors(read_tensors(ours), read_tensors(tmp_path), calibration_tolerance=1e-4)
