"""tare makes a trained model small, and shows what that cost. Each command of the program is a function here."""

import os
import sys

from tare import _native
from tare._commands import build, compare, convert, evaluate, generate, inspect, quantize, verify
from tare._embedding import embed
from tare._errors import Error, InputError, MachineError
from tare._report import Progress, Report
from tare._tensors import QuantizedTensor, quantize_tensor

_native.use_python(os.fsencode(sys.executable or ""))

__version__: str = _native.version
__all__ = [
    "Error",
    "InputError",
    "MachineError",
    "Progress",
    "QuantizedTensor",
    "Report",
    "build",
    "compare",
    "convert",
    "embed",
    "evaluate",
    "generate",
    "inspect",
    "quantize",
    "quantize_tensor",
    "verify",
]

# Tracebacks and pickles then name no private module.
for _name in __all__:
    globals()[_name].__module__ = __name__
