"""Imports the judge, which lies beside the checkout."""

import importlib
import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[3] / "shared" / "tools"))
judge: Any = importlib.import_module("judge")
