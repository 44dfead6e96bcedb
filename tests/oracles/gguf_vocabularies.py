"""A tiny Llama around any tokenizer, as a GGUF file."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

WIDTH = 32


def engine(name):
    if not os.environ.get("TARE_GGUF_ENGINES"):
        pytest.skip("needs TARE_GGUF_ENGINES, the folder with llama.cpp and Ollama, which scripts/test sets")
    return Path(os.environ["TARE_GGUF_ENGINES"], "bin", name)


def write_json(path, **contents):
    path.write_text(json.dumps(contents))


def write_llama(folder, rows, always=None, **config):
    """With `always`, the model predicts that token after any other."""
    shapes = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {f"mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    shapes |= {"input_layernorm": WIDTH, "post_attention_layernorm": WIDTH}
    tensors = {f"model.layers.0.{name}": np.zeros(shape) for name, shape in shapes.items()}
    tensors |= {"model.embed_tokens": np.ones((rows, WIDTH)), "model.norm": np.ones(WIDTH)}
    tensors["lm_head"] = np.outer(np.arange(rows) == always, np.ones(WIDTH))
    save_file({f"{name}.weight": t.astype(np.float16) for name, t in tensors.items()}, folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    names = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "float16"}
    write_json(folder / "config.json", **names, **sizes, vocab_size=rows, max_position_embeddings=1024, **config)


def to_gguf(tare, folder, rows, **config):
    """Returns the file and the warnings."""
    write_llama(folder, rows, **config)
    out = folder.with_name(folder.name + "-gguf")
    report = tare("quantize", folder, "--algo", "BF16", "-o", out)
    (file,) = out.glob("*.gguf")
    return file, report["warnings"]
