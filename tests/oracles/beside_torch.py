"""beside_torch.py torch|tare MODEL SCRATCH: imports that package first, then has the two work in one process."""

import importlib
import subprocess
import sys
from pathlib import Path


def main(first: str, model: str, scratch: str) -> None:
    importlib.import_module(first)
    tare, torch = map(importlib.import_module, ("tare", "torch"))
    torch.set_num_threads(3)
    ones = torch.ones(512, 512)
    assert (ones @ ones == 512).all()

    def check_threads(_: object) -> None:
        assert torch.get_num_threads() == 3, "tare and torch share an OpenMP runtime"

    ours, theirs = Path(scratch) / f"{first}-first", Path(scratch) / f"{first}-alone"
    tare.quantize(model, ours, algo="NVFP4", calib_samples=2, calib_length=128, threads=2, progress=check_threads)
    assert (ones @ ones == 512).all()
    flags = ["--algo", "NVFP4", "--calib-samples", "2", "--calib-length", "128", "--threads", "2", "--quiet"]
    subprocess.run([sys.executable, "-m", "tare", "quantize", model, "-o", theirs, *flags], check=True)
    assert (ours / "model.safetensors").read_bytes() == (theirs / "model.safetensors").read_bytes()
    # Each has exceptions of its own C++ runtime.
    for fail, kind in ((lambda: tare.inspect("/dev/null/model"), tare.Error), (lambda: ones @ ones[:1], RuntimeError)):
        try:
            fail()
        except kind:
            continue
        raise AssertionError(f"no {kind}")


if __name__ == "__main__":
    main(*sys.argv[1:])
