"""Stand-ins for the kernels that SGLang runs while it loads. They keep the kernels' checks, and reorder nothing."""

from types import SimpleNamespace
from typing import NamedTuple

import torch
from sglang_weights import decode_integers, unpack_awq


class ScalarType(NamedTuple):
    name: str
    size_bits: int


SCALAR_TYPES = {"uint4": 4, "uint4b8": 4, "float4_e2m1f": 4, "uint8": 8, "uint8b128": 8, "float8_e4m3fn": 8}
STAND_INS = {"scalar_types": SimpleNamespace(**{name: ScalarType(name, bits) for name, bits in SCALAR_TYPES.items()})}


def stands_in_for(*names):
    def register(function):
        STAND_INS.update(dict.fromkeys(names, function))
        return function

    return register


def require_marlin_tiles(inputs, outputs):
    """Those of the product, which follows every repacking (thread_config_t in gptq_marlin.cuh)."""
    if (inputs % 128 or outputs % 64) and (inputs % 64 or outputs % 128):
        raise RuntimeError(f"Marlin has no tile that divides {outputs} outputs and {inputs} inputs")


@stands_in_for("gptq_marlin_repack")
def keep_gptq_order(codes, _order, out, inputs, outputs, bits):
    require_marlin_tiles(inputs, outputs)
    assert codes.shape == (inputs * bits // 32, outputs)
    out.copy_(codes.view(out.shape))


@stands_in_for("awq_marlin_repack")
def take_gptq_order(out, codes, inputs, outputs, bits):
    require_marlin_tiles(inputs, outputs)
    assert codes.shape == (inputs, outputs * bits // 32)
    fields = unpack_awq(codes).unflatten(0, (-1, 8)) << torch.arange(0, 32, 4, dtype=torch.int32)[:, None]
    out.copy_(fields.sum(1, dtype=torch.int32).view(out.shape))


@stands_in_for("get_num_sms", "trtllm_fused_moe_workspace_size")
def any_size(*_, **__):
    return 128


@stands_in_for("ceil_div")
def divide_up(count, size):
    return -(-count // size)


@stands_in_for("per_tensor_quant_fp8")
def round_to_fp8(values, out, scale):
    out.copy_((values.float() / scale).clamp(-448, 448))


@stands_in_for("awq_dequantize")
def decode_awq(out, codes, scales, zeros):
    out.copy_(decode_integers({"qweight": codes, "scales": scales, "qzeros": zeros}, None).T)


def require_row_blocks(rows):
    if rows % 32:
        raise RuntimeError(f"FlashInfer shuffles rows in blocks of 32, and got {rows}")


@stands_in_for("_maybe_get_cached_w3_w1_permute_indices", "get_w2_permute_indices_with_cache")
def same_row_order(_cache, matrix, *_, **__):
    require_row_blocks(len(matrix))
    return torch.arange(len(matrix))


@stands_in_for("get_reorder_rows_for_gated_act_gemm_row_indices", "get_shuffle_matrix_a_row_indices")
@stands_in_for("get_shuffle_matrix_sf_a_row_indices")
def row_numbers(matrix, *_, **__):
    return torch.arange(len(matrix))


@stands_in_for("reorder_rows_for_gated_act_gemm", "shuffle_matrix_a", "convert_to_block_layout")
def same_matrix(matrix, *_, **__):
    return matrix


@stands_in_for("block_scale_interleave", "nvfp4_block_scale_interleave")
def pad_scales(scales):
    """The kernel pads them to tiles of 128 by 4, and gives them as one row."""
    return torch.nn.functional.pad(scales, (0, -scales.shape[-1] % 4, 0, -scales.shape[-2] % 128)).flatten()


@stands_in_for("prepare_bf16_fp4_weights")
def same_weights(codes, scales, tensor_scale, **_):
    return codes, scales, tensor_scale


@stands_in_for("get_mn_major_tma_aligned_packed_ue8m0_tensor")
def pack_exponents(scales):
    """Four to a word. They are powers of two."""
    exponents = (scales.view(torch.int32) >> 23).to(torch.uint8)
    return torch.nn.functional.pad(exponents, (0, -scales.shape[-1] % 4)).view(torch.int32).mT.contiguous().mT


@stands_in_for("get_tma_aligned_size")
def align_to_16_bytes(count, size):
    return count + -count % (16 // size)
