"""A random Llama with a tokenizer, made without PyTorch, for tests that need no reference."""

import json

import numpy as np
from safetensors.numpy import save_file

TOKENIZER = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, " ": 2}, "merges": []}}


def config_of(width=32, layers=1):
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 64, "hidden_size": width}
    return config | {"intermediate_size": width, "num_hidden_layers": layers, "num_attention_heads": 4}


def write_llama(folder, width=32, layers=1):
    matrix = np.random.default_rng(0).normal(scale=0.02, size=(width, width)).astype(np.float16)
    table, gain = np.resize(matrix, (64, width)), np.ones(width, np.float16)
    tensors = {"model.embed_tokens": table, "lm_head": table, "model.norm": gain}
    for layer in (f"model.layers.{i}" for i in range(layers)):
        tensors |= {f"{layer}.{name}_layernorm": gain for name in ("input", "post_attention")}
        tensors |= {f"{layer}.self_attn.{name}_proj": matrix for name in "qkvo"}
        tensors |= {f"{layer}.mlp.{name}_proj": matrix for name in ("gate", "up", "down")}
    folder.mkdir()
    save_file({f"{name}.weight": tensor for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config_of(width, layers)))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder
