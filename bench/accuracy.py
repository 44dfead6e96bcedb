"""KL from the source, time and memory of `--method best`, beside the peers' figures in peer_figures.json."""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import CASES, FIGURES, TEXTS, fetch, judge, processor, quantize, words
from harness import Row, Run

Peers = dict[str, dict[str, Any]]

TIMES_AS_FAST = {"NVFP4": 4, "INT4": 2}


def kl_row(name: str, ours: float, theirs: float, share: float = 1) -> Row:
    """`share` is how much of the other's KL tare may have."""
    return Row(name, f"{ours:.4g}", f"{theirs:.4g}", theirs / ours, round(1 / share, 3))


def against_best_peer(title: str, kl: dict[str, float], peers: Peers, share: float) -> Iterator[Row]:
    for text in TEXTS:
        least, name = min((figures["kl"][text], name) for name, figures in peers.items())
        yield kl_row(f"{title}: KL on {text}, against {name}", kl[text], least, share)


def against_llm_compressor(title: str, case: str, done: Run, kl: float, peer: dict[str, Any]) -> Iterator[Row]:
    yield kl_row(f"{title}: KL on wiki, against llm-compressor", kl, peer["kl"]["wiki"], 0.75)
    ours, theirs = done.peak_megabytes, peer["peak_megabytes"]
    yield Row(f"{title}: memory, against llm-compressor", f"{ours:,.0f} MB", f"{theirs:,} MB", theirs / ours, 1)
    if peer.get("processor") != processor():
        print(f"{title}: llm-compressor was timed on another processor; run record_peer.py", file=sys.stderr)
        return
    ours, theirs = done.cpu_seconds, peer["cpu_seconds"]
    name = f"{title}: time, against llm-compressor"
    yield Row(name, f"{ours:.0f} s", f"{theirs} s", theirs / ours, TIMES_AS_FAST[case])


def four_bits(model: str, scratch: Path) -> Iterator[Row]:
    figures, source = json.loads(FIGURES.read_text())[model], fetch(model, scratch)

    def rows(case: str) -> list[Row]:
        title, out, peers = f"{model}, {case}", scratch / case, figures[case]
        options = words(CASES[case].tare, model)
        estimate = json.loads(quantize(source, out, *options, "--dry-run").output)["estimated_seconds"]
        done = quantize(source, out, *options)
        quantize(source, scratch / f"{case}-transformed", *options, "--transforms")
        kl, transformed = judge(source, out, scratch / f"{case}-transformed")
        nearness = min(estimate / done.cpu_seconds, 2 - estimate / done.cpu_seconds)
        return [
            *against_best_peer(title, kl, peers, 0.9),
            *against_best_peer(f"{title}, with --transforms", transformed, peers, 0.9),
            *against_llm_compressor(title, case, done, kl["wiki"], peers["llm-compressor"]),
            Row(
                f"{title}: time, against its dry run's", f"{done.cpu_seconds:.0f} s", f"{estimate:.0f} s", nearness, 0.7
            ),
        ]

    with ThreadPoolExecutor(min(2, len(os.sched_getaffinity(0)))) as pool:
        for done in pool.map(rows, TIMES_AS_FAST):
            yield from done


def other_formats(scratch: Path) -> Iterator[Row]:
    figures, source = json.loads(FIGURES.read_text())["twin"], fetch("twin", scratch)

    def rows(case: str) -> list[Row]:
        folders = {method: scratch / f"{case}-{method}" for method in ("best", "max")}
        for method, out in folders.items():
            quantize(source, out, *words(CASES[case].tare, "twin"), "--method", method)
        best, plain = judge(source, *folders.values())
        return list(against_best_peer(f"twin, {case}", best, figures[case] | {"max": {"kl": plain}}, 1))

    with ThreadPoolExecutor(min(2, len(os.sched_getaffinity(0)))) as pool:
        for done in pool.map(rows, [case for case in CASES if case not in TIMES_AS_FAST]):
            yield from done


def without_data(scratch: Path) -> Iterator[Row]:
    source = fetch("twin", scratch)
    for options in ("W4A16_NVFP4", "W4A16_MXFP4", "W4A16 --group-size 128", "W4A16_AWQ --layout awq"):
        for method in ("mse", "max"):
            quantize(source, scratch / method, "--algo", *options.split(), "--method", method)
        searched, plain = judge(source, scratch / "mse", scratch / "max", names=["wiki"])
        yield kl_row(f"twin, {options}: KL of mse on wiki, against max", searched["wiki"], plain["wiki"])
