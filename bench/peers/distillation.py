"""Simulates distillation: trains a checkpoint's scales, norms and codes on its KL from the source, on the source's own
text, straight through every rounding. It reads INT4 in the `awq` layout and NVFP4 in `modelopt`, and uses a GPU if
there is one. It prints the judge's KL on each text before training and after each quarter of it."""

import argparse
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from shared_tools import judge
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# These are in tokens. A passage is as long as one of tare's.
WINDOW, PASSAGE, OPENING = 512, 171, 8
PASSAGES_AT_ONCE = 3072 if DEVICE == "cuda" else 192

Rounding = Callable[[Tensor], Tensor]
# These are passages' tokens, and the source's final states at them.
Batch = tuple[Tensor, Tensor]


def straight_through(rounding: Rounding) -> Rounding:
    return lambda x: x + (rounding(x.detach().float()).to(x.dtype) - x).detach()


class Gain(nn.Module):  # type: ignore[misc]
    """A norm's weight, which is stored in BF16."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.stretch = nn.Parameter(torch.zeros_like(weight))

    def forward(self, weight: Tensor) -> Tensor:
        return straight_through(Tensor.bfloat16)(weight * (1 + self.stretch))


class Grid(nn.Module):  # type: ignore[misc]
    """A weight as [row, group, column in the group]. `stretch` is a share of each scale, and `shift` is in scales."""

    def __init__(self, weight: Tensor, stored: dict[str, Tensor], trains_codes: bool) -> None:
        super().__init__()
        if "qweight" in stored:
            zeros = judge.nibbles(stored["qzeros"])[..., judge.AWQ_ORDER].flatten(1).T[..., None].float().to(DEVICE)
            scales, self.unit = stored["scales"].T, 1.0
            self.round_scales = straight_through(Tensor.half)
            self.round_levels = straight_through(lambda x: x.round().clamp(-zeros, 15 - zeros))
        else:
            scales, self.unit = stored["weight_scale"], float(stored["weight_scale_2"])
            self.round_scales, self.round_levels = straight_through(judge.e4m3), straight_through(judge.e2m1)
        self.scales = scales.float()[..., None].to(DEVICE)
        groups = weight.detach().unflatten(1, (scales.shape[1], -1))
        self.levels = self.round_levels(groups / (self.scales * self.unit).clamp(min=1e-30))
        self.stretch = nn.Parameter(torch.zeros_like(self.scales))
        self.shift = nn.Parameter(torch.zeros_like(self.levels)) if trains_codes else None

    def forward(self, _: Tensor) -> Tensor:
        levels = self.levels if self.shift is None else self.round_levels(self.levels + self.shift)
        return (levels * (self.round_scales(self.scales * (1 + self.stretch)) * self.unit)).flatten(1)


def trainable(checkpoint: Path, trains_codes: bool) -> Any:
    nvfp4 = judge.nvfp4
    judge.nvfp4 = lambda scale: straight_through(nvfp4(scale))
    model = judge.load(checkpoint).requires_grad_(False).to(DEVICE)
    tensors = {name: t for file in checkpoint.glob("*.safetensors") for name, t in load_file(file).items()}
    for name, module in list(model.named_modules()):
        stored = {key.removeprefix(f"{name}."): t for key, t in tensors.items() if key.startswith(f"{name}.")}
        if stored.keys() & {"qweight", "weight_scale"}:
            register_parametrization(module, "weight", Grid(module.weight, stored, trains_codes))
        elif "Norm" in type(module).__name__:
            register_parametrization(module, "weight", Gain(module.weight))
    return model


def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    """In decoding, the heads that share a key pass for positions of one head, which is five times as fast on a CPU."""
    if query.shape[2] > 1:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    grouped = query.reshape(*key.shape[:2], -1, key.shape[3])
    out = nn.functional.scaled_dot_product_attention(grouped, key, value, scale=options["scaling"])
    return out.reshape(query.shape).transpose(1, 2), None


@torch.no_grad()  # type: ignore[untyped-decorator]
def own_text(source: Path) -> Iterator[Batch]:
    """Each passage opens with a random piece of the built-in calibration text. Writing it gives the source's states."""
    AttentionInterface.register("grouped", attend)
    model: Any = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.bfloat16, device_map=DEVICE, attn_implementation="grouped"
    )
    text = (ROOT / "src" / "text" / "builtin" / "calibration.txt").read_text()
    ids = torch.tensor(AutoTokenizer.from_pretrained(source)(text, add_special_tokens=False, verbose=False).input_ids)
    while True:
        drawn = [ids[torch.randint(len(ids) - OPENING, (PASSAGES_AT_ONCE, 1)) + torch.arange(OPENING)].to(DEVICE)]
        cache, states = None, []
        for _ in range(PASSAGE - OPENING + 1):
            out = model.base_model(drawn[-1], past_key_values=cache, use_cache=True)
            cache = out.past_key_values
            states.append(out.last_hidden_state)
            sums = model.lm_head(states[-1][:, -1]).softmax(-1, dtype=torch.float32).cumsum_(-1)
            drawn.append(torch.searchsorted(sums, torch.rand_like(sums[:, :1]) * sums[:, -1:]))
        yield torch.cat(drawn[:-1], 1), torch.cat(states, 1)


def train(
    head: Any, model: Any, batches: Iterable[Batch], steps: int, rates: dict[str, float], report: Callable[[int], None]
) -> None:
    groups = [
        {"params": [p for name, p in model.named_parameters() if name.endswith(kind)], "lr": rate}
        for kind, rate in rates.items()
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 16 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2
    )
    for step, (tokens, states) in zip(range(1, steps + 1), batches, strict=False):
        with torch.autocast(DEVICE, torch.bfloat16):
            wanted, logits = head(states), model(tokens, use_cache=False).logits
        # This is the KL's gradient by the logits.
        gradient = wanted.softmax(-1, dtype=torch.float32).neg_().add_(logits.detach().softmax(-1, dtype=torch.float32))
        logits.backward(gradient.to(logits.dtype))
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step * 4 // steps > (step - 1) * 4 // steps:
            report(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data", type=Path, action="append", required=True, help="a text to measure on")
    parser.add_argument("--steps", type=int, default=512)
    parser.add_argument("--batch", type=int, default=12, help=f"passages of {PASSAGE} tokens in a step")
    parser.add_argument("--scale-rate", type=float, default=6e-4, help="Adam's rate, as a share of a scale or a gain")
    parser.add_argument("--code-rate", type=float, default=0, help="Adam's rate for the codes, in scales")
    args = parser.parse_args()

    torch.manual_seed(0)
    with torch.no_grad():
        source = judge.load(args.source).requires_grad_(False).to(DEVICE)
        texts = {text.name: judge.cut(args.source, text, 16, WINDOW).to(DEVICE) for text in args.data}
        expected = {name: judge.final_states(source, windows) for name, windows in texts.items()}
    model = trainable(args.checkpoint, args.code_rate > 0)

    def report(step: int) -> None:
        with torch.no_grad(), nn.utils.parametrize.cached():
            kl = {name: judge.compare(source, expected[name], model, texts[name])["kl"] for name in texts}
        print(json.dumps({"tokens": step * args.batch * PASSAGE, "kl": kl}), flush=True)

    report(0)
    batches = (
        batch
        for tokens, states in own_text(args.source)
        for batch in zip(tokens.split(args.batch), states.split(args.batch), strict=True)
    )
    train(source.lm_head, model, batches, args.steps, {"stretch": args.scale_rate, "shift": args.code_rate}, report)


if __name__ == "__main__":
    main()
