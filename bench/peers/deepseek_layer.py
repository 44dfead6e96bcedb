"""FOLDER CONFIG: writes a random block-FP8 model with one full-size MoE layer of a DeepSeek config.

The layer is dense if the config has no routed experts. Its tokenizer is GPT-2's, with a vocabulary to match.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

TILE = 128
SPREAD = 100  # Of the codes.
EXPERTS_PER_SHARD = 16

folder, source = map(Path, sys.argv[1:])
c = json.loads(source.read_text())
c |= {"num_hidden_layers": 1, "num_nextn_predict_layers": 0, "vocab_size": 50304}
width, heads, experts = c["hidden_size"], c["num_attention_heads"], c["n_routed_experts"]
c |= {"first_k_dense_replace": int(experts == 0), "n_routed_experts": experts or c["num_experts_per_tok"]}
torch.manual_seed(0)
# Drawing 11 billion numbers would take longer than the job, so each matrix is a random stretch of one pool.
pool = (SPREAD * torch.randn(1 << 27)).clamp(-448, 448).to(torch.float8_e4m3fn)


def linear(name: str, rows: int, columns: int) -> dict[str, torch.Tensor]:
    first = int(torch.randint(len(pool) - rows * columns, ()))
    scales = (0.5 + torch.rand(-(-rows // TILE), -(-columns // TILE))) / SPREAD / columns**0.5
    codes = pool[first : first + rows * columns].view(rows, columns).clone()
    return {f"model.layers.0.{name}.weight": codes, f"model.layers.0.{name}.weight_scale_inv": scales}


def mlp(name: str, inner: int = c["moe_intermediate_size"]) -> dict[str, torch.Tensor]:
    inputs = linear(f"{name}.gate_proj", inner, width) | linear(f"{name}.up_proj", inner, width)
    return inputs | linear(f"{name}.down_proj", width, inner)


def beside_the_routed_experts() -> dict[str, torch.Tensor]:
    if experts == 0:
        return mlp("mlp", c["intermediate_size"])
    return mlp("mlp.shared_experts") | {
        "model.layers.0.mlp.gate.weight": (torch.randn(experts, width) / width**0.5).bfloat16(),
        "model.layers.0.mlp.gate.e_score_correction_bias": torch.zeros(experts),
    }


def all_but_the_routed_experts() -> dict[str, torch.Tensor]:
    norms = {"input_layernorm": width, "post_attention_layernorm": width}
    norms |= {"self_attn.q_a_layernorm": c["q_lora_rank"], "self_attn.kv_a_layernorm": c["kv_lora_rank"]}
    floats = {f"model.layers.0.{name}.weight": torch.ones(size) for name, size in norms.items()}
    floats["model.norm.weight"] = torch.ones(width)
    floats["model.embed_tokens.weight"] = torch.randn(c["vocab_size"], width)
    floats["lm_head.weight"] = floats["model.embed_tokens.weight"] / width**0.5
    tensors = {name: value.bfloat16() for name, value in floats.items()}
    plain, rotary, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    tensors |= linear("self_attn.q_a_proj", c["q_lora_rank"], width)
    tensors |= linear("self_attn.q_b_proj", heads * (plain + rotary), c["q_lora_rank"])
    tensors |= linear("self_attn.kv_a_proj_with_mqa", c["kv_lora_rank"] + rotary, width)
    tensors |= linear("self_attn.kv_b_proj", heads * (plain + value), c["kv_lora_rank"])
    return tensors | linear("self_attn.o_proj", width, heads * value) | beside_the_routed_experts()


def shard(index: int) -> dict[str, torch.Tensor]:
    if index == 0:
        return all_but_the_routed_experts()
    numbers = range((index - 1) * EXPERTS_PER_SHARD, min(index * EXPERTS_PER_SHARD, experts))
    return {name: value for number in numbers for name, value in mlp(f"mlp.experts.{number}").items()}


folder.mkdir()
files: dict[str, str] = {}
count = 1 + -(-experts // EXPERTS_PER_SHARD)
for index in range(count):
    file, contents = f"model-{index + 1:05}-of-{count:05}.safetensors", shard(index)
    save_file(contents, folder / file)
    files |= dict.fromkeys(contents, file)
(folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
(folder / "config.json").write_text(json.dumps(c))
shutil.copy(hf_hub_download("openai-community/gpt2", "tokenizer.json"), folder)
