"""The models, texts and formats on which tare's accuracy is set beside its peers', and how each is judged."""

import json
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT, SHARED, Run, run

WIKITEXT = SHARED / "data" / "wikitext-2"
CALIBRATION = WIKITEXT / "wiki.valid.raw"
# The peers take the first windows, so tare has to as well.
FIRST_WINDOWS = ("--calib", CALIBRATION, "--calib-order", "first")
SAMPLES, LENGTH = 64, 512
FIGURES = ROOT / "bench" / "peer_figures.json"
TEXTS = {"wiki": WIKITEXT / "wiki.test.raw", "built-in": ROOT / "src" / "text" / "builtin" / "evaluation.txt"}
# SmolLM2's 576 columns do not divide into groups of 128.
GROUP_SIZES = {"twin": "128", "SmolLM2": "64"}
# The judge frees and takes again 100 MB of logits at a time, and each fresh page is a fault.
KEEP_FREED_MEMORY = f"GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 34}"


@dataclass
class Case:
    """In the words of `tare` and `peers`, GROUP stands for the model's group size."""

    tare: str
    peers: dict[str, str]


CASES = {
    "NVFP4": Case(
        "--algo NVFP4",
        {
            "modelopt": "modelopt_job.py NVFP4_DEFAULT_CFG",
            "llm-compressor": "llm_compressor_job.py NVFP4 nvfp4_expanded_imatrix",
            "auto-round": "auto_round_job.py NVFP4 2",
        },
    ),
    "INT4": Case(
        "--algo W4A16_AWQ --layout awq --group-size GROUP",
        {
            "modelopt": "modelopt_job.py INT4_AWQ_CFG GROUP",
            "llm-compressor": "llm_compressor_job.py W4A16_ASYM imatrix_mse GROUP",
            "auto-round": "auto_round_job.py W4A16 2 GROUP",
            "auto-round-8": "auto_round_job.py W4A16 8 GROUP",
        },
    ),
    "FP8": Case(
        "--algo FP8",
        {
            "modelopt": "modelopt_job.py FP8_DEFAULT_CFG",
            "llm-compressor": "llm_compressor_job.py FP8 memoryless_minmax",
        },
    ),
    "INT8": Case(
        "--algo W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN",
        {"llm-compressor": "llm_compressor_job.py W8A8 memoryless_minmax"},
    ),
    "MXFP4": Case("--algo W4A16_MXFP4", {"llm-compressor": "llm_compressor_job.py MXFP4A16 memoryless_minmax"}),
    "W4A8": Case("--algo W4A8_AWQ --group-size GROUP", {"modelopt": "modelopt_job.py W4A8_AWQ_BETA_CFG GROUP"}),
}


def words(command: str, model: str) -> list[str]:
    return command.replace("GROUP", GROUP_SIZES[model]).split()


def processor() -> str:
    """Times can be compared only where this is the same."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    return f"{facts['model name']}, family {facts['cpu family']}, model {facts['model']}"


def record(group: str, row: str, column: str, entry: object) -> None:
    figures = json.loads(FIGURES.read_text())
    figures.setdefault(group, {}).setdefault(row, {})[column] = entry
    FIGURES.write_text(json.dumps(figures, indent=1, sort_keys=True) + "\n")


def quantize(source: Path, out: Path, *options: object, samples: int = SAMPLES) -> Run:
    """On one thread, as the peers' figures are."""
    text = [*FIRST_WINDOWS, "--calib-samples", samples, "--calib-length", LENGTH]
    return run(BUILD / "tare", "quantize", source, "-o", out, *text, *options, "--threads", 1, "--overwrite", "--json")


def fetch(model: str, scratch: Path) -> Path:
    """The model's folder. The twin is GPT-2's weights as a BF16 OPT checkpoint, which every peer can quantize."""
    if model == "twin":
        if not (scratch / model).exists():
            run(sys.executable, SHARED / "tools" / "gpt2_as_opt.py", "openai-community/gpt2", scratch / model)
        return scratch / model
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    repository = "openai-community/gpt2" if model == "GPT-2" else "HuggingFaceTB/SmolLM2-135M-Instruct"
    download = f"[hf_hub_download('{repository}', name) for name in {files}][0]"
    return Path(run(sys.executable, "-c", f"from huggingface_hub import *; print({download})").output.strip()).parent


def judge(source: Path, *checkpoints: Path, names: Collection[str] = tuple(TEXTS)) -> list[dict[str, float]]:
    """Each checkpoint's KL from the source on those of TEXTS, by the independent judge."""
    texts = [word for name in names for word in ("--data", TEXTS[name])]
    command = ["env", KEEP_FREED_MEMORY, sys.executable, SHARED / "tools" / "judge.py", source, *checkpoints, *texts]
    lines = iter(run(*command).output.splitlines())
    return [{name: json.loads(next(lines))["kl"] for name in names} for _ in checkpoints]
