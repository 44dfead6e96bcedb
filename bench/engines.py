"""Holds tare's verdicts against vLLM's and SGLang's own loaders, over every family, scheme and layout."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT, Row, run

# Models and the loaders' answers are kept here, so a second run loads only the checkpoints that have changed.
KEPT = ROOT / "build" / "engines"


def verdicts(engine: str, title: str, _scratch: Path) -> Iterator[Row]:
    counts = json.loads(run(sys.executable, ROOT / "tests" / "oracles" / "engine_sweep.py", engine, KEPT).output)
    claimed, refused = counts.get("wrongly claimed", 0), counts.get("wrongly refused", 0)
    loads, fails = counts.get("loads", 0), counts.get("does not load", 0)
    yield Row(
        f"{title}: verdicts that equal its loader's, for {counts['checkpoints']} checkpoints on 1 and 2 ranks",
        f"{loads + claimed} load, {fails + refused} do not, {counts.get('not known', 0)} not known",
        f"{loads + refused} load, {fails + claimed} do not",
        (loads + fails) / (loads + fails + claimed + refused),
        1,
    )
