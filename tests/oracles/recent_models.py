"""Tiny seeded models of the families with linear, sparse or shared attention, and of the mixtures beside them."""

import tiny_models
from expert_models import YARN, deepseek, mixtral
from tiny_models import FULL, SLIDING, Tiny, family

SHAPE = tiny_models.SHAPE | {"num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
LINEAR = "linear_attention"
DELTA = SHAPE | {"num_hidden_layers": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 20, "linear_value_head_dim": 24}
SHARED = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED |= {"shared_expert_intermediate_size": 48}
MROPE = {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "num_position_embeddings": 16}

qwen3_next = family("qwen3_next", "Qwen3NextForCausalLM", **DELTA, **SHARED, intermediate_size=96)
qwen3_5_text = family("qwen3_5_text", "Qwen3_5ForCausalLM", **DELTA, intermediate_size=96, rope_parameters=MROPE)
qwen3_5_moe_text = family("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", **DELTA, **SHARED, rope_parameters=MROPE)


def qwen3_5(text, **changes):
    architecture = text["architectures"][0].replace("CausalLM", "ConditionalGeneration")
    tower = QWEN_TOWER | {"out_hidden_size": text["hidden_size"]}
    kind = {"model_type": text["model_type"].removesuffix("_text"), "architectures": [architecture]}
    return kind | {"text_config": text, "vision_config": tower} | changes


GEMMA = SHAPE | {"intermediate_size": 96, "sliding_window": 9, "global_head_dim": 48, "num_hidden_layers": 5}
GEMMA |= {"layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL]}
PER_LAYER = {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": tiny_models.VOCABULARY}
EDGE = PER_LAYER | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "final_logit_softcapping": 8.0}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 48}
GEMMA_ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 50.0},
    FULL: {"rope_type": "proportional", "rope_theta": 300.0, "partial_rotary_factor": 0.5, "factor": 2.0},
}
GEMMA_TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA_TOWER |= {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16}

gemma4_text = family("gemma4_text", "Gemma4ForCausalLM", **GEMMA, hidden_size_per_layer_input=0)
gemma4_unified_text = family("gemma4_unified_text", "Gemma4UnifiedForCausalLM", **GEMMA)


def gemma4(text):
    kind = {"model_type": "gemma4", "architectures": ["Gemma4ForConditionalGeneration"]}
    return kind | {"text_config": text, "vision_config": GEMMA_TOWER, "audio_config": None}


def gemma4_unified(text):
    kind = {"model_type": "gemma4_unified", "architectures": ["Gemma4UnifiedForConditionalGeneration"]}
    embedder = {"mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 16, "patch_size": 4}
    return kind | {"text_config": text, "vision_config": embedder, "audio_config": None}


def like_deepseek(model_type, architecture, **shape):
    return lambda **changes: deepseek(model_type=model_type, architectures=[architecture]) | shape | changes


# With fewer heads, keys often tie at a score of 0, and implementations may then keep different ones.
INDEXER = {"index_n_heads": 24, "index_head_dim": 24, "index_topk": 20}
deepseek_v32 = like_deepseek("deepseek_v32", "DeepseekV32ForCausalLM", **INDEXER)
glm5 = like_deepseek("glm_moe_dsa", "GlmMoeDsaForCausalLM", **INDEXER, num_hidden_layers=4)
glm4_moe_lite = like_deepseek("glm4_moe_lite", "Glm4MoeLiteForCausalLM")
ROUTED = {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2, "routed_scaling_factor": 1.5}
ROUTED |= {"moe_intermediate_size": 48}
glm4_moe = family("glm4_moe", "Glm4MoeForCausalLM", **SHAPE, **ROUTED, intermediate_size=96)


def minimax(**changes):
    return mixtral(model_type="minimax_m2", architectures=["MiniMaxM2ForCausalLM"], head_dim=32) | changes


def nemotron3(**changes):
    experts = ROUTED | {"moe_shared_expert_intermediate_size": 96, "hybrid_override_pattern": "ME*EM"}
    return tiny_models.nemotron_h(**experts | changes)


def kimi(text):
    kind = {"model_type": "kimi_k25", "architectures": ["KimiK25ForConditionalGeneration"]}
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    tower |= {"pos_emb_height": 4, "pos_emb_width": 4}
    rest = {"vision_config": tower, "projection_hidden_size": 32, "tie_word_embeddings": False}
    return kind | {"text_config": text | {"model_type": "kimi_k2"}} | rest


CONFIGS = {
    "qwen3_next": qwen3_next(mlp_only_layers=[1], attention_bias=True, rms_norm_eps=1e-2),
    "qwen3_next-others": qwen3_next(
        norm_topk_prob=False, full_attention_interval=2, linear_conv_kernel_dim=2, linear_num_key_heads=4
    ),
    "qwen3_5_text": qwen3_5_text(layer_types=[LINEAR, FULL, LINEAR, LINEAR], tie_word_embeddings=True),
    "qwen3_5_moe_text": qwen3_5_moe_text(),
    "qwen3_5": qwen3_5(qwen3_5_text()),
    "qwen3_5-tied": qwen3_5(qwen3_5_text(tie_word_embeddings=True), tie_word_embeddings=True),
    "qwen3_5_moe": qwen3_5(qwen3_5_moe_text()),
    "gemma4_text": gemma4_text(
        **EDGE | KEYS_AS_VALUES | GEMMA_EXPERTS, rope_parameters=GEMMA_ROPES, attention_bias=True
    ),
    "gemma4_text-defaults": gemma4_text(num_hidden_layers=8, layer_types=None, num_global_key_value_heads=1),
    "gemma4_text-per-layer": gemma4_text(
        per_layer_config={
            "1": {"head_dim": 64, "num_key_value_heads": 4},
            "4": {"head_dim": 64, "num_key_value_heads": 4},
        }
    ),
    "gemma4": gemma4(gemma4_text(**EDGE)),
    "gemma4-moe": gemma4(gemma4_text(**KEYS_AS_VALUES | GEMMA_EXPERTS, use_bidirectional_attention="vision")),
    "gemma4_unified_text": gemma4_unified_text(**KEYS_AS_VALUES),
    "gemma4_unified": gemma4_unified(gemma4_unified_text(**KEYS_AS_VALUES, num_kv_shared_layers=1)),
    "deepseek_v32": deepseek_v32(rope_scaling=YARN),
    "glm_moe_dsa": glm5(indexer_types=["full", "shared", "full", "shared"]),
    "glm_moe_dsa-letters": glm5(index_topk_pattern="FFSS", mlp_layer_types=["sparse", "dense", "sparse", "sparse"]),
    "glm_moe_dsa-period": glm5(index_topk_freq=2, index_skip_topk_offset=1),
    "glm4_moe": glm4_moe(use_qk_norm=True, attention_bias=True),
    "glm4_moe-plain": glm4_moe(partial_rotary_factor=1.0, n_group=1, first_k_dense_replace=0),
    "glm4_moe_lite": glm4_moe_lite(),
    "nemotron3": nemotron3(),
    "nemotron3-latent": nemotron3(moe_latent_size=32),
    "nemotron3-square": nemotron3(moe_intermediate_size=64),
    "minimax_m2": minimax(rotary_dim=16),
    "minimax_m2-share": minimax(rope_parameters={"rope_type": "default", "partial_rotary_factor": 0.25}),
    "kimi_k25": kimi(deepseek()),
}
AS_HELD = ["qwen3_5_moe", "nemotron3-latent", "nemotron3-square", "minimax_m2", "kimi_k25"]
MODELS = {name: Tiny(config) for name, config in CONFIGS.items()}
MODELS |= {f"{name}-as-held": Tiny(CONFIGS[name], original_format=False) for name in AS_HELD}
