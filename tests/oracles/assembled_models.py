"""Models that transformers cannot build from their published configs, put together from its blocks.

Each function takes the config, as a dict, and returns a model whose state_dict has the published names.
"""

import functools

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP


def stock_config(config, model_type, **changes):
    kept = {key: value for key, value in config.items() if key != "model_type"}
    return AutoConfig.for_model(model_type, **kept | changes | {"attn_implementation": "eager"})


def stock(config, model_type, **changes):
    return AutoModelForCausalLM.from_config(stock_config(config, model_type, **changes))


def exaone4_with_letters(config):
    kinds = {"L": "sliding_attention", "G": "full_attention"}
    letters = (config["sliding_window_pattern"] * config["num_hidden_layers"])[: config["num_hidden_layers"]]
    return stock(config, "exaone4", layer_types=[kinds[letter] for letter in letters])


class StandIn(nn.Module):
    """In place of attention or an MLP: the linear of that name, or nothing."""

    def __init__(self, width, name, is_attention):
        super().__init__()
        self.is_attention = is_attention
        if name:
            self.add_module(name, nn.Linear(width, width, bias=False))

    def forward(self, hidden_states, **_):
        out = sum((linear(hidden_states) for linear in self.children()), torch.zeros_like(hidden_states))
        return (out, None) if self.is_attention else out


def nemotron_nas(config):
    width, heads = config["hidden_size"], config["num_attention_heads"]
    model = stock(config, "llama", intermediate_size=1)
    for index, (layer, blocks) in enumerate(zip(model.model.layers, config["block_configs"], strict=True)):
        attention, ffn = blocks["attention"], blocks["ffn"]
        if attention.get("no_op"):
            layer.input_layernorm, layer.self_attn = nn.Identity(), StandIn(width, None, True)
        elif attention.get("replace_with_linear"):
            layer.self_attn = StandIn(width, "linear_attn", True)
        else:
            keys = heads // attention["n_heads_in_group"]
            own = stock_config(config, "llama", intermediate_size=1, num_key_value_heads=keys)
            layer.self_attn = LlamaAttention(own, index)
        if ffn.get("no_op"):
            layer.post_attention_layernorm, layer.mlp = nn.Identity(), StandIn(width, None, False)
        elif ffn.get("replace_with_linear"):
            layer.mlp = StandIn(width, "linear_mlp", False)
        else:
            inner = -(-int(2 * ffn["ffn_mult"] * width / 3) // 256) * 256
            layer.mlp = LlamaMLP(stock_config(config, "llama", intermediate_size=inner))
    return model


def clip_and_normalize(attention, limit, _module, _inputs, projected):
    queries, keys, values = projected.clamp(-limit, limit).chunk(3, dim=-1)
    return torch.cat([attention.q_ln(queries), attention.k_ln(keys), values], dim=-1)


def mpt_with_everything(config):
    """Biases, qk_ln and the other settings that MosaicML's code has and transformers ignores."""
    model = stock(config, "mpt")
    width, settings, decoder = config["d_model"], config["attn_config"], model.transformer
    inner = config["expansion_ratio"] * width
    for block in decoder.blocks:
        attention = block.attn
        block.norm_1, block.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        attention.q_ln, attention.k_ln = (nn.LayerNorm(width) if settings["qk_ln"] else nn.Identity() for _ in range(2))
        attention.Wqkv, attention.out_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        attention.Wqkv.register_forward_hook(functools.partial(clip_and_normalize, attention, settings["clip_qkv"]))
        attention.clip_qkv = None
        block.ffn.up_proj, block.ffn.down_proj = nn.Linear(width, inner), nn.Linear(inner, width)
    decoder.norm_f = nn.LayerNorm(width)
    alibi = decoder.build_mpt_alibi_tensor
    decoder.build_mpt_alibi_tensor = functools.partial(alibi, alibi_bias_max=settings["alibi_bias_max"])
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits * width**-0.5)
    return model


class Adapted(nn.Module):
    """A linear with LoRAs that text leaves off."""

    def __init__(self, linear):
        super().__init__()
        self.base_layer = linear
        self.lora_A = nn.ModuleDict({use: nn.Linear(linear.in_features, 16, False) for use in ("vision", "speech")})
        self.lora_B = nn.ModuleDict({use: nn.Linear(16, linear.out_features, False) for use in ("vision", "speech")})

    def forward(self, x):
        return self.base_layer(x)


def phi4mm(config):
    model = stock(config, "phi3")
    for layer in model.model.layers:
        for block in (layer.self_attn, layer.mlp):
            for name, child in list(block.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(block, name, Adapted(child))
    towers = {name: nn.Sequential(nn.Linear(32, 64)) for name in ("image_embed", "audio_embed")}
    model.model.embed_tokens_extend = nn.ModuleDict(towers)
    return model
