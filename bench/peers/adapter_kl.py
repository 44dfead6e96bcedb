"""`make SOURCE FOLDER` writes a seeded LoRA adapter of rank 8 for every linear in the layers.
`kl TEXTS SOURCE ADAPTER [CHECKPOINT ADAPTER]...` prints, by the judge, each adapted checkpoint's KL from the adapted
source, for each of the comma-separated texts."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from shared_tools import judge

RANK = 8
SIZE = 0.08  # Each update has this share of its weight's norm.
PREFIX, WEIGHTS = "base_model.model.", "adapter_model.safetensors"


def make(source: Path, folder: Path) -> None:
    torch.manual_seed(0)
    tensors = {}
    for name, module in judge.load(source).named_modules():
        if isinstance(module, torch.nn.Linear) and ".layers." in name:
            up, down = torch.randn(module.out_features, RANK), torch.randn(RANK, module.in_features)
            tensors[f"{PREFIX}{name}.lora_A.weight"] = down
            tensors[f"{PREFIX}{name}.lora_B.weight"] = up * SIZE * module.weight.norm() / (up @ down).norm()
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / WEIGHTS)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}))


def attach(module: torch.nn.Module, down: torch.Tensor, up: torch.Tensor, bias: torch.Tensor | None) -> None:
    """As in the engines, the adapter reads the input before that is rounded."""
    inputs: list[torch.Tensor] = []
    module.register_forward_pre_hook(lambda _, given: inputs.append(given[0]), prepend=True)
    module.register_forward_hook(lambda _, __, out: out + torch.nn.functional.linear(inputs.pop() @ down.T, up, bias))


def adapted(checkpoint: Path, adapter: Path) -> Any:
    model, tensors = judge.load(checkpoint), load_file(adapter / WEIGHTS)
    for name in (key.removesuffix(".lora_A.weight") for key in tensors if key.endswith(".lora_A.weight")):
        down, up = (tensors[f"{name}.lora_{side}.weight"] for side in "AB")
        attach(model.get_submodule(name.removeprefix(PREFIX)), down, up, tensors.get(f"{name}.lora_B.bias"))
    return model


def measure(texts: str, source: Path, adapter: Path, *others: Path) -> None:
    reference = adapted(source, adapter)
    windows = [judge.cut(source, Path(text), 16, 512) for text in texts.split(",")]
    expected = [judge.final_states(reference, own) for own in windows]
    for checkpoint, own_adapter in zip(others[::2], others[1::2], strict=True):
        model = adapted(checkpoint, own_adapter)
        print(
            json.dumps(
                [judge.compare(reference, want, model, ids)["kl"] for want, ids in zip(expected, windows, strict=True)]
            )
        )


with torch.no_grad():
    if sys.argv[1] == "make":
        make(*map(Path, sys.argv[2:]))
    else:
        measure(sys.argv[2], *map(Path, sys.argv[3:]))
