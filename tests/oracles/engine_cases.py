"""The checkpoints on which tare's verdicts are held against the engines' loaders: models, recipes, layouts and GPUs."""

import contextlib
import hashlib
import json
import random
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import assembled_models
import expert_models as experts
import further_models as further
import hybrid_models as hybrid
import recent_models as recent
import tiny_models as tiny
import wide_models
from tiny_models import FULL, SLIDING, Tiny

# Each of two ranks gets whole tiles of 128 from every matrix that engines cut.
SHAPE = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 512}
HEADS = SHAPE | {"num_key_value_heads": 2, "intermediate_size": 256}
DENSE = HEADS | {"head_dim": 128}
ROUTED = wide_models.ROUTED | {"moe_intermediate_size": 256}
LATENT = HEADS | ROUTED | {"num_attention_heads": 4, "num_key_value_heads": 4, "q_lora_rank": 128, "kv_lora_rank": 512}
LATENT |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "moe_layer_freq": 1}
SPARSE = LATENT | {"index_head_dim": 128, "index_n_heads": 32, "index_topk": 2048}
DELTA = DENSE | {"layer_types": [recent.LINEAR, FULL], "linear_num_value_heads": 2}
DELTA |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "full_attention_interval": 2}
DELTA |= {"rope_parameters": recent.MROPE | {"mrope_section": [12, 10, 10]}}
SHARED_EXPERTS = {"num_experts": 4, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
DELTA_EXPERTS = DELTA | SHARED_EXPERTS
GEMMA4 = DENSE | {"global_head_dim": 256, "layer_types": [SLIDING, FULL]}
GEMMA4_UNIFIED = GEMMA4 | recent.KEYS_AS_VALUES | {"hidden_size_per_layer_input": 0}
GEMMA4_EXPERTS = GEMMA4 | recent.GEMMA_EXPERTS | {"num_experts": 4, "moe_intermediate_size": 256}
GEMMA4_EDGE = GEMMA4 | recent.EDGE | {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2}
GEMMA4_EDGE |= {"vocab_size_per_layer_input": 512}
MAMBA = DENSE | {"mamba_num_heads": 256, "mamba_head_dim": 1, "ssm_state_size": 128, "num_hidden_layers": 3}
MAMBA |= {"mamba_n_groups": 2}  # SGLang does not read n_groups, and takes the 8 of the published models.
MAMBA_EXPERTS = MAMBA | ROUTED | {"moe_shared_expert_intermediate_size": 256, "hybrid_override_pattern": "ME*"}
LLAMA4 = DENSE | {"intermediate_size_mlp": 256, "interleave_moe_layer_step": 2}
NAS_BLOCK = {"attention": {"n_heads_in_group": 1}, "ffn": {"ffn_mult": 1.5}}
MINIMAX = {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True, "use_qk_norm": True}
HUNYUAN = {"use_qk_norm": True, "use_mixed_mlp_moe": True, "num_shared_expert": 1, "moe_intermediate_size": 256}
GRANITE = HEADS | {"num_local_experts": 4, "shared_intermediate_size": 256}
MAMBA2 = {"mamba_n_heads": 256, "mamba_d_head": 2, "mamba_d_state": 128, "mamba_n_groups": 2, "mamba_expand": 2}
LFM2 = HEADS | {"layer_types": ["conv", FULL], "conv_dim": 256, "block_dim": 256, "block_ff_dim": 256}
LFM2 |= {"block_auto_adjust_ff_dim": False}
KDA = {"head_dim": 128, "num_heads": 16, "short_conv_kernel_size": 4, "kda_layers": [1], "full_attn_layers": [2]}
KIMI = LATENT | hybrid.KIMI_AS_PUBLISHED | {"linear_attn_config": KDA, "q_lora_rank": None, "num_experts": 4}
KIMI |= {"num_shared_experts": 1, "first_k_dense_replace": 1, "moe_router_activation_func": "sigmoid"}
V4 = {"hidden_size": 256, "num_hidden_layers": 2, "vocab_size": 512, "num_attention_heads": 64, "head_dim": 512}
V4 |= {"q_lora_rank": 128, "o_groups": 8, "o_lora_rank": 128, "index_n_heads": 64, "index_head_dim": 128}
V4 |= {"index_topk": 512, "sliding_window": 128, "n_routed_experts": 4, "moe_intermediate_size": 256}
V4 |= hybrid.V4_AS_PUBLISHED | {"compress_ratios": [4, 128], "qk_rope_head_dim": 64, "num_key_value_heads": 1}
V4 |= {"topk_method": "noaux_tc", "scoring_func": "sqrtsoftplus", "compress_rope_theta": 160000, "rope_theta": 10000}
V4 |= {"hc_eps": 1e-6, "hc_sinkhorn_iters": 20, "n_shared_experts": 1, "norm_topk_prob": True, "hidden_act": "silu"}
V4 |= {"routed_scaling_factor": 1.5, "rms_norm_eps": 1e-6, "tie_word_embeddings": False, "expert_dtype": "fp4"}
PHI = HEADS | {"rope_scaling": None}


def nemotron_nas(*blocks, **changes):
    changes |= SHAPE | {"num_hidden_layers": 1 + len(blocks), "block_configs": [NAS_BLOCK, *blocks]}
    config = tiny.nemotron_nas(**changes)
    return Tiny(config, assemble=assembled_models.nemotron_nas)


def stock(config, model_type):
    return Tiny(config, assemble=lambda config: assembled_models.stock(config, model_type))


def with_tower_keys(config, **keys):
    """Published configs have keys that transformers does without, and SGLang does not."""
    return config | {"vision_config": config["vision_config"] | keys}


def as_models(table):
    return {name: row if isinstance(row, Tiny) else Tiny(row) for name, row in table.items()}


# One for each file of src/model/families, under that file's name.
FAMILIES = as_models(
    {
        "cohere2": further.cohere2(**HEADS, layer_types=[SLIDING, FULL]),
        "deepseek_v2": further.deepseek_v2(**LATENT, topk_method="greedy", scoring_func="softmax"),
        "deepseek_v3": experts.deepseek(**LATENT),
        "deepseek_v32": recent.deepseek_v32(**SPARSE),
        "deepseek_v4": hybrid.deepseek_v4(**V4),
        "ernie4_5": further.ernie(**DENSE),
        "ernie4_5_moe": further.ernie_moe(**DENSE, moe_num_experts=4, moe_intermediate_size=256),
        "exaone4": tiny.exaone4(**DENSE, sliding_window_pattern="LG", layer_types=[SLIDING, FULL]),
        "falcon_h1": hybrid.falcon_h1(**DENSE | MAMBA2, mamba_d_ssm=512, mamba_rms_norm=True),
        "gemma": further.gemma(**DENSE),
        "gemma2": tiny.gemma2(**DENSE, hidden_act="gelu_pytorch_tanh"),
        "gemma3": tiny.gemma3(text_config=tiny.GEMMA3_V4 | DENSE),
        "gemma3_text": tiny.GEMMA3_V4 | DENSE,
        "gemma4": recent.gemma4(recent.gemma4_text(**GEMMA4_EDGE)),
        "gemma4_text": recent.gemma4_text(**GEMMA4_EXPERTS | recent.KEYS_AS_VALUES),
        "gemma4_unified": with_tower_keys(
            recent.gemma4_unified(recent.gemma4_unified_text(**GEMMA4_UNIFIED)), model_patch_size=12
        ),
        "gemma4_unified_text": recent.gemma4_unified_text(**GEMMA4),
        "glm": further.glm(**DENSE),
        "glm4": further.glm4(**DENSE),
        "glm4_moe": recent.glm4_moe(**DENSE | ROUTED, use_qk_norm=True, attention_bias=True),
        "glm4_moe_lite": recent.glm4_moe_lite(**LATENT),
        "glm_moe_dsa": recent.glm5(**SPARSE, index_topk_pattern="FS"),
        "gpt2": tiny.gpt2(n_embd=256, n_layer=2, n_head=2, n_inner=512, vocab_size=512),
        "gpt_oss": experts.gpt_oss(**DENSE | {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64}),
        "granite": further.granite(**HEADS),
        "granitemoe": hybrid.granitemoe(**HEADS, num_local_experts=4),
        "granitemoehybrid": hybrid.granitemoehybrid(
            **GRANITE | MAMBA2, layer_types=["mamba", "attention"], tie_word_embeddings=True
        ),
        "granitemoeshared": hybrid.granitemoeshared(**GRANITE),
        "hunyuan_v1_dense": further.hunyuan(**DENSE, use_qk_norm=True),
        "hunyuan_v1_moe": further.hunyuan_moe(**DENSE | HUNYUAN),
        "kimi_k2": stock(experts.deepseek(**LATENT, model_type="kimi_k2"), "deepseek_v3"),
        "kimi_k25": with_tower_keys(recent.kimi(experts.deepseek(**LATENT)), vt_hidden_size=32),
        "kimi_linear": hybrid.kimi_linear(**KIMI),
        "lfm2": hybrid.lfm2(**LFM2),
        "lfm2_moe": hybrid.lfm2_moe(**LFM2, num_experts=4, moe_intermediate_size=256),
        "llama": tiny.llama(**DENSE),
        "llama4": experts.LLAMA4 | {"text_config": experts.llama4_text(**LLAMA4)},
        "llama4_text": experts.llama4_text(**LLAMA4),
        "minimax_m2": recent.minimax(**DENSE | MINIMAX),
        "ministral": tiny.ministral(**DENSE, layer_types=[FULL, SLIDING]),
        "ministral3": further.ministral3(**DENSE),
        "mistral": tiny.mistral(**DENSE),
        "mistral3": tiny.mistral3(text_config=tiny.mistral(**DENSE), tie_word_embeddings=False),
        "mistral4": further.mistral4(**LATENT),
        "mixtral": experts.mixtral(**DENSE),
        "mpt": tiny.mpt(d_model=256, n_layers=2, n_heads=2, vocab_size=512),
        "nemotron_h": tiny.nemotron_h(**MAMBA, hybrid_override_pattern="M*-"),
        "nemotron_nas": nemotron_nas(NAS_BLOCK, NAS_BLOCK | {"attention": tiny.NO_OP}),
        "olmo2": further.olmo2(**HEADS),
        "olmo3": further.olmo3(**HEADS, layer_types=[SLIDING, FULL]),
        "opt": tiny.opt(**SHAPE, ffn_dim=512),
        "phi3": tiny.phi3(**PHI),
        "phi4": stock(tiny.phi3(**PHI, model_type="phi4"), "phi3"),
        "phi4_multimodal": tiny.phi4_multimodal(**PHI),
        "phi4mm": replace(tiny.MODELS["phi4mm"], config=tiny.MODELS["phi4mm"].config | PHI),
        "qwen2": tiny.qwen2(**HEADS, tie_word_embeddings=True),
        "qwen2_5_vl": further.qwen2_5_vl(HEADS),
        "qwen2_moe": further.qwen2_moe(**HEADS | SHARED_EXPERTS),
        "qwen2_vl": with_tower_keys(further.as_published(further.qwen2_vl(HEADS)), in_chans=3),
        "qwen3": tiny.qwen3(**DENSE),
        "qwen3_5": recent.qwen3_5(recent.qwen3_5_text(**DELTA)),
        "qwen3_5_moe": recent.qwen3_5(recent.qwen3_5_moe_text(**DELTA_EXPERTS)),
        "qwen3_5_moe_text": recent.qwen3_5_moe_text(**DELTA_EXPERTS),
        "qwen3_5_text": recent.qwen3_5_text(**DELTA),
        "qwen3_moe": experts.qwen3_moe(**DENSE, moe_intermediate_size=256, num_experts=4),
        "qwen3_next": recent.qwen3_next(**DELTA_EXPERTS | {"rope_parameters": None}),
        "qwen3_vl": further.qwen3_vl(DENSE),
        "qwen3_vl_moe": further.qwen3_vl_moe(
            DENSE | {"num_experts": 4, "moe_intermediate_size": 256, "norm_topk_prob": True}
        ),
        "seed_oss": further.seed_oss(**DENSE),
        "smollm3": further.smollm3(**HEADS),
        "starcoder2": tiny.starcoder2(**HEADS),
    }
)


def altered(name, dtype="bfloat16", **changes):
    return replace(FAMILIES[name], config=FAMILIES[name].config | changes, dtype=dtype)


# Some models are published with a config class of their own, which fills in these defaults.
OWN_CODE = {"auto_map": {"AutoConfig": "configuration.Config"}, "hidden_act": "silu", "rms_norm_eps": 1e-6}
OWN_CODE |= {"tie_word_embeddings": False, "rope_theta": 10000.0, "pad_token_id": 0}
PHI_TOWERS = {"audio_embd_layer": {"embedding_cls": "audio"}}

# Forms of a family that engines build from other parts.
FORMS = as_models(
    {
        "deepseek_v3-no-q-lora": altered("deepseek_v3", q_lora_rank=None),
        "gemma4-experts": recent.gemma4(recent.gemma4_text(**GEMMA4_EXPERTS)),
        "mistral3-ministral3": tiny.mistral3(text_config=further.ministral3(**DENSE), tie_word_embeddings=False),
        "nemotron_h-experts": recent.nemotron3(**MAMBA_EXPERTS),
        "nemotron_h-latent": recent.nemotron3(**MAMBA_EXPERTS, moe_latent_size=128),
        "nemotron_nas-linear": nemotron_nas({"attention": tiny.LINEAR, "ffn": tiny.LINEAR}, **OWN_CODE),
        "nemotron_nas-own-code": altered("nemotron_nas", **OWN_CODE),
        "phi4mm-own-code": altered("phi4mm", **OWN_CODE | {"tie_word_embeddings": True}, embd_layer=PHI_TOWERS),
    }
)

# Widths and types that meet the kernels' limits. The number in a name is the width that is not a multiple of 256.
HALF_HEADS = {"num_attention_heads": 4, "head_dim": 64}
LIMITS = {
    "llama-f16": altered("llama", "float16"),
    "llama-f32": altered("llama", "float32"),
    "llama-keys-128": altered("llama", **HALF_HEADS),
    "llama-mlp-384": altered("llama", intermediate_size=384),
    "llama-mlp-160": altered("llama", intermediate_size=160),
    "llama-mlp-176": altered("llama", intermediate_size=176),
    "llama-mlp-200": altered("llama", intermediate_size=200),
    "llama-hidden-192": altered("llama", hidden_size=192),
    "llama-hidden-96": altered("llama", hidden_size=96),
    "llama-three-heads": altered("llama", hidden_size=192, num_attention_heads=3, num_key_value_heads=1, head_dim=64),
    "llama-heads-96": altered("llama", head_dim=96),
    "llama-vocabulary-300": altered("llama", vocab_size=300),
    "nemotron_h-heads-64": altered("nemotron_h", mamba_num_heads=64, mamba_head_dim=4),
    "qwen3_moe-f16": altered("qwen3_moe", "float16"),
    "qwen3_moe-experts-384": altered("qwen3_moe", moe_intermediate_size=384),
    "qwen3_moe-experts-192": altered("qwen3_moe", moe_intermediate_size=192),
    "qwen3_moe-experts-96": altered("qwen3_moe", moe_intermediate_size=96),
    "qwen3_moe-hidden-192": altered("qwen3_moe", hidden_size=192),
    "deepseek_v3-values-64": altered("deepseek_v3", v_head_dim=64),
    "gpt_oss-352": altered("gpt_oss", hidden_size=352, intermediate_size=352),
}
MODELS = FAMILIES | FORMS | LIMITS

CT, AUTO = "compressed-tensors", "auto"
SCHEMES = """NVFP4 NVFP4_AWQ W4A16_NVFP4 FP8 FP8_TOKEN FP8_BLOCK_SCALES MXFP8 MXFP4 W4A16_MXFP4 W4A8_MXFP4_FP8
    W4A8_MXFP4_MXFP8 W4A16 W4A16_AWQ W4A8_AWQ W8A16 INT8_STATIC INT8_TOKEN"""

PRESETS = "W4AFP8 W4A8 W4A4 MXFP8A16 MXFP4XFP8"  # Only compressed-tensors holds these.

# Each table gives the recipes for a layout, in the words of wide_models.recipe.
EVERY_SCHEME = {
    "modelopt": SCHEMES,
    CT: f"{SCHEMES} {PRESETS}",
    "awq": "W4A16_AWQ",
    "llm-awq": "W4A16_AWQ",
    "gptq": "W4A16 W8A16",
    "fp8": "FP8 FP8_BLOCK_SCALES",
    "mxfp4": "W4A16_MXFP4",
}
# What depends on a family's names: caches, exclusions, mixes and the head.
BY_NAME = {
    "modelopt": "FP8+kv NVFP4+no_attention+no_experts NVFP4+fp8_attention FP8+head",
    CT: "FP8_TOKEN+kv INT4+no_attention+no_experts NVFP4+fp8_attention INT4+head",
    "awq": "W4A16_AWQ+mlp",
    "gptq": "INT4+no_attention+no_experts",
    "fp8": "FP8_BLOCK_SCALES+kv+no_attention+no_experts",
    AUTO: "FP8 NVFP4+kv W4A16_AWQ",
}
VARIATIONS = {
    "modelopt": """NVFP4+kv4 FP8+kv8 NVFP4+fp8_experts NVFP4+mlp NVFP4+experts W4A16_NVFP4+fp8_attention FP8+best
        MXFP8+fp8_attention FP8_TOKEN+fp8_attention FP8_BLOCK_SCALES+fp8_attention INT4+fp8_attention NVFP4+same_head
        NVFP4+no_shared""",
    CT: """INT4+g16 INT4+g32 INT4+g64 INT4+rows INT4+zeros+g32 INT4+zeros+rows W8A16+g128 W8A16+g32 W8A16+zeros
        INT4+fp8_experts INT4+experts W4A8_AWQ+no_zeros W4A8_AWQ+no_zeros+g64 NVFP4+kv NVFP4+same_head INT4+same_head
        FP8+best FP8_TOKEN+no_shared""",
    "awq": "INT4+zeros+g16 INT4+zeros+g32 INT4+zeros+g64 INT4+zeros+rows W4A16_AWQ+no_experts W4A16_AWQ+same_head",
    "gptq": "INT4+g16 INT4+g32 INT4+g64 INT4+rows INT4+zeros W8A16+g128 INT4+mlp INT4+same_head",
    "fp8": "FP8+kv FP8+head FP8+mlp FP8_BLOCK_SCALES+experts",
    "mxfp4": "W4A16_MXFP4+no_experts",
    AUTO: "FP8_TOKEN FP8_BLOCK_SCALES W4A16 W4A16_NVFP4 W4A16_MXFP4 MXFP8 W4A8_AWQ W8A16 INT8_TOKEN",
}
# One recipe for each kernel.
KERNELS = {
    "modelopt": "NVFP4 W4A16_NVFP4 FP8 FP8_TOKEN FP8_BLOCK_SCALES MXFP8",
    CT: """NVFP4 W4A16_NVFP4 FP8 FP8_TOKEN FP8_BLOCK_SCALES MXFP8 MXFP4 W4A16_MXFP4 W4A16 INT4+g32 INT4+rows W4A16_AWQ
        W8A16 INT8_TOKEN""",
    "awq": "W4A16_AWQ INT4+zeros+g32",
    "gptq": "W4A16 INT4+g32 W8A16",
    "fp8": "FP8 FP8_BLOCK_SCALES",
    "mxfp4": "W4A16_MXFP4",
}
RARE_KERNELS = {
    CT: f"{PRESETS} W4A8_MXFP4_FP8 W4A8_MXFP4_MXFP8 INT4+g16 W8A16+g128 W8A16+zeros INT4+zeros+rows INT8_STATIC",
    "awq": "INT4+zeros+g16",
}
# Only Humming has kernels for these, and it asks for whole words.
UNDER_4_BITS = {
    CT: "W3A16+no_zeros W3A16+zeros W2A16+no_zeros+g16 W2A16+zeros+g32 W3A16+zeros+rows W3A16+zeros+g32+experts",
    "gptq": "W3A16 W2A16",
}
# Engines choose other kernels for these on Blackwell, and SGLang does so by the family.
ON_BLACKWELL = {"modelopt": "NVFP4 W4A16_NVFP4 FP8 MXFP8", "fp8": "FP8_BLOCK_SCALES"}
RARE_PARTS = {
    "modelopt": "NVFP4_AWQ+awq NVFP4+rowwise_attention NVFP4+tiled_attention NVFP4+mxfp8_attention",
    CT: "NVFP4+same_head W4A16_MXFP4+same_head W4AFP8+experts",
    "awq": "W4A16_AWQ+awq",
}
# Experts have kernels of their own, which a fault of the dense layers would hide.
EXPERTS_ALONE = {
    CT: """W4AFP8+experts MXFP4XFP8+experts W4A8_MXFP4_MXFP8+experts W4A8_MXFP4_FP8+experts W4A16_MXFP4+experts
        INT8_TOKEN+experts"""
}
FLOAT_ATTENTION = {"modelopt": "FP8+mlp", CT: "INT4+mlp", "gptq": "INT4+mlp", "fp8": "FP8+mlp"}
CACHES = {"modelopt": "FP8+kv NVFP4+kv4", CT: "INT4+kv"}
HEADS_TOO = {"modelopt": "FP8+head NVFP4+same_head", CT: "INT4+head INT4+same_head", "gptq": "INT4+same_head"}

# One GPU for each compute capability in tare's table.
CAPABILITIES = {"T4": 75, "A100": 80, "A10": 86, "L4": 89, "H100": 90, "B200": 100, "RTX 5090": 120}
USUAL_GPU = "H100"
ROUND = 1000


@dataclass(frozen=True)
class Case:
    model: str
    layout: str
    recipe: str
    gpu: str = USUAL_GPU

    def __str__(self):
        return f"{self.model}/{self.layout}/{self.recipe}/{self.gpu}"


def crossed(models, table, gpus=(USUAL_GPU,)):
    recipes = [(layout, recipe) for layout, names in table.items() for recipe in names.split()]
    return [Case(model, *recipe, gpu) for model in models for recipe in recipes for gpu in gpus]


def all_cases():
    """tare refuses to write some, such as the mxfp4 layout for anything but GPT-OSS."""
    cases = crossed(FAMILIES | FORMS, EVERY_SCHEME) + crossed(FAMILIES | FORMS, BY_NAME)
    cases += crossed(["llama", "qwen3_moe", "deepseek_v3", "llama4", "gpt_oss"], VARIATIONS)
    cases += crossed(LIMITS, KERNELS) + crossed(["llama-vocabulary-300"], HEADS_TOO)
    cases += crossed(["llama", "qwen3_moe"], KERNELS, CAPABILITIES) + crossed(["llama"], CACHES, CAPABILITIES)
    cases += crossed(["llama", "qwen3_moe"], RARE_KERNELS, CAPABILITIES)
    cases += crossed(["qwen3_moe"], EXPERTS_ALONE, CAPABILITIES)
    cases += crossed(FAMILIES | FORMS, ON_BLACKWELL, ["B200"])
    cases += crossed(["llama", "qwen3", "qwen3_moe", "starcoder2"], RARE_PARTS, [USUAL_GPU, "B200"])
    cases += crossed(["gemma4", "mixtral", "nemotron_h"], FLOAT_ATTENTION)
    cases += crossed(["qwen3_moe", "deepseek_v3"], {"modelopt": "MXFP8+no_experts MXFP8+no_attention"}, ["B200"])
    cases += crossed(["llama-mlp-160", "qwen3_moe-experts-96"], KERNELS, ["A100", "B200"])
    cases += crossed(["gpt_oss", "gpt_oss-352"], {"mxfp4": "W4A16_MXFP4"}, CAPABILITIES)
    cases += crossed(["gemma2", "deepseek_v3", "deepseek_v32", "qwen3_next"], {CT: "INT4 INT4+kv"}, CAPABILITIES)
    attentions = ["gpt_oss", "gemma3", "gemma4", "deepseek_v3", "llama-heads-96", "llama-keys-128"]
    cases += crossed(attentions, {"modelopt": "NVFP4+kv+no_routed NVFP4+kv4+no_routed"}, CAPABILITIES)
    cases += crossed(FAMILIES, {CT: "INT4"}, ["T4"])
    cases += crossed(["llama", "qwen3_moe"], UNDER_4_BITS, CAPABILITIES) + crossed(LIMITS, UNDER_4_BITS)
    cases += crossed(FAMILIES | FORMS, {CT: "W3A16+no_zeros W3A16+zeros"})
    cases += crossed(["llama", "llama-vocabulary-300"], {CT: "W3A16+same_head W2A16+no_zeros+same_head"})
    cases += crossed(["llama", "qwen3_moe"], {CT: "W3A16+fp8_attention", AUTO: "W3A16 W2A16"})
    return list(dict.fromkeys(cases))


def sample(count=None, seed=0):
    """So many cases, or all. They come in rounds, each a random draw, so a run that is cut short is still even."""
    cases = all_cases()
    random.Random(seed).shuffle(cases)
    cases = cases[:count]
    # A loader is quicker at a model and a GPU that it has just had.
    rounds = (cases[start : start + ROUND] for start in range(0, len(cases), ROUND))
    return [case for drawn in rounds for case in sorted(drawn, key=lambda case: (case.model, case.gpu))]


def saved_model(name, folder: Path):
    """The folder of that row of MODELS, which is saved under `folder` unless it is there already."""
    model = MODELS[name]
    digest = hashlib.sha256(json.dumps([model.config, model.dtype]).encode()).hexdigest()[:8]
    saved = folder / f"{name}-{digest}"
    if not saved.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=folder))
        tiny.save(model, staging)
        with contextlib.suppress(OSError):  # The other engine's sweep may have saved it meanwhile.
            staging.rename(saved)
    return saved


def write(program, case: Case, models: Path, out: Path, *options):
    """Quantizes the case's model into `out`. Returns the report, or None if tare refuses the job."""
    # The method changes no tensor's name or shape, and a short text is enough to give each static scale its own value.
    recipe, text = out.with_name(f"{out.name}.yaml"), out.with_name(f"{out.name}.jsonl")
    recipe.write_text(json.dumps({"method": "max"} | wide_models.recipe(case.recipe)))
    text.write_text(json.dumps({"input_ids": list(range(16))}) + "\n")
    command = [program, "quantize", saved_model(case.model, models), "-o", out, "--overwrite", "--recipe", recipe]
    command += ["--calib", text, "--calib-samples", "1", "--calib-length", "16", "--threads", "1", "--json", *options]
    command += [] if case.layout == AUTO else ["--layout", case.layout]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert done.returncode in (0, 2), f"{case}: tare exited with {done.returncode}:\n{done.stderr}"
    return json.loads(done.stdout) if done.returncode == 0 else None
