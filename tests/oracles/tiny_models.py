"""Tiny seeded random models. A new family, or a new feature of one, is a row of MODELS.

A row's config is written to config.json exactly as given, so it also decides which keys are missing and how the others
are spelt.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM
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


def token_ids(rows):
    """[rows, LENGTH], the same on every call."""
    return torch.randint(VOCABULARY, (rows, LENGTH), generator=torch.Generator().manual_seed(1))


def randomize(model):
    """transformers' own start has biases of 0, norms of 1 and near-uniform attention, which hide most mistakes."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if name == "bias":
                parameter.normal_(0, 0.2)
            elif parameter.ndim == 1:
                parameter.uniform_(0.5, 1.5)
            else:
                inputs = parameter.shape[0 if isinstance(module, Conv1D) else -1]
                parameter.normal_(0, float(torch.empty(()).uniform_(0.9, 1.4)) * inputs**-0.5)


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


@torch.no_grad()
def save(tiny: Tiny, folder: Path):
    config = json.dumps(tiny.config | {tiny.dtype_key: tiny.dtype}, indent=2)
    (folder / "config.json").write_text(config)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)
    randomize(model)
    model.to(getattr(torch, tiny.dtype)).save_pretrained(folder, max_shard_size=tiny.shard_size)
    (folder / "config.json").write_text(config)  # transformers has filled in its defaults.
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    if tiny.without_prefix:
        file = folder / "model.safetensors"
        renamed = {name.removeprefix(tiny.without_prefix): value.clone() for name, value in load_file(file).items()}
        save_file(renamed, file, metadata={"format": "pt"})
