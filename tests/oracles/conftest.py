"""What the oracle tests share: the built program, the reference material and the trained models."""

import ctypes
import functools
import gc
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# OpenMP's threads otherwise spin while they wait, which makes the tests many times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A test that wants a GPU asks for the `gpu` fixture.
os.environ["TARE_DEVICE"] = "cpu"

# PyTorch frees and takes again large tensors, and each fresh page is a fault. So this process keeps what it frees.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
for setting, value in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_MAX, 0)):
    ctypes.CDLL(None).mallopt(setting, value)


@pytest.fixture(scope="session", autouse=True)
def _share_the_cores():
    """The workers divide the cores, since a parallel loop waits for each of its threads to get one."""
    import torch

    share = max(len(os.sched_getaffinity(0)) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")), 1)
    torch.set_num_threads(share)
    os.environ.setdefault("OMP_NUM_THREADS", str(share))
    gc.freeze()  # The collector would otherwise walk all of transformers again and again.


def run(*command, status=0, variables=None):
    """Runs a program, which must exit with that status, and returns the finished process."""
    words = [str(word) for word in command]
    environment = os.environ | (variables or {})
    done = subprocess.run(words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, f"{' '.join(words[:20])} exited with {done.returncode}:\n{done.stderr}"
    return done


@pytest.fixture(scope="session", name="run")
def run_fixture():
    return run


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "tools").is_dir():
        pytest.skip(f"needs the reference tools and data in {folder}")
    return folder


@pytest.fixture(scope="session")
def build():
    return ROOT / "build" / "release"


@pytest.fixture(scope="session")
def gpu(build):
    """The variables that make tare run on a GPU: the emulated one or, if TARE_TEST_GPU is set, the machine's own."""
    emulated = {} if "TARE_TEST_GPU" in os.environ else {"TARE_CUDA_LIBRARY": str(build / "libtare_emulated_cuda.so")}
    return {"TARE_DEVICE": "cuda"} | emulated


@pytest.fixture(scope="session")
def tare(build):
    """tare("eval", model, ...) runs a command with --json and returns the object that it prints."""
    return lambda *arguments, **options: json.loads(run(build / "tare", *arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def gpt2():
    from huggingface_hub import hf_hub_download

    needed = "config.json generation_config.json merges.txt model.safetensors tokenizer.json tokenizer_config.json"
    files = [hf_hub_download("openai-community/gpt2", name) for name in [*needed.split(), "vocab.json"]]
    return Path(files[0]).parent


@pytest.fixture(scope="session")
def twin(shared, gpt2, tmp_path_factory):
    """GPT-2's weights as a BF16 OPT checkpoint, which every peer can quantize."""
    folder = tmp_path_factory.mktemp("twin")
    run(sys.executable, shared / "tools" / "gpt2_as_opt.py", gpt2, folder)
    return folder


@pytest.fixture(scope="session")
def source(request, tmp_path_factory):
    """source(name) is the folder of "trained-gpt2", of "twin", or of a row of any table of tiny MODELS."""

    @functools.cache
    def folder_of(name):
        if name in ("trained-gpt2", "twin"):
            return request.getfixturevalue(name.removeprefix("trained-"))
        import expert_models
        import further_models
        import gguf_models
        import recent_models
        import tiny_models
        import wide_models

        folder = tmp_path_factory.mktemp(name)
        tables = tiny_models.MODELS | expert_models.MODELS | recent_models.MODELS | wide_models.MODELS
        tiny_models.save((tables | further_models.MODELS | gguf_models.MODELS)[name], folder)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The folder that a new wheel is installed in."""
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "scripts" / "wheel", folder)
    install = ("uv", "pip", "install", "--no-cache", "--no-deps", "--python", sys.executable)
    run(ROOT / "scripts" / "with-tools", *install, "--target", folder / "site", *folder.glob("*.whl"))
    return folder / "site"


@pytest.fixture(scope="session")
def package(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        return importlib.import_module("tare")


@pytest.fixture(scope="session")
def calibration_ids():
    import tiny_models

    return tiny_models.token_ids(rows=8)


@pytest.fixture(scope="session")
def calibration_options(calibration_ids, tmp_path_factory):
    data = tmp_path_factory.mktemp("calibration") / "ids.jsonl"
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in calibration_ids.tolist()))
    samples, length = calibration_ids.shape
    return ("--calib", data, "--calib-samples", samples, "--calib-length", length)


@pytest.fixture(scope="session")
def quantized(tare, source, calibration_options, tmp_path_factory):
    """quantized(name, algo, cache, *options) is the folder of source(name), quantized once on calibration_ids."""

    @functools.cache
    def folder_of(name, algo, cache, *options):
        out = tmp_path_factory.mktemp(f"{name}-{algo}") / "out"
        options += calibration_options
        options += ("--kv-cache", cache) if cache else ()
        tare("quantize", source(name), "-o", out, "--algo", algo, *options)
        return out

    return folder_of


@pytest.fixture(scope="session")
def written(tare, source, calibration_options, tmp_path_factory):
    """written(name, layout, recipe) is the report on source(name), quantized once by a row of RECIPES."""
    import wide_models
    import yaml

    @functools.cache
    def report_on(name, layout, recipe, *options):
        folder = tmp_path_factory.mktemp(f"{name}-{recipe}")
        (folder / "recipe.yaml").write_text(yaml.safe_dump(wide_models.recipe(recipe)))
        options += ("--layout", layout, "--recipe", folder / "recipe.yaml", *calibration_options)
        return tare("quantize", source(name), "-o", folder / "out", *options) | {"folder": folder / "out"}

    return report_on


def loader_of(engine):
    from engine_sweep import Loader

    variable = f"TARE_{engine.upper()}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"needs {variable}, a Python with requirements-{engine}.txt, which scripts/test sets")
    return Loader(engine)


@pytest.fixture(scope="session")
def vllm_report(shared):
    """vllm_report(folder, ranks, gpu) is the answer of vLLM's loader."""
    with loader_of("vllm") as loader:
        yield loader


@pytest.fixture(scope="session")
def sglang_report():
    """sglang_report(folder, ranks, gpu) is the answer of SGLang's loader."""
    with loader_of("sglang") as loader:
        yield loader


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture
def output_of(tare, calibration_options, tmp_path):
    """output_of(folder, ...) gives the bytes of each tensor of that model in NVFP4."""
    from checkpoints import as_bytes, read_tensors

    def tensors(folder, *options):
        out = tmp_path / "out"
        tare("quantize", folder, "-o", out, "--overwrite", "--algo", "NVFP4", *calibration_options, *options)
        return as_bytes(read_tensors(out))

    return tensors
