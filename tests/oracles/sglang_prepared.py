"""Decodes a linear as SGLang leaves it for its kernels, after the steps that follow load_weights."""

import torch
from sglang.srt.layers.quantization.marlin_utils import marlin_permute_scales
from sglang_weights import E2M1, decode, own_tensors, spread, unpack, unpack_awq

# Marlin widens FP8 and FP4 codes without mending their exponents, and has the scales make up for it.
FP8_FACTORS = {torch.float16: 2.0**8, torch.bfloat16: 2.0**120}
FP4_FACTORS = {torch.float16: 2.0**7, torch.bfloat16: 2.0**119}


def first(tensors, *names):
    return next((tensors[name] for name in names if name in tensors and tensors[name].numel()), None)


def unpermuted(scales, is_grouped):
    """[outputs, groups], from Marlin's order."""
    places = torch.arange(scales.numel()).view(scales.shape)
    order = marlin_permute_scales(places, 2, scales.shape[1], 1 if is_grouped else -1)
    return scales.flatten()[order.flatten().argsort()].view(scales.shape).T


def from_marlin(tensors, element):
    words, scales = first(tensors, "weight", "qweight", "weight_packed"), first(tensors, "weight_scale", "scales")
    outputs = scales.shape[1]
    bits = 2 * words.shape[1] // outputs
    codes = unpack(words.view(-1, outputs).T, bits)
    if element == torch.int32:
        zeros = first(tensors, "weight_zero_point", "qzeros")
        codes = codes - (2 ** (bits - 1) if zeros is None else spread(unpermuted(unpack_awq(zeros), True), codes))
    elif element == torch.float8_e4m3fn:
        codes, scales = codes.to(torch.uint8).view(element).float(), scales.float() / FP8_FACTORS[scales.dtype]
    else:
        codes = E2M1[codes.long()]
        if (whole := tensors.get("weight_global_scale")) is None:
            scales = scales.float()
        else:
            scales = (scales.view(torch.uint8).short() << 7).view(torch.float16).float() / 2**7
            scales *= whole.float() / FP4_FACTORS[whole.dtype]
        scales = scales.view(-1, 4)[:, [0, 2, 1, 3]].view(-1, outputs)
    return codes * spread(unpermuted(scales, len(scales) > 1), codes)


def from_blackwell(tensors):
    """NVFP4, whose scales are in tiles of 128 by 4, and whose product is multiplied by alpha."""
    codes, scales = (
        first(tensors, "weight", "weight_packed"),
        first(tensors, "weight_scale_interleaved", "weight_scale"),
    )
    scales = scales.view(len(scales) // 128, -1, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(scales.shape)
    input_factor = first(tensors, "input_scale_inv", "input_global_scale")
    whole = tensors["alpha"] * (1 if input_factor is None else input_factor)
    parts = {"weight": codes, "weight_scale": scales[: len(codes), : codes.shape[1] // 8], "weight_scale_2": whole}
    return decode(parts | {name: tensors[name] for name in ["pre_quant_scale"] if name in tensors}, None)


def prepared_values(module, element, shape):
    """`element` is the type that its codes had when they were loaded."""
    tensors = own_tensors(module)
    codes = first(tensors, "weight", "qweight", "weight_packed")
    if codes.dtype == torch.int32 and codes.shape[0] != shape[1]:  # Else AWQ's own kernel reads them as stored.
        values = from_marlin(tensors, element)
    elif "alpha" in tensors:
        values = from_blackwell(tensors)
    else:
        scales = first(tensors, "weight_scale_inv", "weight_scale")
        if scales is not None and scales.dtype == torch.int32:  # DeepGEMM's exponents, for each row.
            tensors["weight_scale_inv"] = unpack(scales, 8).to(torch.uint8)[:, : -(-shape[1] // 128)]
        values = decode(tensors | ({} if codes.is_contiguous() else {"weight": codes.T}), shape)
    return values[: shape[0], : shape[1]]


def element_of(module):
    return first(own_tensors(module), "weight", "qweight", "weight_packed").dtype
