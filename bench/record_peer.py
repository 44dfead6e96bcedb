"""Runs one peer on one case, and keeps its figures in peer_figures.json: a run can take an hour."""

import argparse
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from cases import CALIBRATION, CASES, GROUP_SIZES, LENGTH, SAMPLES, fetch, judge, processor, record, words
from harness import peer

PACKAGES = {
    "modelopt_job.py": "nvidia-modelopt",
    "llm_compressor_job.py": "llmcompressor",
    "auto_round_job.py": "auto-round",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GROUP_SIZES)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("peer", choices={name for case in CASES.values() for name in case.peers})
    args = parser.parse_args()
    if args.peer not in CASES[args.case].peers:
        parser.error(f"the peers of {args.case} are {', '.join(CASES[args.case].peers)}")

    script, *options = words(CASES[args.case].peers[args.peer], args.model)
    with tempfile.TemporaryDirectory() as scratch:
        source, out = fetch(args.model, Path(scratch)), Path(scratch) / "out"
        done = peer(script, source, out, CALIBRATION, SAMPLES, LENGTH, *options)
        (kl,) = judge(source, out)
    figures = {
        "version": f"{PACKAGES[script]} {version(PACKAGES[script])}",
        "command": " ".join([f"bench/peers/{script} SOURCE OUT {CALIBRATION.name} {SAMPLES} {LENGTH}", *options]),
        "kl": kl,
        "cpu_seconds": round(done.cpu_seconds),
        "processor": processor(),
        "cores": len(os.sched_getaffinity(0)),
        "peak_megabytes": round(done.peak_megabytes),
    }
    record(args.model, args.case, args.peer, figures)


if __name__ == "__main__":
    main()
