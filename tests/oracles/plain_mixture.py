"""A random Qwen3 mixture of experts, made without PyTorch, for tests that need many tensors and no reference."""

import json

import numpy as np
from plain_llama import TOKENIZER, config_of
from safetensors.numpy import save_file


def write_mixture(folder, width=32, layers=1, experts=128, vocabulary=64):
    """It has 9 + 3 * experts tensors in each layer."""
    random = np.random.default_rng(0)
    table, router, matrix = (
        random.normal(scale=width**-0.5, size=(rows, width)).astype(np.float16) for rows in (vocabulary, experts, width)
    )
    gain = np.ones(width, np.float16)
    tensors = {"model.embed_tokens": table, "lm_head": table, "model.norm": gain}
    for layer in (f"model.layers.{i}" for i in range(layers)):
        tensors |= {f"{layer}.{name}_layernorm": gain for name in ("input", "post_attention")}
        tensors |= {f"{layer}.self_attn.{name}_proj": matrix for name in "qkvo"}
        tensors |= {f"{layer}.self_attn.{name}_norm": gain[: width // 4] for name in "qk"}
        tensors[f"{layer}.mlp.gate"] = router
        for expert in range(experts):
            tensors |= {f"{layer}.mlp.experts.{expert}.{name}_proj": matrix for name in ("gate", "up", "down")}
    config = config_of(width, layers) | {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}
    config |= {"num_experts": experts, "num_experts_per_tok": min(8, experts), "moe_intermediate_size": width}
    config |= {"head_dim": width // 4, "num_key_value_heads": 4, "vocab_size": vocabulary, "norm_topk_prob": True}
    folder.mkdir()
    save_file({f"{name}.weight": tensor for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder
