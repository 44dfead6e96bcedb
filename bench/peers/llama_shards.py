"""FOLDER LAYERS [INNER VOCABULARY]: writes a random BF16 Llama of 4096 channels, with a shard for each layer."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH, KEYS = 4096, 1024

folder, layers = Path(sys.argv[1]), int(sys.argv[2])
INNER, vocabulary = map(int, sys.argv[3:] or (11008, 1024 * layers))
torch.manual_seed(0)
# Drawing 4 billion numbers would take longer than the job, so each matrix is a random stretch of one pool.
pool = (0.02 * torch.randn(1 << 27)).bfloat16()


def matrix(rows: int, columns: int) -> torch.Tensor:
    if rows * columns > len(pool) // 2:
        return torch.cat([matrix(rows // 2, columns), matrix(rows - rows // 2, columns)])
    first = int(torch.randint(len(pool) - rows * columns, ()))
    return pool[first : first + rows * columns].view(rows, columns).clone()


def shard(index: int) -> dict[str, torch.Tensor]:
    if index == layers:
        tables = {f"{name}.weight": matrix(vocabulary, WIDTH) for name in ("model.embed_tokens", "lm_head")}
        return tables | {"model.norm.weight": torch.ones(WIDTH).bfloat16()}
    heights = {"self_attn.q": WIDTH, "self_attn.k": KEYS, "self_attn.v": KEYS, "self_attn.o": WIDTH}
    heights |= {"mlp.gate": INNER, "mlp.up": INNER}
    tensors = {f"{name}_proj": matrix(rows, WIDTH) for name, rows in heights.items()}
    tensors["mlp.down_proj"] = matrix(WIDTH, INNER)
    tensors |= {f"{name}_layernorm": torch.ones(WIDTH).bfloat16() for name in ("input", "post_attention")}
    return {f"model.layers.{index}.{name}.weight": value for name, value in tensors.items()}


folder.mkdir()
weight_map: dict[str, str] = {}
for index in range(layers + 1):
    file, tensors = f"model-{index + 1:05}-of-{layers + 1:05}.safetensors", shard(index)
    save_file(tensors, folder / file, metadata={"format": "pt"})
    weight_map |= dict.fromkeys(tensors, file)
(folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
config = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": layers}
config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": vocabulary, "dtype": "bfloat16"}
(folder / "config.json").write_text(json.dumps(config))
