"""Tells the true faults of a load in vLLM from the false alarms of vllm_load.py, and finds those that it cannot see."""

import math
import re

import torch
from vllm.model_executor.layers.attention import Attention
from vllm.platforms import current_platform

FALSE_ALARMS = [
    r".*\.tid2eid: torch.int64 cast to torch.int32",  # These number the experts.
    # Phi-4-multimodal's towers are not built here, and vLLM reads its adapters from their own folders.
    r"(model\.embed_tokens_extend\.|.*\.lora_[AB]\.)\S*: only 0 of",
    # The tool watches parameters, and Gemma 4's layer_scalar is a buffer.
    r".*\.layer_scalar: only 0 of",
    # Llama 4 puts these aside and copies them last. One that never arrived would be a parameter that was never loaded.
    r"(vision_model|multi_modal_projector|language_model\.\S*\.feed_forward\.experts\.\S*scale)\S*: only 0 of",
]


def is_padded(layer):
    sizes = getattr(layer, "moe_config", None)
    return sizes is not None and (sizes.hidden_dim, sizes.intermediate_size_per_partition) != (
        sizes.hidden_dim_unpadded,
        sizes.intermediate_size_per_partition_unpadded,
    )


def is_false_alarm(problem, layers, stated, ranks):
    if used := re.search(r": only (\d+) of (\d+) elements used", problem):
        # The other ranks take the rest. GPT-OSS's experts are cut at whole blocks, which leaves the last rank less.
        is_uneven = ranks > 1 and stated["model_type"] == "gpt_oss" and ".experts." in problem
        if int(used[1]) * ranks >= int(used[2]) or (is_uneven and int(used[1]) > 0):
            return True
    if re.match(r"\S*\.experts\.\S*\.qzeros: only 0 of", problem):
        return stated["quantization_config"].get("sym", False)  # Triton's kernel has the one zero point built in.
    if missing := re.match(r"(.*)\.(w13|w2)_(\w+): (\d+) of (\d+) elements never loaded", problem):
        experts = layers[missing[1]]
        if missing[3] in ("input_scale", "input_global_scale"):
            return getattr(experts.quant_method, "use_a16", False)  # Their inputs stay floats.
        return is_padded(experts) and int(missing[4]) < int(missing[5])  # The kernel's padding stays 0.
    return any(re.match(pattern, problem) for pattern in FALSE_ALARMS)


def kernels(layers):
    """The names of the kernels that vLLM chose."""
    owners = [owner for layer in layers.values() for owner in (layer.quant_method, getattr(layer, "scheme", layer))]
    parts = [part if isinstance(part, type) else type(part) for owner in owners for part in vars(owner).values()]
    return sorted({part.__name__ for part in parts if re.search("LinearKernel$|Experts", part.__name__)})


def attention_kernels(model):
    """For each that vLLM chose, whether it rounds the queries to FP8."""
    layers = (layer for layer in model.modules() if isinstance(layer, Attention))
    return {type(layer.impl).__name__: layer.query_quant is not None for layer in layers}


def lost_cache_scales(stored, layers):
    """Each stored scale must be in force in the attention of its layer, which has rounded it to the model's type."""
    attentions = {number(name): layer for name, layer in layers.items() if isinstance(layer, Attention)}
    for name, scale in stored.items():
        if name.endswith((".k_scale", ".v_scale")):
            attention = attentions[number(name)]
            loaded = getattr(attention, "_" + name.rpartition(".")[2])
            if attention.kv_cache_dtype == "auto":
                yield f"{name}: the cache is not quantized"
            elif not math.isclose(loaded.max(), scale, rel_tol=2**-8):
                yield f"{name}: {float(scale):g} became {float(loaded.max()):g}"


def number(name):
    return re.search(r"\.(\d+)\.", name)[1]


def rows_out_of_order(stored, model):
    """Llama 4's loader reorders the rows of each head of queries and keys, so it must move all that goes with a row."""
    reorder = getattr(getattr(model, "language_model", model), "permute_qk_weight_for_rotary", None)
    for name, tensor in stored.items() if reorder else ():
        goes_by_rows = re.search(r"self_attn\.[qk]_proj\.(qweight|weight_zero_point)$", name)
        if goes_by_rows and reorder(name, tensor)[1].equal(tensor):
            yield f"{name}: its rows stay in their stored order"


def coarser_inputs(stated, chosen):
    """These kernels round inputs to MXFP4, which only a checkpoint with 4-bit inputs was made for."""
    groups = stated.get("quantization_config", {}).get("config_groups", {}).values()
    if not any((group.get("input_activations") or {}).get("num_bits") == 4 for group in groups):
        for kernel in {"FlashInferMxFp4LinearKernel", "CutlassExpertsMxfp4"}.intersection(chosen):
            yield f"{kernel} rounds the inputs to 4 bits"


def shifted_tiles(layers):
    """The fp8 layout's loader lets a part of a fused layer end inside a tile, though its kernels know of no parts."""
    for name, layer in layers.items():
        if getattr(layer, "allow_fp8_block_shape_mismatch", False) and hasattr(layer, "weight_scale_inv"):
            sizes = layer.output_partition_sizes
            if any(size % 128 for size in (sizes if layer.tp_size > 1 else sizes[:-1])):
                yield f"{name}: the scales of {sizes} rows do not line up with its tiles"


def uncompiled_kernels(chosen, float_type):
    """The first product would raise an error: no kernel takes F32, and CUTLASS has INT8 only up to Hopper."""
    if chosen and float_type == torch.float32:
        yield f"{chosen[0]} is not compiled for F32"
    if "CutlassInt8LinearKernel" in chosen and current_platform.has_device_capability(100):
        yield "CutlassInt8LinearKernel is not compiled for this GPU"


def true_problems(report, audit, stated, ranks):
    return [
        *(problem for problem in report["problems"] if not is_false_alarm(problem, audit.layers, stated, ranks)),
        *lost_cache_scales(audit.stored, audit.layers),
        *rows_out_of_order(audit.stored, audit.model),
        *coarser_inputs(stated, report["kernels"]),
        *shifted_tiles(audit.layers),
        *uncompiled_kernels(report["kernels"], audit.config.model_config.dtype),
    ]
