"""Tiny seeded models of the families that differ from Llama, Qwen or DeepSeek in a few settings, and of wrappers."""

import expert_models
import hybrid_models
import recent_models
import tiny_models
from tiny_models import FULL, SLIDING, TOWER, Tiny, family

DENSE = tiny_models.PADDED
SIZED = DENSE | {"head_dim": 32}
ROUTED = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32}
GROWING = YARN | {"rope_theta": 300.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4}

cohere2 = family("cohere2", "Cohere2ForCausalLM", **DENSE, sliding_window=9, sliding_window_pattern=2, logit_scale=0.5)
ernie = family("ernie4_5", "Ernie4_5ForCausalLM", **SIZED)
ernie_moe = family(
    "ernie4_5_moe", "Ernie4_5_MoeForCausalLM", **DENSE, moe_num_experts=6, moe_k=2, moe_intermediate_size=32
)
gemma = family("gemma", "GemmaForCausalLM", **SIZED, hidden_act="gelu")
glm = family("glm", "GlmForCausalLM", **SIZED)
glm4 = family("glm4", "Glm4ForCausalLM", **SIZED)
granite = family("granite", "GraniteForCausalLM", **DENSE, attention_multiplier=0.2)
hunyuan = family("hunyuan_v1_dense", "HunYuanDenseV1ForCausalLM", **SIZED)
hunyuan_moe = family("hunyuan_v1_moe", "HunYuanMoEV1ForCausalLM", **SIZED, num_experts=4, moe_topk=2)
ministral3 = family("ministral3", "Ministral3ForCausalLM", **SIZED)
olmo2 = family("olmo2", "Olmo2ForCausalLM", **DENSE)
olmo3 = family("olmo3", "Olmo3ForCausalLM", **DENSE | {"num_hidden_layers": 4}, sliding_window=9)
qwen2_moe = family("qwen2_moe", "Qwen2MoeForCausalLM", **DENSE, **ROUTED, shared_expert_intermediate_size=48)
seed_oss = family("seed_oss", "SeedOssForCausalLM", **SIZED)
smollm3 = family("smollm3", "SmolLM3ForCausalLM", **DENSE)


def with_softmax_routing(model_type, architecture):
    base = {key: value for key, value in expert_models.deepseek().items() if key not in ("topk_method", "scoring_func")}
    return lambda **changes: base | {"model_type": model_type, "architectures": [architecture]} | changes


deepseek_v2 = with_softmax_routing("deepseek_v2", "DeepseekV2ForCausalLM")
mistral4_text = with_softmax_routing("mistral4", "Mistral4ForCausalLM")


def mistral4(**changes):
    """It is published, and loaded by transformers, only with Mistral 3's tower."""
    return tiny_models.mistral3(text_config=mistral4_text(**changes), tie_word_embeddings=False)


def qwen_vl(model_type, name, text, tower):
    """The three sections of its RoPE fill half a head."""
    pairs = text.get("head_dim", text["hidden_size"] // text["num_attention_heads"]) // 2
    rope = {"rope_type": "default", "mrope_section": [pairs // 2, pairs // 4, pairs // 4]}
    text = {"vocab_size": tiny_models.VOCABULARY} | text | {"model_type": f"{model_type}_text", "rope_parameters": rope}
    width = {"hidden_size" if model_type == "qwen2_vl" else "out_hidden_size": text["hidden_size"]}
    kind = {"model_type": model_type, "architectures": [f"{name}ForConditionalGeneration"]}
    return kind | {"text_config": text, "vision_config": tower | width}


QWEN3_TOWER = recent_models.QWEN_TOWER | {"deepstack_visual_indexes": [0]}


def qwen2_vl(text):
    return qwen_vl("qwen2_vl", "Qwen2VL", text, {"depth": 1, "embed_dim": 32, "num_heads": 2})


def qwen2_5_vl(text):
    tower = {"depth": 1, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
    return qwen_vl("qwen2_5_vl", "Qwen2_5_VL", text, tower)


def qwen3_vl(text):
    return qwen_vl("qwen3_vl", "Qwen3VL", text, QWEN3_TOWER)


def qwen3_vl_moe(text):
    return qwen_vl("qwen3_vl_moe", "Qwen3VLMoe", ROUTED | text, QWEN3_TOWER)


def as_published(config):
    """Qwen2-VL and Qwen2.5-VL have the decoder's keys at the top, and another name for their RoPE."""
    text = dict(config["text_config"])
    scaling = {"type": "mrope", "mrope_section": text.pop("rope_parameters")["mrope_section"]}
    return text | {key: value for key, value in config.items() if key != "text_config"} | {"rope_scaling": scaling}


def wrapper(model_type, name, text, tower=TOWER, **changes):
    kind = {"model_type": model_type, "architectures": [f"{name}ForConditionalGeneration"]}
    return kind | {"text_config": text, "vision_config": tower} | changes


SIGLIP = TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}
WRAPPERS = {
    "llava": Tiny(wrapper("llava", "Llava", tiny_models.llama())),
    "llava-v5-names": Tiny(wrapper("llava", "Llava", tiny_models.llama()), original_format=False),
    "llava_next": Tiny(wrapper("llava_next", "LlavaNext", tiny_models.mistral(num_key_value_heads=2))),
    "internvl": Tiny(wrapper("internvl", "InternVL", tiny_models.qwen2(), tie_word_embeddings=False)),
    "idefics3": Tiny(wrapper("idefics3", "Idefics3", tiny_models.llama())),
    "paligemma": Tiny(wrapper("paligemma", "PaliGemma", gemma(use_bidirectional_attention=True), SIGLIP)),
}
ALPHA = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}
FACTORS = {"embedding_multiplier": 3.0, "residual_multiplier": 0.22, "logits_scaling": 4.0, "rms_norm_eps": 0.01}
DENSE_MODELS = {
    "cohere2": Tiny(cohere2()),
    "ernie4_5": Tiny(ernie(use_bias=True)),
    "gemma": Tiny(gemma()),
    "glm": Tiny(glm()),
    "glm4": Tiny(glm4(attention_bias=False)),
    "granite": Tiny(granite(**FACTORS, tie_word_embeddings=True)),
    "hunyuan": Tiny(hunyuan(rope_scaling=ALPHA)),
    "ministral3": Tiny(
        tiny_models.mistral3(text_config=ministral3(rope_parameters=GROWING), tie_word_embeddings=False)
    ),
    "ministral3-defaults": Tiny(ministral3()),
    "olmo2": Tiny(olmo2()),
    "olmo3": Tiny(olmo3(rope_scaling=YARN)),
    "olmo3-v5": Tiny(olmo3(rope_parameters={FULL: YARN, SLIDING: {"rope_type": "default", "rope_theta": 300.0}})),
    "qwen2_vl": Tiny(as_published(qwen2_vl(DENSE)) | {"tie_word_embeddings": True}),
    "qwen2_5_vl": Tiny(qwen2_5_vl(DENSE)),
    "qwen2_5_vl-v5-names": Tiny(qwen2_5_vl(DENSE), original_format=False),
    "qwen3_vl": Tiny(qwen3_vl(SIZED)),
    "seed_oss": Tiny(seed_oss()),
    "smollm3": Tiny(smollm3(no_rope_layer_interval=2, use_sliding_window=True, sliding_window=9)),
}
MIXTURES = {
    "deepseek_v2": Tiny(deepseek_v2(topk_method="group_limited_greedy", rope_scaling=expert_models.YARN)),
    "deepseek_v2-lite": Tiny(deepseek_v2(q_lora_rank=None, routed_scaling_factor=2.0)),
    "ernie4_5_moe": Tiny(ernie_moe()),
    "ernie4_5_moe-as-held": Tiny(ernie_moe(moe_num_shared_experts=0, moe_layer_end_index=1), original_format=False),
    "hunyuan_moe": Tiny(hunyuan_moe(moe_topk=[2, 1, 3])),
    "mistral4": Tiny(mistral4(rope_parameters=GROWING | {"partial_rotary_factor": 0.4})),
    "qwen2_moe": Tiny(qwen2_moe(mlp_only_layers=[1], use_sliding_window=True, sliding_window=9)),
    "qwen3_vl_moe": Tiny(qwen3_vl_moe(SIZED | {"tie_word_embeddings": False})),
}
DENSE_MODELS |= hybrid_models.DENSE_MODELS
MIXTURES |= hybrid_models.MIXTURES
MODELS = DENSE_MODELS | MIXTURES | WRAPPERS
