"""The linker takes two types of one name for the same, and gives each the other's inline members without a word."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UNNAMED_NAMESPACE = re.compile(r"^namespace \{.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
TYPE = re.compile(r"^(?:struct|class|union|enum class) (\w+)(?: final)?(?: :[^;{]*)? \{", re.MULTILINE)


def test_no_two_types_share_a_name():
    files = defaultdict(list)
    for file in (*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h"), *ROOT.glob("src/**/*.cc")):
        text = UNNAMED_NAMESPACE.sub("", file.read_text())
        if "HWY_NAMESPACE {" not in text:  # Highway gives each instruction set a namespace.
            for name in TYPE.findall(text):
                files[name].append(str(file.relative_to(ROOT)))
    assert files["Checkpoint"] == ["src/layouts/checkpoint.h"]
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
