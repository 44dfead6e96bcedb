"""DeepSeek-R1's time on several machines, projected from layers of its width with fewer experts and tokens."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cases import FIRST_WINDOWS
from harness import BUILD, Row, peer, run
from scale import CONFIG

TOKENS = 128 * 512
FEW, MORE = 8, 24  # Experts. Every token goes to 8, as in the whole model.
TOO_FEW, SHORT, LONG = 8, 1024, 3072  # Tokens. With the first, no expert is solved.
NETWORK = 1.25e9  # Bytes per second, for each machine: assumed, not measured.


@dataclass
class Costs:
    """Seconds, for one layer."""

    layer: float  # Whatever the experts and tokens.
    dense_layer: float
    visit: float  # Reading and preparing an expert, which every rank does.
    solve: float  # An expert's, which one rank does.
    token: float

    def describe(self) -> str:
        return (
            f"{self.layer:.0f} s a layer ({self.dense_layer:.0f} s if dense), {self.visit:.2f} s a visit, "
            f"{self.solve:.1f} s a solve, {1000 * self.token:.1f} ms a token"
        )


def measure(method: str, scratch: Path) -> Costs:
    def seconds(experts: int, tokens: int) -> float:
        length = min(tokens, 512)
        options = [*FIRST_WINDOWS, "--calib-samples", tokens // length, "--calib-length", length]
        options += ["--algo", "NVFP4", "--scope", "mlp", "--method", method, "--overwrite"]
        return run(BUILD / "tare", "quantize", scratch / str(experts), "-o", scratch / "out", *options).seconds

    idle, short = seconds(FEW, TOO_FEW), seconds(FEW, SHORT)
    visit = (seconds(MORE, TOO_FEW) - idle) / (MORE - FEW)
    token = (seconds(FEW, LONG) - short) / (LONG - SHORT)
    # The shared expert is solved too, by every rank.
    solve = (short - idle - SHORT * token) / (FEW + 1) if method == "best" else 0
    return Costs(idle - FEW * visit + solve, seconds(0, SHORT) - SHORT * token, visit, solve, token)


def network_seconds(config: dict[str, int], solves: bool) -> float:
    """For a layer of experts: reading its FP8 weights, and for the solver adding up its F32 sums and sending codes."""
    width, inner = config["hidden_size"], config["moe_intermediate_size"]
    weights, sums = 3 * width * inner, 4 * ((width + 2 * inner) * width + 2 * inner * inner)
    return config["n_routed_experts"] * (weights + solves * (sums + weights * 4.5 / 8)) / NETWORK


def hours(config: dict[str, int], costs: Costs, machines: int) -> float:
    experts, dense = config["n_routed_experts"], config["first_k_dense_replace"]
    text = TOKENS * costs.token / machines
    mixture = costs.layer + text + experts * (costs.visit + costs.solve / machines)
    mixture += network_seconds(config, costs.solve > 0) if machines > 1 else 0
    return (dense * (costs.dense_layer + text) + (config["num_hidden_layers"] - dense) * mixture) / 3600


def deepseek(scratch: Path) -> Iterator[Row]:
    config = json.loads(CONFIG.read_text())
    for experts in (0, FEW, MORE):
        narrow = scratch / "config.json"
        narrow.write_text(json.dumps(config | {"n_routed_experts": experts, "n_group": 1, "topk_group": 1}))
        peer("deepseek_layer.py", scratch / str(experts), narrow)
    for method in ("mse", "best"):
        costs = measure(method, scratch)
        one, eight, many = (hours(config, costs, machines) for machines in (1, 8, 64))
        name = f"Projected: DeepSeek-R1 by `{method}` on 8; 64 machines, against one, from {costs.describe()}"
        yield Row(name, f"{eight:.1f}; {many:.1f} h", f"{one:.1f} h", one / eight, 1)
