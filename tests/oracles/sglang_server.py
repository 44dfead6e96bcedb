"""Answers whether SGLang's own loader takes a checkpoint, as loader_server.py describes.

It passes the flags of the `sglang serve` line that tare gave the checkpoint. TARE_PROGRAM may name another build of
tare, which decodes the checkpoint for the comparison of values.
"""

import contextlib
import ctypes
import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import loader_server

PROGRAM = os.environ.get("TARE_PROGRAM", Path(__file__).resolve().parents[2] / "build" / "release" / "tare")
SETTINGS = {"HF_HUB_OFFLINE": "1", "TORCHDYNAMO_DISABLE": "1", "TQDM_DISABLE": "1", "OMP_NUM_THREADS": "1"}
SETTINGS |= {"SGLANG_EXTERNAL_MODEL_PACKAGE": "json"}  # Any package will do, to keep it from importing every model.


def serve_flags(folder):
    """Without a serve line, they are those that anyone would pass who had read config.json."""
    report = Path(folder, "tare_report.json")
    verdicts = json.loads(report.read_text())["verdicts"] if report.exists() else None
    if verdicts and verdicts["sglang"]["answer"] == "loads":
        return verdicts["sglang"]["serve_options"].split()
    config = json.loads(Path(folder, "config.json").read_text())
    cache = config.get("quantization_config", {}).get("kv_cache_scheme")
    flags = ["--kv-cache-dtype", {"NVFP4": "nvfp4", "INT8": "int8"}.get(str(cache), "fp8_e4m3")] if cache else []
    return flags + ["--trust-remote-code"] * ("auto_map" in config)


def decoded(folder, scratch):
    """A folder with tare's values for that checkpoint, which is kept for the loads that follow."""
    files = sorted(Path(folder).iterdir())
    stamp = hashlib.sha256(str([(file, file.stat().st_mtime_ns) for file in files]).encode()).hexdigest()
    out, record = scratch / "floats", scratch / "floats.stamp"
    if not record.exists() or record.read_text() != stamp:
        record.unlink(missing_ok=True)
        command = [PROGRAM, "convert", folder, "-o", out, "--layout", "plain", "--overwrite", "--json"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        record.write_text(stamp)
    return str(out)


def serve_gpu(capability, answers, scratch):
    sglang_device = importlib.import_module("sglang_device")
    sglang_device.claim(capability)
    sglang_load = importlib.import_module("sglang_load")
    imported = scratch / f"imported-{capability}"
    imported.touch()

    def load(folder, _, ranks, rank):
        before = set(sys.modules)
        try:
            return sglang_load.load(folder, serve_flags(folder), lambda: decoded(folder, scratch), ranks, rank)
        finally:
            with imported.open("a") as names:
                print(*(name for name in sys.modules if name not in before), file=names)

    def prepare(folder):
        """SGLang imports much on first use. What one fork needed, the later ones get from their parent."""
        for name in imported.read_text().split():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        imported.write_text("")
        sglang_load.import_model(folder)

    loader_server.serve(answers, load, prepare)


def start_worker(capability, scratch, others):
    """Returns the pipes to and from a fork that has that GPU."""
    (its_input, requests), (answers, its_output) = os.pipe(), os.pipe()
    if os.fork() == 0:
        for descriptor in (requests, answers, *(pipe.fileno() for pipes in others for pipe in pipes)):
            os.close(descriptor)
        sys.stdin = os.fdopen(its_input)
        try:
            serve_gpu(capability, os.fdopen(its_output, "w"), scratch)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.close(its_input)
    os.close(its_output)
    return os.fdopen(requests, "w"), os.fdopen(answers)


def keep_freed_memory():
    """Else glibc maps each tensor anew, and the page faults take a third of the time."""
    trim_threshold, mmap_threshold = -1, -3
    for setting in (trim_threshold, mmap_threshold):
        ctypes.CDLL(None).mallopt(setting, 32 << 20)


def main():
    keep_freed_memory()
    answers, workers = loader_server.take_standard_output(), {}
    sys.dont_write_bytecode = False  # Each GPU imports SGLang anew, which is several times slower from its source.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= SETTINGS | {"SGLANG_CACHE_DIR": scratch}
        for name in ("torch._dynamo", "transformers.modeling_utils", "compressed_tensors"):
            importlib.import_module(name)  # These must see the machine as it is.
        for line in sys.stdin:
            gpu = json.loads(line)["gpu"]
            if gpu not in workers:
                workers[gpu] = start_worker(gpu, Path(scratch), workers.values())
            requests, replies = workers[gpu]
            print(line, end="", file=requests, flush=True)
            if not (reply := replies.readline()):
                sys.exit(f"the worker for GPU {gpu} has died")
            print(reply, end="", file=answers, flush=True)


if __name__ == "__main__":
    main()
