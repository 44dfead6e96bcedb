"""Checkpoints written by the real ModelOpt and llm-compressor."""

import copy
import shutil
from unittest import mock

import torch
from tiny_models import auto_class
from transformers import AutoConfig, PreTrainedTokenizerFast


def load(source, **options):
    return auto_class(AutoConfig.from_pretrained(source)).from_pretrained(source, **options)


def copy_tokenizer(source, out):
    for file in source.glob("tokenizer*"):
        shutil.copy(file, out)


def export_with_modelopt(source, recipe, cache, ids, out, before_export=lambda model: None, **changes):
    """`recipe` and `cache` name ModelOpt's configs, less their endings. Returns the names of the model's linears."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = load(source)
    linears = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    config = copy.deepcopy(getattr(mtq, f"{recipe}_CFG", None) or getattr(mtq, f"{recipe}_DEFAULT_CFG")) | changes
    if cache:
        config = mtq.update_quant_cfg_with_kv_cache_quant(config, getattr(mtq, f"{cache}_KV_CFG")["quant_cfg"])
    mtq.quantize(model, config, lambda model: model(ids))
    before_export(model)
    export_hf_checkpoint(model, export_dir=out)
    copy_tokenizer(source, out)
    return linears


def modifiers(scheme, method):
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform import AWQModifier, SmoothQuantModifier

    settings = {"targets": "Linear", "scheme": scheme, "ignore": ["lm_head", r"re:.*mlp\.gate$"]}
    if method == "kv":
        settings["kv_cache_scheme"] = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
    if method == "gptq":
        return [GPTQModifier(**settings)]
    smoothers = {"awq": [AWQModifier(n_grid=4)], "smoothquant": [SmoothQuantModifier()]}
    return [*smoothers.get(method, []), QuantizationModifier(**settings)]


def export_with_llm_compressor(source, scheme, method, ids, out):
    export_recipe(source, modifiers(scheme, method), ids, out)


def export_recipe(source, recipe, ids, out, before_saving=lambda model: None):
    from datasets import Dataset
    from llmcompressor import oneshot

    model = load(source)
    data = Dataset.from_dict({"input_ids": ids.tolist(), "attention_mask": torch.ones_like(ids).tolist()})
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"), pad_token="<|endoftext|>")
    # Its AWQ pins memory, which takes an NVIDIA driver.
    with mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor):
        oneshot(model, processor=tokenizer, dataset=data, recipe=recipe, batch_size=len(ids))
    before_saving(model)
    model.save_pretrained(out, save_compressed=True)
    copy_tokenizer(source, out)
