"""Tiny models whose widths are multiples of 128, so that every scheme fits them, and the recipes to try on them."""

import expert_models
import recent_models
import tiny_models
from tiny_models import Tiny

SHAPE = {"hidden_size": 256, "num_hidden_layers": 2, "vocab_size": 384}
GROUPED = SHAPE | {"num_key_value_heads": 2, "head_dim": 64}
LATENT = {"q_lora_rank": 128, "kv_lora_rank": 128, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128}
ROUTED = {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2, "n_shared_experts": 1}

LLAMA = tiny_models.llama(**GROUPED, intermediate_size=384)
MISTRAL3 = tiny_models.mistral3(
    text_config=tiny_models.mistral(**GROUPED, intermediate_size=384), tie_word_embeddings=False
)
MIXTRAL = expert_models.mixtral(**GROUPED, intermediate_size=128)
LLAMA4 = expert_models.llama4_text(**GROUPED, intermediate_size=128, intermediate_size_mlp=256)

MODELS = {
    "wide-llama": Tiny(LLAMA),
    "wide-llama-f16": Tiny(LLAMA, dtype="float16"),
    "wide-llama-f32": Tiny(LLAMA, dtype="float32"),
    "wide-gpt2": Tiny(tiny_models.gpt2(n_embd=128, n_layer=2, n_head=2, vocab_size=384)),
    "wide-mistral3": Tiny(MISTRAL3),
    "wide-mistral3-f32": Tiny(MISTRAL3, dtype="float32"),
    "wide-mixtral": Tiny(MIXTRAL),
    "wide-mixtral-f32": Tiny(MIXTRAL, dtype="float32"),
    "wide-qwen3-moe": Tiny(expert_models.qwen3_moe(**GROUPED, moe_intermediate_size=128, num_experts=4)),
    "wide-deepseek": Tiny(
        expert_models.deepseek(
            **SHAPE | LATENT | ROUTED | {"num_hidden_layers": 3}, intermediate_size=384, moe_intermediate_size=128
        )
    ),
    "wide-llama4": Tiny(expert_models.LLAMA4 | {"text_config": LLAMA4}),
    "wide-gpt-oss": Tiny(expert_models.gpt_oss(**GROUPED, intermediate_size=128)),
}

DELTA = GROUPED | {"num_hidden_layers": 4, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
DELTA |= {"rope_parameters": recent_models.MROPE | {"mrope_section": [6, 5, 5]}, "intermediate_size": 256}
DELTA |= {"moe_intermediate_size": 128, "shared_expert_intermediate_size": 128, "num_experts": 4}
GEMMA4 = GROUPED | {"num_hidden_layers": 5, "global_head_dim": 128, "intermediate_size": 256}
EDGE = GEMMA4 | recent_models.EDGE | {"vocab_size_per_layer_input": 384}
GEMMA4 |= recent_models.KEYS_AS_VALUES
MIXTURE = SHAPE | ROUTED | {"intermediate_size": 256, "moe_intermediate_size": 128}
SPARSE = MIXTURE | LATENT | {"index_head_dim": 128, "index_n_heads": 32}
NEMOTRON = GROUPED | MIXTURE | {"mamba_num_heads": 64, "mamba_head_dim": 4, "ssm_state_size": 16}
NEMOTRON |= {"moe_shared_expert_intermediate_size": 256, "num_hidden_layers": 3, "hybrid_override_pattern": "ME*"}
RECENT = {
    "qwen3_next": recent_models.qwen3_next(**DELTA | {"rope_parameters": None}),
    "qwen3_5": recent_models.qwen3_5(recent_models.qwen3_5_text(**DELTA)),
    "qwen3_5_text": recent_models.qwen3_5_text(**DELTA),
    "qwen3_5_moe": recent_models.qwen3_5(recent_models.qwen3_5_moe_text(**DELTA)),
    "qwen3_5_moe_text": recent_models.qwen3_5_moe_text(**DELTA),
    "gemma4": recent_models.gemma4(recent_models.gemma4_text(**EDGE)),
    "gemma4_text": recent_models.gemma4_text(**GEMMA4 | recent_models.GEMMA_EXPERTS | {"moe_intermediate_size": 128}),
    "gemma4_unified": recent_models.gemma4_unified(recent_models.gemma4_unified_text(**GEMMA4)),
    "gemma4_unified_text": recent_models.gemma4_unified_text(**GEMMA4),
    "deepseek_v32": recent_models.deepseek_v32(**SPARSE),
    "glm_moe_dsa": recent_models.glm5(**SPARSE | {"num_hidden_layers": 3}, index_topk_pattern="FSF"),
    "glm4_moe": recent_models.glm4_moe(**GROUPED | MIXTURE, use_qk_norm=True, attention_bias=True),
    "glm4_moe_lite": recent_models.glm4_moe_lite(**MIXTURE | LATENT),
    "nemotron3": recent_models.nemotron3(**NEMOTRON),
    "nemotron3-latent": recent_models.nemotron3(**NEMOTRON, moe_latent_size=128),
    "minimax_m2": recent_models.minimax(
        **GROUPED, intermediate_size=128, rotary_dim=32, scoring_func="sigmoid", use_routing_bias=True
    ),
    "kimi_k25": recent_models.kimi(expert_models.deepseek(**MIXTURE | LATENT)),
}
MODELS |= {f"wide-{name}": Tiny(config) for name, config in RECENT.items()}


def rule(pattern, algo):
    return {"match": pattern, "quant_algo": algo}


SETTINGS = {
    "INT4": {"quant_algo": "W4A16", "group_size": 128, "has_zero_point": False},
    "INT8_STATIC": {"quant_algo": "W8A8_SQ_PER_CHANNEL"},
    "INT8_TOKEN": {"quant_algo": "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN"},
    "FP8_TOKEN": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
    "zeros": {"has_zero_point": True},
    "no_zeros": {"has_zero_point": False},
    "rows": {"group_size": -1},
    "g16": {"group_size": 16},
    "g32": {"group_size": 32},
    "g64": {"group_size": 64},
    "g128": {"group_size": 128},
    "mlp": {"scope": "mlp"},
    "experts": {"scope": "experts"},
    "best": {"method": "best"},
    "awq": {"method": "awq"},
    "kv": {"kv_cache_quant_algo": "FP8"},
    "kv4": {"kv_cache_quant_algo": "NVFP4"},
    "kv8": {"kv_cache_quant_algo": "INT8"},
    "no_attention": {"exclude_modules": ["*.1.self_attn*", "*.1.attn*"]},
    "no_experts": {"exclude_modules": ["*.1.*.experts*"]},
    "no_routed": {"exclude_modules": ["*.experts*"]},
    "no_shared": {"exclude_modules": ["*shared_expert*"]},
    "head": {"rules": [rule("lm_head", "FP8")]},
    "same_head": {"rules": [{"match": "lm_head"}]},
    "fp8_attention": {"rules": [rule("*attn*", "FP8")]},
    "rowwise_attention": {"rules": [rule("*attn*", "FP8_PER_CHANNEL_PER_TOKEN")]},
    "tiled_attention": {"rules": [rule("*attn*", "FP8_BLOCK_SCALES")]},
    "mxfp8_attention": {"rules": [rule("*attn*", "MXFP8")]},
    "fp8_experts": {"rules": [rule("*.1.*.experts*", "FP8")]},
}


def recipe(name):
    """For a name such as INT4+zeros+kv, of which each word is a row of SETTINGS, or else a quant_algo."""
    merged = {}
    for word in name.split("+"):
        for key, value in SETTINGS.get(word, {"quant_algo": word}).items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else value
    return merged
