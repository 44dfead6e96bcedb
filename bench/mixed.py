"""MIXED_PRECISION's choice, beside the same bits spent without a measurement."""

import json
import random
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from accuracy import kl_row
from cases import fetch, judge, quantize
from harness import Row

BUDGETS = (4.8, 5.8, 7.0)
# Every mix is rounded alike, and `best` would take several times as long.
METHOD = ("--method", "mse")
SAMPLES = 8
# Of the twin's groups, in units of its width squared.
SIZES = {"q_proj": 3, "out_proj": 1, "fc1": 4, "fc2": 4}


def fill(groups: list[str], bits: float) -> dict[str, object]:
    """A recipe that gives FP8 to each group in turn that still fits."""
    sizes = {group: SIZES[group.rsplit(".", 1)[1]] for group in groups}
    room, fine = (bits - 4) / 4 * sum(sizes.values()), []
    for group, size in sizes.items():
        if size <= room:
            fine.append(group)
            room -= size
    return {"quant_algo": "W4A16_AWQ", "rules": [{"match": fine, "quant_algo": "FP8"}]}


def budgets(scratch: Path) -> Iterator[Row]:
    source, folders = fetch("twin", scratch), {}
    for bits in BUDGETS:
        folders[f"{bits} bits"] = out = scratch / str(bits)
        options = ("--algo", "MIXED_PRECISION", "--formats", "W4A16_AWQ,FP8,W4A8_AWQ", "--bits", bits)
        report = json.loads(quantize(source, out, *options, *METHOD, samples=SAMPLES).output)
    groups = list(report["mixed_precision"]["groups"])
    orders = {"the first layers": groups, "the last layers": groups[::-1]}
    orders |= {f"random layers ({seed})": random.Random(seed).sample(groups, len(groups)) for seed in (1, 2)}
    for name, order in orders.items():
        folders[name] = scratch / name
        (scratch / "recipe.json").write_text(json.dumps(fill(order, 5.8) | {"layout": report["layout"]}))
        quantize(source, folders[name], "--recipe", scratch / "recipe.json", *METHOD, samples=SAMPLES)
    kl = dict(zip(folders, judge(source, *folders.values(), names=["wiki"]), strict=True))
    pairs = [("5.8 bits", name) for name in orders] + [
        (f"{more} bits", f"{less} bits") for less, more in pairwise(BUDGETS)
    ]
    for ours, other in pairs:
        yield kl_row(f"twin, mixed at {ours}: KL on wiki, against {other}", kl[ours]["wiki"], kl[other]["wiki"])
