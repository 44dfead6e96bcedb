"""Tiny seeded models of Granite's mixtures, LFM2, Falcon-H1, Kimi Linear and DeepSeek-V4."""

from tiny_models import FULL, PADDED, Tiny, family

GRANITE = PADDED | {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.22}
GRANITE |= {"logits_scaling": 4.0, "rms_norm_eps": 0.01, "num_local_experts": 6, "intermediate_size": 32}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 16}
granitemoe = family("granitemoe", "GraniteMoeForCausalLM", **GRANITE)
granitemoeshared = family("granitemoeshared", "GraniteMoeSharedForCausalLM", **GRANITE, shared_intermediate_size=48)
granitemoehybrid = family(
    "granitemoehybrid",
    "GraniteMoeHybridForCausalLM",
    **GRANITE | MAMBA,
    shared_intermediate_size=48,
    layer_types=["mamba", "attention", "mamba"],
)

lfm2 = family("lfm2", "Lfm2ForCausalLM", **PADDED, block_multiple_of=16)
lfm2_moe = family(
    "lfm2_moe",
    "Lfm2MoeForCausalLM",
    **PADDED,
    layer_types=["conv", FULL, "conv"],
    num_dense_layers=1,
    num_experts=6,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
)

falcon_h1 = family("falcon_h1", "FalconH1ForCausalLM", **PADDED | MAMBA, mamba_d_ssm=96, head_dim=32)
FALCON_FACTORS = {"mlp_multipliers": [0.6, 0.4], "ssm_multipliers": [0.7, 1.3, 0.8, 1.5, 0.5]} | {
    f"{name}_multiplier": 0.5 + index / 5
    for index, name in enumerate(["key", "attention_in", "attention_out", "ssm_in", "ssm_out", "lm_head", "embedding"])
}

LATENT = {"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16, "num_key_value_heads": 4}
kimi_linear = family("kimi_linear", "KimiLinearForCausalLM", **PADDED | LATENT, moe_intermediate_size=32)
KIMI_AS_PUBLISHED = {
    "linear_attn_config": {"head_dim": 16, "num_heads": 4, "kda_layers": [1, 3], "full_attn_layers": [2]},
    "num_experts": 6,
    "num_experts_per_token": 2,
    "num_shared_experts": 2,
    "moe_renormalize": False,
    "mla_use_nope": True,
}
KIMI_AS_SAVED = {"linear_head_dim": 20, "linear_num_heads": 2, "linear_conv_kernel_dim": 3, "num_local_experts": 4}
KIMI_AS_SAVED |= {"layer_types": [FULL, "linear_attention", FULL], "num_experts_per_tok": 2, "q_lora_rank": 32}

deepseek_v4 = family(
    "deepseek_v4",
    "DeepseekV4ForCausalLM",
    hidden_size=64,
    num_hidden_layers=4,
    num_attention_heads=4,
    max_position_embeddings=512,
    head_dim=32,
    q_lora_rank=32,
    o_groups=2,
    o_lora_rank=16,
    sliding_window=9,
    # With this many heads, no two entries tie at a score of 0.
    index_n_heads=32,
    index_head_dim=16,
    index_topk=5,
    n_routed_experts=6,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    swiglu_limit=1.5,
    hc_mult=4,
)
V4_AS_PUBLISHED = {"compress_ratios": [0, 4, 128, 4, 0], "num_hash_layers": 1, "qk_rope_head_dim": 8}
V4_AS_PUBLISHED |= {"rope_scaling": {"type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32}}
V4_AS_SAVED = {
    "compress_rates": {"compressed_sparse_attention": 3, "heavily_compressed_attention": 16},
    "rope_parameters": {
        kind: {"rope_type": "default", "rope_theta": base, "partial_rotary_factor": 0.5}
        for kind, base in (("main", 50.0), ("compress", 900.0))
    },
    "partial_rotary_factor": 0.5,
    "hc_mult": 3,
    "hc_sinkhorn_iters": 2,
}

DENSE_MODELS = {
    "falcon_h1": Tiny(falcon_h1(**FALCON_FACTORS, mamba_rms_norm=True, mamba_norm_before_gate=False, mamba_n_groups=2)),
    "falcon_h1-norm-first": Tiny(falcon_h1(mamba_rms_norm=True, mamba_d_ssm=None, projectors_bias=True)),
    "falcon_h1-no-norm": Tiny(falcon_h1(mamba_proj_bias=True, mlp_bias=True, attention_bias=True, key_multiplier=0.5)),
    "granitemoehybrid-dense": Tiny(
        granitemoehybrid(num_local_experts=0, position_embedding_type="rope", mamba_n_groups=2, mamba_proj_bias=True)
    ),
    "lfm2": Tiny(lfm2(full_attn_idxs=[1], block_ff_dim=200, block_ffn_dim_multiplier=0.9)),
    "lfm2-biases": Tiny(
        lfm2(layer_types=["conv", "conv", FULL], conv_bias=True, block_auto_adjust_ff_dim=False, tie_embedding=False)
    ),
}
MIXTURES = {
    "deepseek_v4": Tiny(deepseek_v4(**V4_AS_PUBLISHED)),
    "deepseek_v4-as-saved": Tiny(deepseek_v4(**V4_AS_SAVED)),
    "deepseek_v4-one-index": Tiny(deepseek_v4(compress_ratios=[128, 4], num_hidden_layers=2, index_topk=40)),
    "granitemoe": Tiny(granitemoe()),
    "granitemoe-as-held": Tiny(granitemoe(), original_format=False),
    "granitemoeshared": Tiny(granitemoeshared()),
    "granitemoehybrid": Tiny(granitemoehybrid(tie_word_embeddings=True)),
    "kimi_linear": Tiny(kimi_linear(**KIMI_AS_PUBLISHED)),
    "kimi_linear-as-saved": Tiny(kimi_linear(**KIMI_AS_SAVED)),
    "lfm2_moe": Tiny(lfm2_moe(routed_scaling_factor=1.5)),
}
