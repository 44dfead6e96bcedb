"""Decodes the weights of SGLang's layers, to compare them with those of the same model loaded from floats."""

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E2M1 = torch.cat([E2M1, -E2M1])
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
# Both a scale and the float that it is compared with may have been rounded to BF16.
TOLERANCE = 2**-6


def unpack(words, bits):
    """The fields of each word along the last axis, the lowest first."""
    shifts = torch.arange(0, 8 * words.element_size(), bits, dtype=words.dtype)
    return ((words[..., None] >> shifts) & (2**bits - 1)).flatten(-2)


def unpack_awq(words):
    return unpack(words, 4).unflatten(-1, (-1, 8))[..., AWQ_ORDER].flatten(-2)


def spread(scales, like, widths=None):
    """A scale for each weight, from one for each tile, group, row or part of a fused layer."""
    scales = torch.exp2(scales.float() - 127) if scales.dtype == torch.uint8 else scales.float()
    if not scales.numel():  # AWQ's groups of a whole row leave none to a rank that has a part of the row.
        return torch.tensor(float("nan"))
    if scales.dim() < 2:
        parts = scales.reshape(-1, 1)
        widths = widths if widths and len(widths) == len(parts) else [len(like) // len(parts)] * len(parts)
        return parts.repeat_interleave(torch.tensor(widths), dim=0)
    is_tiled = like.dtype == torch.float8_e4m3fn and len(scales) < len(like)
    for axis, (count, size) in enumerate(zip(scales.shape, like.shape, strict=True)):
        if count not in (1, size):
            scales = scales.repeat_interleave(128 if is_tiled else size // count, axis).narrow(axis, 0, size)
    return scales


def decode_integers(tensors, shape):
    """From words of 32 bits, which hold several inputs or several outputs."""
    words = tensors.get("qweight", tensors.get("weight_packed"))
    scales = tensors.get("scales", tensors.get("weight_scale"))
    zeros = tensors.get("qzeros", tensors.get("weight_zero_point"))
    if words.dtype == torch.uint8:  # The fallback for experts that Marlin does not take.
        codes, zeros = unpack(words, 4), unpack(zeros.T, 4).T
    elif "qweight" in tensors and words.shape[1] < scales.shape[1]:
        codes, zeros, scales = unpack_awq(words).T, unpack_awq(zeros).T, scales.T
    else:
        if "qweight" in tensors or tensors.get("transposed"):
            words, scales = words.T, scales.T
            zeros = None if zeros is None or "qweight" in tensors else zeros.T  # Marlin takes GPTQ as symmetric.
        bits = 32 * words.shape[1] // shape[1]
        codes = unpack(words, bits)
        zeros = torch.tensor(2 ** (bits - 1)) if zeros is None else unpack(zeros.T, bits).T
    return (codes - spread(zeros.int(), codes)) * spread(scales, codes)


def decode(tensors, shape, widths=None):
    """The matrix [outputs, inputs] that a layer's tensors stand for. It may be padded beyond `shape`."""
    codes = tensors.get("weight", tensors.get("weight_packed"))
    if codes is None or codes.dtype == torch.int32:
        return decode_integers(tensors, shape)
    scales = tensors.get("weight_scale_inv", tensors.get("weight_scale"))
    if scales is None:
        return codes.float()
    if codes.dtype == torch.uint8:
        codes = E2M1[unpack(codes, 4).long()]
    values = codes.float() * spread(scales, codes, widths)
    # A fused layer has one such scale: the largest of its parts'.
    values *= tensors["weight_scale_2"].max() if "weight_scale_2" in tensors else 1
    values /= tensors["weight_global_scale"].max() if "weight_global_scale" in tensors else 1
    return values * tensors["pre_quant_scale"].float() if "pre_quant_scale" in tensors else values


def distance(values, expected):
    """The largest difference, as a share of the expected value."""
    if values.shape != expected.shape:
        return float("inf")
    expected = expected.float()
    return float(((values - expected).abs() / expected.abs().clamp(min=1e-4)).nan_to_num(float("inf")).max())


def distance_of_experts(values, expected, is_gated):
    """Kernels pad an expert's matrices, and some want the rows of `up` before those of `gate`."""
    cols = min(values.shape[1], expected.shape[1])
    rows = min(len(values), len(expected))
    whole = distance(values[:rows, :cols], expected[:rows, :cols])
    if whole <= TOLERANCE or not is_gated:
        return whole
    ours, theirs = (matrix.unflatten(0, (2, -1))[:, : rows // 2, :cols] for matrix in (values, expected))
    return min(whole, distance(ours, theirs), distance(ours.flip(0), theirs))


def own_tensors(module):
    return {name: tensor.data for name, tensor in module._parameters.items() if tensor is not None}


def expert_distances(module, reference):
    for prefix in ("w13_", "w2_"):
        stacks = {name.removeprefix(prefix): p for name, p in module._parameters.items() if name.startswith(prefix)}
        transposed = getattr(stacks.get("weight_packed"), "is_transposed", False)
        for expert, expected in enumerate(getattr(reference, f"{prefix}weight").data):
            tensors = {name: stack.data[expert] for name, stack in stacks.items() if stack is not None}
            values = decode(tensors | {"transposed": transposed}, expected.shape)
            yield distance_of_experts(values, expected, prefix == "w13_")


def absorbed_distance(module, reference):
    """Latent attention takes its own copy of kv_b_proj. It may round FP8 again, so a mean has to do."""
    scale = 1 if module.w_scale is None or module.w_kc.element_size() > 1 else module.w_scale
    if module.w_kc.shape != reference.w_kc.shape:
        return float("inf")
    error = float((module.w_kc.float() * scale - reference.w_kc).norm() / reference.w_kc.float().norm())
    return 0 if error < 2**-4 else error


def distances(model, reference, skipped):
    """For each module that holds weights, how far they are from those of its twin in `reference`."""
    twins = dict(reference.named_modules())
    for name, module in model.named_modules():
        if (twin := twins.get(name)) is None or name in skipped:
            continue
        tensors, expected = own_tensors(module), own_tensors(twin)
        if "w2_weight" in expected:
            yield name, max(expert_distances(module, twin))
        elif "weight" in expected and "workspace" not in tensors:
            values = decode(tensors, expected["weight"].shape, getattr(module, "logical_widths", None))
            yield name, distance(values, expected["weight"])
        if tensors.get("bias") is not None and "bias" in expected:
            yield f"{name}.bias", distance(tensors["bias"].float(), expected["bias"])
        if getattr(twin, "w_kc", None) is not None:
            yield f"{name}.w_kc", absorbed_distance(module, twin)
