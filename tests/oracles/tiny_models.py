"""Tiny seeded random models. A new family, or a new feature of one, is a row of MODELS.

A row's config is written to config.json exactly as given, so it also decides which keys are missing and how the others
are spelt.
"""

import copy
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import assembled_models
import torch
from checkpoints import read_tensors
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

VOCABULARY = 300
# Of the sequences that tests run: longer than every window and every original context below.
LENGTH = 72


@dataclass
class Tiny:
    config: dict
    dtype: str = "bfloat16"
    dtype_key: str = "dtype"  # "torch_dtype" in transformers 4.
    shard_size: str = "1GB"
    without_prefix: str = ""  # Taken off the tensors' names.
    original_format: bool = True  # Else tensors are named as transformers 5 holds them.
    assemble: Callable | None = None  # From assembled_models, where transformers cannot build it.


def family(model_type, architecture, **shape):
    base = {"model_type": model_type, "architectures": [architecture], "vocab_size": VOCABULARY}
    return lambda **changes: base | {"bos_token_id": 256, "eos_token_id": 256} | shape | changes


SHAPE = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 512}
GATED = SHAPE | {"intermediate_size": 176}
GROUPED = GATED | {"num_key_value_heads": 2}

llama = family("llama", "LlamaForCausalLM", **GATED)
mistral = family("mistral", "MistralForCausalLM", **GATED)
qwen2 = family("qwen2", "Qwen2ForCausalLM", **GROUPED)
qwen3 = family("qwen3", "Qwen3ForCausalLM", **GROUPED)
opt = family("opt", "OPTForCausalLM", **SHAPE, ffn_dim=176)
gpt2 = family("gpt2", "GPT2LMHeadModel", n_embd=64, n_layer=3, n_head=4, n_positions=512)

SLIDING, FULL = "sliding_attention", "full_attention"

MODELS = {
    # The name of a family alone is its usual form.
    "llama": Tiny(llama(num_key_value_heads=2, rms_norm_eps=1e-2, rope_theta=500.0)),
    "llama-defaults": Tiny(llama()),
    "llama-wide-heads": Tiny(llama(head_dim=24, num_key_value_heads=1)),
    "llama-biases": Tiny(llama(attention_bias=True, mlp_bias=True)),
    "llama-tied": Tiny(llama(tie_word_embeddings=True)),
    "llama-nulls": Tiny(llama(head_dim=None, num_key_value_heads=None, rope_scaling=None)),
    "llama-gelu": Tiny(llama(hidden_act="gelu")),
    "llama-f16": Tiny(llama(), dtype="float16"),
    "llama-f32": Tiny(llama(), dtype="float32"),
    "llama-bf16-sharded": Tiny(llama(), shard_size="60KB"),
    "llama-f16-sharded": Tiny(llama(), dtype="float16", dtype_key="torch_dtype", shard_size="60KB"),
    "llama-f32-sharded": Tiny(llama(), dtype="float32", dtype_key="torch_dtype", shard_size="120KB"),
    "mistral": Tiny(mistral(num_key_value_heads=2, head_dim=32, sliding_window=20)),
    "mistral-defaults": Tiny(mistral(num_attention_heads=16, hidden_size=128)),  # 8 heads of keys.
    "mistral-no-window": Tiny(mistral(num_key_value_heads=2, sliding_window=None)),
    "qwen2": Tiny(qwen2(tie_word_embeddings=True, rope_theta=1e6)),
    "qwen2-defaults": Tiny(qwen2()),
    "qwen2-window-off": Tiny(qwen2(sliding_window=9, max_window_layers=0)),
    "qwen2-window-from-layer": Tiny(qwen2(use_sliding_window=True, sliding_window=9, max_window_layers=1)),
    "qwen2-window-from-default": Tiny(qwen2(use_sliding_window=True, sliding_window=9)),
    "qwen2-layer-types": Tiny(qwen2(use_sliding_window=True, sliding_window=9, layer_types=[SLIDING, FULL, SLIDING])),
    "qwen3": Tiny(qwen3(head_dim=32, rms_norm_eps=1e-2)),
    "qwen3-defaults": Tiny(qwen3()),  # Heads of 128.
    "qwen3-biases-tied": Tiny(qwen3(head_dim=16, attention_bias=True, tie_word_embeddings=True)),
    "qwen3-window-from-layer": Tiny(qwen3(use_sliding_window=True, sliding_window=9, max_window_layers=2)),
    "qwen3-layer-types": Tiny(qwen3(use_sliding_window=True, sliding_window=9, layer_types=[FULL, SLIDING, FULL])),
    "opt": Tiny(opt()),
    "opt-norm-after": Tiny(opt(do_layer_norm_before=False)),
    "opt-narrow-embedding": Tiny(opt(word_embed_proj_dim=32)),
    "opt-350m-form": Tiny(opt(do_layer_norm_before=False, word_embed_proj_dim=32), dtype="float16"),
    "opt-no-biases": Tiny(opt(enable_bias=False)),
    "opt-plain-norms": Tiny(opt(layer_norm_elementwise_affine=False)),
    "opt-no-final-norm": Tiny(opt(_remove_final_layer_norm=True)),
    "opt-untied-gelu": Tiny(opt(tie_word_embeddings=False, activation_function="gelu")),
    "opt-no-prefix": Tiny(opt(), without_prefix="model."),
    "gpt2": Tiny(gpt2(), dtype="float32"),
    "gpt2-no-prefix": Tiny(gpt2(), dtype="float32", without_prefix="transformer."),
    "gpt2-scaled-by-layer": Tiny(gpt2(scale_attn_by_inverse_layer_idx=True)),
    "gpt2-unscaled": Tiny(gpt2(scale_attn_weights=False), dtype="float32"),
    "gpt2-inner": Tiny(gpt2(n_inner=96, layer_norm_epsilon=1e-2, activation_function="relu")),
    "gpt2-untied": Tiny(gpt2(tie_word_embeddings=False, n_inner=None)),
}

ORIGINAL = {"original_max_position_embeddings": 32}
LONGROPE = {"short_factor": [1 + i / 8 for i in range(8)], "long_factor": [1.5 + i for i in range(8)]}
# Name: the type, its parameters, and other keys of the config.
ROPES = {
    "default": ("default", {}, {}),
    "linear": ("linear", {"factor": 4.0}, {}),
    "dynamic": ("dynamic", {"factor": 4.0}, {}),
    "dynamic-past-context": ("dynamic", {"factor": 4.0}, {"max_position_embeddings": 32}),
    "llama3": ("llama3", ORIGINAL | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}, {}),
    "yarn": ("yarn", ORIGINAL | {"factor": 4.0}, {}),
    "yarn-no-original": ("yarn", {"factor": 4.0}, {}),
    "yarn-tuned": ("yarn", ORIGINAL | {"factor": 4.0, "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}, {}),
    "yarn-mscale": ("yarn", ORIGINAL | {"factor": 4.0, "mscale": 2.0, "mscale_all_dim": 0.7}, {}),
    "yarn-attention-factor": ("yarn", ORIGINAL | {"factor": 4.0, "attention_factor": 0.8}, {}),
    "longrope-long": ("longrope", ORIGINAL | LONGROPE, {}),
    "longrope-short": ("longrope", LONGROPE | {"original_max_position_embeddings": LENGTH, "factor": 3.0}, {}),
    "longrope-original-outside": ("longrope", LONGROPE, ORIGINAL),
}
for name, (kind, parameters, others) in ROPES.items():
    new = {"rope_type": kind, "rope_theta": 300.0} | parameters
    MODELS[f"rope-{name}"] = Tiny(llama(rope_parameters=new, **others))
    for key in ("type", "rope_type"):
        old = llama(rope_theta=300.0, rope_scaling={key: kind} | parameters, **others)
        MODELS[f"rope-{name}-v4-{key}"] = Tiny(old, dtype_key="torch_dtype")


# Many of these families have a default for the padding token that is outside the vocabulary.
PADDED = GROUPED | {"pad_token_id": 0}
GEMMA = PADDED | {"head_dim": 32, "sliding_window": 9, "query_pre_attn_scalar": 48}
gemma2 = family("gemma2", "Gemma2ForCausalLM", **GEMMA)
gemma3_text = family("gemma3_text", "Gemma3ForCausalLM", **GEMMA)
ministral = family("ministral", "MinistralForCausalLM", **GROUPED, head_dim=32, sliding_window=9)
starcoder2 = family("starcoder2", "Starcoder2ForCausalLM", **GATED)
exaone4 = family("exaone4", "Exaone4ForCausalLM", **GROUPED, sliding_window=9)
mpt = family("mpt", "MptForCausalLM", d_model=96, n_layers=3, n_heads=6, max_seq_len=128)

LINEAR_ROPE = {"rope_type": "linear", "factor": 8.0}
GEMMA3_V4 = gemma3_text(sliding_window_pattern=2, rope_theta=5e3, rope_local_base_freq=50.0, rope_scaling=LINEAR_ROPE)
GEMMA3_ROPES = {FULL: LINEAR_ROPE | {"rope_theta": 5e3}, SLIDING: {"rope_type": "default", "rope_theta": 50.0}}
MODELS |= {
    "gemma2": Tiny(gemma2(attn_logit_softcapping=1.0, final_logit_softcapping=4.0)),
    "gemma2-defaults": Tiny(family("gemma2", "Gemma2ForCausalLM", **GATED)()),
    "gemma2-uncapped": Tiny(gemma2(attn_logit_softcapping=None, final_logit_softcapping=None, attention_bias=True)),
    "gemma2-layer-types": Tiny(gemma2(layer_types=[FULL, SLIDING, SLIDING], tie_word_embeddings=False)),
    "gemma3_text": Tiny(GEMMA3_V4),
    "gemma3_text-v5": Tiny(gemma3_text(layer_types=[SLIDING, FULL, SLIDING], rope_parameters=GEMMA3_ROPES)),
    "gemma3_text-defaults": Tiny(gemma3_text(num_hidden_layers=7, final_logit_softcapping=4.0)),
    "ministral": Tiny(ministral(layer_types=[FULL, SLIDING, SLIDING])),
    "ministral-defaults": Tiny(ministral()),
    "ministral-as-mistral": Tiny(
        mistral(num_key_value_heads=2, head_dim=32, sliding_window=9, layer_types=[FULL, SLIDING, FULL])
    ),
    "starcoder2": Tiny(starcoder2(sliding_window=9, norm_epsilon=1e-2, rope_theta=500.0)),
    "starcoder2-defaults": Tiny(starcoder2()),
    "starcoder2-no-biases": Tiny(starcoder2(use_bias=False, tie_word_embeddings=False)),
    "exaone4": Tiny(exaone4(sliding_window_pattern="LG", layer_types=[SLIDING, FULL, SLIDING], head_dim=32)),
    "exaone4-defaults": Tiny(exaone4(num_hidden_layers=5)),
    "exaone4-period": Tiny(exaone4(sliding_window_pattern=2)),
    "exaone4-letters": Tiny(exaone4(sliding_window_pattern="GL"), assemble=assembled_models.exaone4_with_letters),
    "exaone4-no-window": Tiny(exaone4(sliding_window=None, sliding_window_pattern=None, layer_types=[FULL] * 3)),
    "mpt": Tiny(mpt(attn_config={"clip_qkv": 1.5, "softmax_scale": 0.4})),
    "mpt-defaults": Tiny(mpt(n_heads=4)),
    "mpt-everything": Tiny(
        mpt(
            no_bias=False,
            expansion_ratio=2,
            logit_scale="inv_sqrt_d_model",
            attn_config={"clip_qkv": 1.5, "qk_ln": True, "alibi_bias_max": 16},
        ),
        assemble=assembled_models.mpt_with_everything,
    ),
}

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
TOWER |= {"image_size": 28, "patch_size": 14}
gemma3 = family(
    "gemma3",
    "Gemma3ForConditionalGeneration",
    text_config=GEMMA3_V4,
    mm_tokens_per_image=4,
    vision_config=TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
)
mistral3 = family(
    "mistral3",
    "Mistral3ForConditionalGeneration",
    text_config=MODELS["mistral"].config,
    vision_config=TOWER | {"model_type": "pixtral", "head_dim": 16},
)
MODELS |= {
    "gemma3": Tiny(gemma3()),
    "gemma3-v5-names": Tiny(gemma3(), original_format=False),
    "gemma3-untied": Tiny(gemma3(tie_word_embeddings=False)),
    "mistral3": Tiny(mistral3(tie_word_embeddings=False)),
    "mistral3-v5-names": Tiny(mistral3(tie_word_embeddings=False), original_format=False),
    "mistral3-defaults": Tiny(mistral3()),  # Tied, although its text_config is not.
}

PHI_FACTORS = {key: factors[:6] for key, factors in LONGROPE.items()}
PHI = PADDED | ORIGINAL | {"partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope"} | PHI_FACTORS}
PHI_V5 = {"rope_type": "longrope", "rope_theta": 300.0, "partial_rotary_factor": 0.75} | PHI_FACTORS
AUDIO = {"hidden_size": 32, "intermediate_size": 48, "num_blocks": 1, "num_attention_heads": 2, "nemo_conv_channels": 8}
AUDIO |= {"ext_pw_out_channel": 32, "depthwise_separable_out_channel": 32}
phi3 = family("phi3", "Phi3ForCausalLM", **PADDED)
phi4_multimodal = family(
    "phi4_multimodal", "Phi4MultimodalForCausalLM", **PHI, vision_config=TOWER | {"crop_size": 28}, audio_config=AUDIO
)
MODELS |= {
    "phi3": Tiny(phi3(**PHI, sliding_window=20, tie_word_embeddings=True)),
    "phi3-defaults": Tiny(phi3(num_key_value_heads=None)),
    "phi3-short": Tiny(phi3(**PHI | {"original_max_position_embeddings": 128})),
    "phi3-v5": Tiny(phi3(**ORIGINAL, rope_parameters=PHI_V5)),
    "phi3-yarn": Tiny(phi3(**ORIGINAL, rope_scaling={"type": "yarn"} | ORIGINAL | LONGROPE)),
    "phi4": Tiny(phi3(**PHI, model_type="phi4"), assemble=lambda config: assembled_models.stock(config, "phi3")),
    "phi4mm": Tiny(
        family("phi4mm", "Phi4MMForCausalLM", **PHI)(tie_word_embeddings=True), assemble=assembled_models.phi4mm
    ),
    "phi4_multimodal": Tiny(phi4_multimodal()),
    "phi4_multimodal-v5-names": Tiny(phi4_multimodal(), original_format=False),
}

NO_OP, LINEAR = {"no_op": True}, {"replace_with_linear": True}
NAS_BLOCKS = [
    {"attention": attention, "ffn": ffn}
    for attention, ffn in [
        ({"n_heads_in_group": 2}, {"ffn_mult": 1.3125}),
        ({"n_heads_in_group": 4}, LINEAR),
        (NO_OP, NO_OP),
        (NO_OP, {"ffn_mult": 6.5}),
        (LINEAR, {"ffn_mult": 6.01}),
        ({"n_heads_in_group": 1}, NO_OP),
    ]
]
nemotron_nas = family("nemotron-nas", "DeciLMForCausalLM", **SHAPE, intermediate_size=None, num_key_value_heads=None)
MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 12, "ssm_state_size": 16, "n_groups": 2, "chunk_size": 16}
nemotron_h = family("nemotron_h", "NemotronHForCausalLM", **GROUPED | MAMBA | {"num_hidden_layers": 5}, head_dim=32)
MODELS |= {
    "nemotron-nas": Tiny(
        nemotron_nas(block_configs=NAS_BLOCKS, num_hidden_layers=6, rope_theta=500.0),
        assemble=assembled_models.nemotron_nas,
    ),
    "nemotron_h": Tiny(nemotron_h(hybrid_override_pattern="M*-M-")),
    "nemotron_h-v5": Tiny(
        nemotron_h(layers_block_type=["linear_attention", FULL, "mlp", "linear_attention", "mlp"]),
        original_format=False,
    ),
    "nemotron_h-biases": Tiny(
        nemotron_h(
            layers_block_type=["mamba", "attention", "mlp", "mamba", "mlp"],
            use_bias=True,
            mlp_bias=True,
            use_conv_bias=False,
        )
    ),
    "nemotron_h-other-keys": Tiny(
        nemotron_h(hybrid_override_pattern="MM*-M", mamba_n_groups=1, mamba_d_conv=3, time_step_min=0.9)
    ),
}


def token_ids(rows):
    """[rows, LENGTH], the same on every call."""
    return torch.randint(VOCABULARY, (rows, LENGTH), generator=torch.Generator().manual_seed(1))


GAINS_LESS_ONE = [f"{name}RMSNorm" for name in ("Gemma", "Gemma2", "Gemma3", "Qwen3Next", "Qwen3_5", "Qwen3_5Moe")]


def randomize(model):
    """transformers' own start has biases of 0, norms of 1 and near-uniform attention, which hide most mistakes."""
    for module in model.modules():
        if hasattr(module, "e_score_correction_bias"):  # These four are buffers.
            module.e_score_correction_bias.normal_(0, 0.1)
        if hasattr(module, "expert_bias"):
            module.expert_bias.normal_(0, 0.1)
        if hasattr(module, "tid2eid"):  # Some tokens get one expert twice.
            module.tid2eid.random_(module.num_experts)
        if hasattr(module, "layer_scalar"):
            module.layer_scalar.uniform_(0.6, 1.2)
        for name, parameter in module.named_parameters(recurse=False):
            if name == "bias":
                parameter.normal_(0, 0.2)
            elif name in ("A_log", "dt_bias"):
                parameter.uniform_(-3, 0.5)  # So that some heads of Mamba2 remember the whole sequence.
            elif type(module).__name__ in GAINS_LESS_ONE:
                parameter.uniform_(-0.5, 0.5)
            elif parameter.ndim == 1:
                parameter.uniform_(0.5, 1.5)
            else:
                inputs = parameter.shape[0 if isinstance(module, Conv1D) else -1]
                parameter.normal_(0, float(torch.empty(()).uniform_(0.9, 1.4)) * inputs**-0.5)
    for module in model.modules():
        if hasattr(module, "is_kv_shared_layer"):  # Gemma 4 has no scale for its scores but this gain.
            module.q_norm.weight *= module.head_dim**-0.5


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def auto_class(config):
    return AutoModelForImageTextToText if hasattr(config, "text_config") else AutoModelForCausalLM


@torch.no_grad()
def random_model(tiny: Tiny, folder: Path):
    torch.manual_seed(0)
    if tiny.assemble:
        model = tiny.assemble(copy.deepcopy(tiny.config))
    else:
        config = AutoConfig.from_pretrained(folder)
        model = auto_class(config).from_config(config, dtype=torch.float32)
    randomize(model)
    for parameter in model.parameters():  # Not the buffers, such as RoPE's frequencies.
        parameter.data = parameter.data.to(getattr(torch, tiny.dtype))
    return model


def with_stacked_experts(folder: Path):
    """A copy in the only form in which transformers loads Gemma 4's and Granite's experts."""
    tensors, out = read_tensors(folder), folder.with_name(f"{folder.name}-stacked")
    for module in [name.removesuffix(".0.down_proj.weight") for name in tensors if ".0.down_proj." in name]:
        count = sum(name.startswith(module) for name in tensors) // 3
        gate, up, down = (
            torch.stack([tensors.pop(f"{module}.{expert}.{part}_proj.weight") for expert in range(count)])
            for part in ("gate", "up", "down")
        )
        tensors |= {f"{module}.gate_up_proj": torch.cat([gate, up], 1), f"{module}.down_proj": down}
    shutil.copytree(folder, out, ignore=shutil.ignore_patterns("*.safetensors*"), dirs_exist_ok=True)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((out / "config.json").read_text())
    config.pop("transformers_weights", None)  # tare bars transformers from the other form.
    (out / "config.json").write_text(json.dumps(config))
    return out


def reference(name, folder: Path):
    """The model in that folder, in F32."""
    if name in MODELS and MODELS[name].assemble:
        return random_model(MODELS[name], folder).float().eval()
    auto = auto_class(AutoConfig.from_pretrained(folder))
    if name.startswith(("gemma4", "granitemoe")):
        folder = with_stacked_experts(folder)
    return auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


@torch.no_grad()
def save(tiny: Tiny, folder: Path):
    config = json.dumps(tiny.config | {tiny.dtype_key: tiny.dtype}, indent=2)
    (folder / "config.json").write_text(config)
    model = random_model(tiny, folder)
    model.save_pretrained(folder, max_shard_size=tiny.shard_size, save_original_format=tiny.original_format)
    (folder / "config.json").write_text(config)  # transformers has filled in its defaults.
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    if tiny.without_prefix:
        file = folder / "model.safetensors"
        renamed = {name.removeprefix(tiny.without_prefix): value.clone() for name, value in load_file(file).items()}
        save_file(renamed, file, metadata={"format": "pt"})
