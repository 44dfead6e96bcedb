"""Which tiny models llama.cpp runs, under which architecture, and which it does not."""

import expert_models as experts
import further_models as further
import hybrid_models as hybrid
import recent_models as recent
import tiny_models as tiny
from tiny_models import FULL, SLIDING, Tiny

USUAL_GEMMA = {"query_pre_attn_scalar": 32}
GEMMA3 = tiny.GEMMA3_V4 | USUAL_GEMMA
SHARED_CACHES = recent.EDGE | {"layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL]}
GEMMA4 = recent.gemma4_text(**SHARED_CACHES | recent.KEYS_AS_VALUES | recent.GEMMA_EXPERTS)
EQUAL_HEADS = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_value_heads": 6}
LLAMA4 = {"attention_chunk_size": 8192, "floor_scale": 8192, "attn_scale": 0.1}
LLAMA4 |= {"rope_scaling": experts.LLAMA3 | tiny.ORIGINAL}
PUBLISHED_YARN = experts.YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}
ROUNDED_YARN = {"rope_type": "yarn", "factor": 8.0, "rope_theta": 300.0} | tiny.ORIGINAL
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
FALCON = hybrid.FALCON_FACTORS | {"mamba_norm_before_gate": False}

MODELS = {
    "gemma2-usual": tiny.gemma2(**USUAL_GEMMA, attn_logit_softcapping=1.0, final_logit_softcapping=4.0),
    "gemma2-27b": tiny.gemma2(**NARROW, num_hidden_layers=46, query_pre_attn_scalar=16),
    "gemma3-usual": tiny.gemma3(text_config=GEMMA3),
    "gemma3_text-usual": tiny.gemma3_text(**USUAL_GEMMA, num_hidden_layers=7, final_logit_softcapping=4.0),
    "gemma4_text-usual": GEMMA4 | {"rope_parameters": recent.GEMMA_ROPES},
    "gemma4-usual": recent.gemma4(recent.gemma4_text(**SHARED_CACHES)),
    "gemma4_unified-usual": recent.gemma4_unified(recent.gemma4_unified_text(**recent.KEYS_AS_VALUES)),
    "exaone4-32b": tiny.exaone4(**NARROW, num_hidden_layers=64, rope_scaling=experts.LLAMA3 | tiny.ORIGINAL),
    "mpt-clipped": tiny.mpt(attn_config={"clip_qkv": 1.5}),
    "ernie4_5-usual": further.ernie(),
    "glm-usual": further.glm(head_dim=16),
    "smollm3-usual": further.smollm3(num_hidden_layers=5),
    "olmo2-tied": further.olmo2(tie_word_embeddings=True),
    "qwen2_moe-usual": further.qwen2_moe(),
    "hunyuan_moe-usual": further.hunyuan_moe(rope_scaling=further.ALPHA),
    "deepseek-usual": experts.deepseek(rope_scaling=experts.YARN, n_shared_experts=2),
    "deepseek_v2-usual": further.deepseek_v2(q_lora_rank=None, rope_scaling=PUBLISHED_YARN),
    "glm_moe_dsa-usual": recent.glm5(),
    "gpt-oss-usual": experts.gpt_oss(rope_parameters=ROUNDED_YARN),
    "gpt-oss-published": experts.gpt_oss(head_dim=64),
    "llama4-usual": experts.LLAMA4 | {"text_config": experts.llama4_text(**LLAMA4)},
    "llama4-128": experts.llama4_text(**LLAMA4, num_local_experts=128, use_qk_norm=False, interleave_moe_layer_step=2),
    "granitemoehybrid-attention": hybrid.granitemoehybrid(layer_types=["attention"] * 3, num_local_experts=0),
    "falcon_h1-tied": hybrid.falcon_h1(**FALCON, tie_word_embeddings=True, mlp_bias=True),
    "lfm2_moe-usual": hybrid.lfm2_moe(),
    "qwen3_next-usual": recent.qwen3_next(**EQUAL_HEADS),
    "qwen3_5-usual": recent.qwen3_5(recent.qwen3_5_text(**EQUAL_HEADS)),
    "qwen3_5_moe-usual": recent.qwen3_5(recent.qwen3_5_moe_text(**EQUAL_HEADS)),
    "kimi_linear-usual": hybrid.kimi_linear(**hybrid.KIMI_AS_PUBLISHED | {"moe_renormalize": True}),
}
MODELS = {name: Tiny(config) for name, config in MODELS.items()}
NAS_BLOCKS = [tiny.NAS_BLOCKS[index] for index in (0, 2, 3, 4)] + [{"attention": {"n_heads_in_group": 4}}]
NAS_BLOCKS[-1] |= {"ffn": {"ffn_mult": 2.0}}
MODELS["nemotron-nas-usual"] = Tiny(
    tiny.nemotron_nas(block_configs=NAS_BLOCKS, num_hidden_layers=5), assemble=tiny.MODELS["nemotron-nas"].assemble
)
MPT = tiny.MODELS["mpt-everything"]
MODELS["mpt-biases"] = Tiny(
    MPT.config | {"attn_config": MPT.config["attn_config"] | {"qk_ln": False}}, assemble=MPT.assemble
)

ARCHITECTURES = {
    "llama": "llama llama-biases llama-wide-heads llama-tied mistral ministral mixtral llava rope-linear rope-llama3"
    " rope-yarn rope-yarn-mscale rope-dynamic rope-longrope-long",
    "mistral3": "mistral3 ministral3",
    "deci": "nemotron-nas-usual",
    "smollm3": "smollm3-usual",
    "gpt2": "gpt2 gpt2-untied",
    "mpt": "mpt-clipped mpt-biases",
    "starcoder2": "starcoder2",
    "qwen2": "qwen2 internvl",
    "qwen2vl": "qwen2_vl qwen2_5_vl",
    "qwen3": "qwen3",
    "qwen3vl": "qwen3_vl",
    "phi3": "phi3 phi3-v5 phi4mm",
    "chatglm": "glm-usual",
    "glm4": "glm4",
    "cohere2": "cohere2",
    "exaone4": "exaone4-no-window exaone4-32b",
    "olmo2": "olmo2-tied olmo3",
    "seed_oss": "seed_oss",
    "ernie4_5": "ernie4_5-usual",
    "hunyuan-dense": "hunyuan",
    "gemma": "gemma paligemma",
    "gemma2": "gemma2-usual gemma2-27b",
    "gemma3": "gemma3-usual gemma3_text-usual",
    "gemma4": "gemma4_text-usual gemma4-usual gemma4_unified-usual",
    "qwen2moe": "qwen2_moe-usual",
    "qwen3moe": "qwen3-moe",
    "qwen3vlmoe": "qwen3_vl_moe",
    "deepseek2": "deepseek-usual deepseek_v2-usual glm4_moe_lite kimi_k25",
    "mistral4": "mistral4",
    "glm-dsa": "glm_moe_dsa-usual",
    "glm4moe": "glm4_moe",
    "minimax-m2": "minimax_m2",
    "gpt-oss": "gpt-oss-usual gpt-oss-published",
    "llama4": "llama4-usual llama4-128",
    "ernie4_5-moe": "ernie4_5_moe",
    "hunyuan-moe": "hunyuan_moe-usual",
    "granite": "granite granitemoehybrid-attention",
    "granitemoe": "granitemoe granitemoeshared",
    "granitehybrid": "granitemoehybrid",
    "falcon-h1": "falcon_h1 falcon_h1-tied",
    "nemotron_h": "nemotron_h",
    "nemotron_h_moe": "nemotron3 nemotron3-latent",
    "lfm2": "lfm2",
    "lfm2moe": "lfm2_moe-usual",
    "qwen3next": "qwen3_next-usual",
    "qwen35": "qwen3_5-usual",
    "qwen35moe": "qwen3_5_moe-usual",
    "kimi-linear": "kimi_linear-usual",
}
ARCHITECTURE_OF = {name: architecture for architecture, names in ARCHITECTURES.items() for name in names.split()}
