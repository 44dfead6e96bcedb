"""Tiny seeded mixtures of experts, and the forms in which they are saved."""

import json
import shutil

import torch
from checkpoints import read_tensors
from safetensors.torch import save_file
from tiny_models import FULL, SLIDING, Tiny, family

SHAPE = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 512}
GROUPED = SHAPE | {"num_key_value_heads": 2, "head_dim": 16, "num_experts_per_tok": 2}
YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32, "mscale": 1.3, "mscale_all_dim": 0.8}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

mixtral = family("mixtral", "MixtralForCausalLM", **GROUPED, intermediate_size=48, num_local_experts=4)
qwen3_moe = family(
    "qwen3_moe", "Qwen3MoeForCausalLM", **GROUPED, intermediate_size=96, moe_intermediate_size=32, num_experts=6
)
deepseek = family(
    "deepseek_v3",
    "DeepseekV3ForCausalLM",
    **SHAPE,
    **{"num_key_value_heads": 4, "q_lora_rank": 48, "kv_lora_rank": 32, "v_head_dim": 20},
    **{"qk_nope_head_dim": 24, "qk_rope_head_dim": 16, "intermediate_size": 160, "moe_intermediate_size": 48},
    **{"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3, "first_k_dense_replace": 1},
    **{"topk_method": "noaux_tc", "scoring_func": "sigmoid"},
)
llama4_text = family(
    "llama4_text",
    "Llama4ForCausalLM",
    **GROUPED | {"num_hidden_layers": 4, "num_experts_per_tok": 1},
    **{"intermediate_size": 48, "intermediate_size_mlp": 96, "num_local_experts": 4, "pad_token_id": 0},
    **{"attention_chunk_size": 20, "floor_scale": 8, "attn_scale": 0.4},
)
gpt_oss = family("gpt_oss", "GptOssForCausalLM", **GROUPED, intermediate_size=96, num_local_experts=4, sliding_window=9)

LLAMA4_TOWER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
LLAMA4_TOWER |= {"image_size": 56, "vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32}
LLAMA4 = {"model_type": "llama4", "architectures": ["Llama4ForConditionalGeneration"], "vision_config": LLAMA4_TOWER}

CONFIGS = {
    "mixtral": mixtral(sliding_window=20),
    "qwen3-moe": qwen3_moe(norm_topk_prob=True),
    "qwen3-moe-mixed": qwen3_moe(mlp_only_layers=[1], use_sliding_window=True, sliding_window=9, attention_bias=True),
    "qwen3-moe-every-other": qwen3_moe(decoder_sparse_step=2, moe_intermediate_size=64, tie_word_embeddings=True),
    "deepseek": deepseek(rope_scaling=YARN, n_shared_experts=2, rms_norm_eps=1e-2),
    "deepseek-plain": deepseek(
        q_lora_rank=None, rope_interleave=False, n_group=1, topk_group=1, norm_topk_prob=False, attention_bias=True
    ),
    "llama4": LLAMA4 | {"text_config": llama4_text(rope_scaling=LLAMA3 | {"original_max_position_embeddings": 32})},
    "llama4-maverick": llama4_text(interleave_moe_layer_step=2, use_qk_norm=False, no_rope_layers=[1, 0, 1, 0]),
    "llama4-two-experts": llama4_text(num_experts_per_tok=2, attn_temperature_tuning=False, intermediate_size=32),
    "gpt-oss": gpt_oss(swiglu_limit=1.5),
    "gpt-oss-layer-types": gpt_oss(layer_types=[FULL, SLIDING, SLIDING], intermediate_size=64),
}


def rewrite(source, out, change, **config_changes):
    """A copy of a checkpoint, with its tensors put through `change`."""
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("*.safetensors*"))
    tensors = change(read_tensors(source))
    save_file({name: value.contiguous().clone() for name, value in tensors.items()}, out / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | config_changes))
    return out


def is_stack(name):
    return name.endswith((".experts.gate_up_proj", ".experts.down_proj"))


def turned(tensors):
    return {name: value.mT if is_stack(name) else value for name, value in tensors.items()}


def unstacked(alternating):
    """From [experts, inputs, outputs] to a tensor each."""

    def change(tensors):
        result = {}
        for name, stack in tensors.items():
            if not is_stack(name.removesuffix("_bias")):
                result[name] = stack
                continue
            leaf = "bias" if name.endswith("_bias") else "weight"
            for expert, rows in enumerate(stack if leaf == "bias" else stack.mT):
                parts = {"down_proj": rows}
                if "gate_up_proj" in name:
                    gate, up = (rows[0::2], rows[1::2]) if alternating else rows.chunk(2)
                    parts = {"gate_proj": gate, "up_proj": up}
                result |= {f"{name.rpartition('.')[0]}.{expert}.{part}.{leaf}": v for part, v in parts.items()}
        return result

    return change


def in_fp8_tiles(tensors, rows, columns):
    """Returns the checkpoint as DeepSeek would publish it, and its values as BF16."""
    stored, decoded = {}, dict(tensors)
    for name, value in tensors.items():
        if "_proj" not in name or value.ndim < 2:
            stored[name] = value
            continue
        tiles = (*value.shape[:-2], -(-value.shape[-2] // rows), -(-value.shape[-1] // columns))
        scales = value.abs().max().float() / 448 * (1 + torch.rand(tiles))
        spread = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        spread = spread[..., : value.shape[-2], : value.shape[-1]]
        stored[name], stored[f"{name}_scale_inv"] = (value / spread).to(torch.float8_e4m3fn), scales
        decoded[name] = (stored[name].float() * spread).bfloat16()
    return stored, decoded


MODELS = {name: Tiny(config) for name, config in CONFIGS.items()}
MODELS |= {f"{name}-as-held": Tiny(config, original_format=False) for name, config in CONFIGS.items()}
