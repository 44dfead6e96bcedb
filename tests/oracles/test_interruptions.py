"""Real signals, and ranks under Open MPI's own launcher."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import tiny_models

ENVIRONMENT = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
REPORTS = ("tare_report.json", "tare_report.html", "QUANTIZATION.md", "README.md")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file() and file.name not in REPORTS}


def saved_layers(out):
    try:
        return json.loads((out / ".tare-staging" / "scratch" / "resume.json").read_text())["layers"]
    except FileNotFoundError:
        return 0


def wait_for_a_layer(process, out):
    while saved_layers(out) == 0:
        assert process.poll() is None
        time.sleep(0.002)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    tiny_models.save(tiny_models.Tiny(tiny_models.llama(num_hidden_layers=40)), folder)
    return folder


@pytest.fixture
def command(build):
    def words(*arguments, ranks=1):
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks] * (ranks > 1)
        return [str(word) for word in (*launcher, build / "tare", *arguments, "--threads", 1, "--json", "--quiet")]

    return words


def report_of(words, status=0):
    done = subprocess.run(words, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if status < 2 else done.stderr


def findings_of(words):
    return report_of(words) | {"command": None}


def test_fifty_kills_at_random_times_change_no_byte(deep, command, calibration_options, tmp_path):
    out, chance, kills = tmp_path / "out", random.Random(0), 0
    options = ("--algo", "NVFP4", "--transforms", "--shard-size", "200kB", *calibration_options)
    words = command("quantize", deep, "-o", out, *options)
    start = time.monotonic()
    report_of(words)
    seconds, expected = time.monotonic() - start, contents(out)
    assert "tare_basis.dat" in expected
    while kills < 50:
        shutil.rmtree(out)
        while not (out / "config.json").exists():
            before = saved_layers(out)
            with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
                try:
                    report = json.loads(process.communicate(timeout=chance.uniform(0, seconds / 3))[0])
                    assert report["resumed_layers"] == before
                except subprocess.TimeoutExpired:
                    process.kill()
                    kills += 1
            assert saved_layers(out) >= before or (out / "config.json").exists()
        assert contents(out) == expected


def test_ctrl_c_ends_the_run_and_keeps_its_work(deep, command, calibration_options, tmp_path):
    words = command("quantize", deep, "-o", tmp_path / "out", "--algo", "FP8", *calibration_options)
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for_a_layer(process, tmp_path / "out")
        process.send_signal(signal.SIGSTOP)
        assert "another run" in report_of(words, status=2)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == -signal.SIGINT
    assert report_of(words)["resumed_layers"] > 0


@pytest.mark.parametrize(("name", "algo"), [("wide-deepseek", "NVFP4"), ("wide-llama", "W4A16_AWQ")])
def test_ranks_write_the_same_bytes_without_data(name, algo, source, command, tmp_path):
    options = ("--algo", algo, "--calib", "none", "--shard-size", "300kB")
    reports = [
        report_of(command("quantize", source(name), "-o", tmp_path / str(ranks), *options, ranks=ranks))
        for ranks in (1, 2, 3)
    ]
    assert [report["ranks"] for report in reports] == [1, 2, 3]
    assert reports[2]["command"].startswith("mpirun -n 3 --bind-to none tare quantize ")
    assert contents(tmp_path / "1") == contents(tmp_path / "2") == contents(tmp_path / "3")
    assert list(reports[0]["weight_errors"].items()) == list(reports[2]["weight_errors"].items())


def test_ranks_and_a_gpu_write_the_text_that_one_cpu_does(source, command, run, gpu, tmp_path):
    """A batch has at most 256 passages, so the first job has two, and one of its three ranks has none."""

    def text_of(name, samples, ranks=1, variables=None):
        options = (
            "--algo",
            "FP8",
            "--method",
            "max",
            "--calib",
            "self",
            "--calib-samples",
            samples,
            "--compute",
            "f32",
        )
        words = command("quantize", source("llama"), "-o", tmp_path / name / "out", *options, ranks=ranks)
        run(*words, variables=ENVIRONMENT | {"TARE_CACHE": str(tmp_path / name)} | (variables or {}))
        (file,) = (tmp_path / name / "texts").iterdir()
        return memoryview(file.read_bytes()).cast("i").tolist()[:-1]

    assert text_of("three", 87, ranks=3) == text_of("one", 87)
    # A last bit can change a draw, and the rest of that passage with it.
    on_gpu, on_cpu = text_of("gpu", 2, variables=gpu), text_of("cpu", 2)
    assert sum(first == second for first, second in zip(on_gpu, on_cpu, strict=True)) > 0.6 * len(on_cpu)


def test_ranks_distill(source, command, calibration_options, run, tmp_path):
    options = ("--algo", "W4A16", "--group-size", 16, "--method", "distill", "--distill-tokens", 6000)
    words = command("quantize", source("llama"), "-o", tmp_path / "out", *options, *calibration_options, ranks=2)
    report = json.loads(run(*words, variables=ENVIRONMENT | {"TARE_CACHE": str(tmp_path / "cache")}).stdout)
    assert (report["ranks"], report["distillation"]["kept"]) == (2, True)


@pytest.fixture(scope="module")
def long_text(tmp_path_factory):
    """Five batches."""
    data = tmp_path_factory.mktemp("text") / "ids.jsonl"
    data.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in tiny_models.token_ids(rows=35).tolist()))
    return data


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", ("--algo", "MIXED_PRECISION", "--formats", "NVFP4,FP8", "--bits", 7)),
        ("qwen3-moe", ("--algo", "NVFP4", "--kv-cache", "FP8")),
        ("gpt-oss", ("--algo", "W4A16_NVFP4")),
        ("mixtral", ("--algo", "FP8", "--kv-cache", "FP8", "--method", "max")),
    ],
)
def test_ranks_calibrate_as_one_does(name, options, source, command, long_text, tare, tmp_path):
    options += ("--calib", long_text, "--calib-samples", 35, "--compute", "f32")
    measure = ("--task", "kl", "--against", source(name), "--data", long_text, "--samples", 35, "--compute", "f32")
    outs = [tmp_path / "one", tmp_path / "three"]
    one, three = (
        report_of(command("quantize", source(name), "-o", out, *options, ranks=ranks))
        for out, ranks in zip(outs, (1, 3), strict=True)
    )
    for key in ("quantization", "calibration", "expert_tokens"):
        assert one[key] == three[key]
    assert 0.5 < three["kl"] / one["kl"] < 2  # On fewer tokens, since one rank measures alone.
    for group, entry in one.get("mixed_precision", {}).get("groups", {}).items():
        assert three["mixed_precision"]["groups"][group]["kl"] == pytest.approx(entry["kl"], rel=0.2)
    assert tare("verify", outs[1], "--against", source(name))["ok"]
    assert tare("eval", outs[1], *measure)["score"] == pytest.approx(tare("eval", outs[0], *measure)["score"], rel=0.03)
    if "max" in options:
        assert contents(outs[0]) == contents(outs[1])


def test_ranks_evaluate_as_one_does(source, quantized, command, long_text, shared, tmp_path):
    model = ("eval", quantized("llama", "NVFP4", None), "--against", source("llama"))
    for samples in (35, 2):  # With two, some ranks have none.
        text = (*model, "--task", "kl", "--data", long_text, "--samples", samples)
        assert findings_of(command(*text, ranks=3)) == findings_of(command(*text))
    questions = (*model, "--task", "mmlu", "--data", shared / "data" / "mmlu", "--samples", 57, "--shots", 0)
    questions += ("--compute", "f32", "--answers", tmp_path / "answers")
    one, two = ((findings_of(command(*questions, ranks=ranks)), (tmp_path / "answers").read_text()) for ranks in (1, 2))
    assert one == two


def parent_of(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:  # It has ended.
        return None


def test_a_lost_rank_ends_the_job_which_resumes(deep, command, long_text, tmp_path):
    def words(out, ranks=2):
        return command("quantize", deep, "-o", tmp_path / out, "--algo", "FP8", "--calib", long_text, ranks=ranks)

    report_of(words("whole"))
    with subprocess.Popen(words("out"), env=ENVIRONMENT, stdin=subprocess.DEVNULL) as launcher:
        wait_for_a_layer(launcher, tmp_path / "out")
        ranks = [stat.parent.name for stat in Path("/proc").glob("[0-9]*/stat") if parent_of(stat) == launcher.pid]
        os.kill(int(ranks[-1]), signal.SIGKILL)
        assert launcher.wait(timeout=60) != 0
    assert "a different number of ranks" in report_of(words("out", ranks=1), status=2)
    assert report_of(words("out"))["resumed_layers"] > 0
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_one_ranks_error_is_the_jobs(source, command, tmp_path):
    (tmp_path / "notes.txt").touch()
    words = command("quantize", source("llama"), "-o", tmp_path, "--algo", "FP8", ranks=2)
    assert "is not a checkpoint" in report_of(words, status=2)


@pytest.mark.parametrize("differing", ["source", "calibration text", "model", "text"])
def test_ranks_must_see_the_same_files(differing, source, command, long_text, tmp_path):
    for folder in (tmp_path / "0", tmp_path / "1"):
        shutil.copytree(source("llama"), folder / "model", copy_function=shutil.copy)
        shutil.copy(long_text, folder / "text.jsonl")
    if differing in ("source", "calibration text"):
        job = command(
            "quantize", "model", "-o", tmp_path / "out", "--algo", "FP8", "--calib", "text.jsonl", "--overwrite"
        )
    else:
        job = command("eval", "model", "--task", "perplexity", "--data", "text.jsonl")
    first, second = (["-n", "1", "-wdir", str(tmp_path / rank), *job] for rank in "01")
    words = ["mpirun", "--oversubscribe", *first, ":", *second]
    report_of(words)
    if "text" in differing:
        (tmp_path / "1" / "text.jsonl").write_text(long_text.read_text().partition("\n")[2])
    else:
        weights = next((tmp_path / "1" / "model").glob("*.safetensors"))
        weights.write_bytes(weights.read_bytes()[:-4] + b"abcd")
    assert f"ranks 0 and 1 differ in their {differing}\n" in report_of(words, status=2)


def test_ranks_calibrate_on_gpus_as_on_the_cpu(source, command, long_text, run, gpu, tare, tmp_path):
    scores = {}
    for name, variables in {"cpu": None, "cuda:0": gpu | {"TARE_EMULATED_GPUS": "2"}}.items():
        out = tmp_path / name
        options = ("--algo", "W4A16_NVFP4", "--calib", long_text, "--compute", "f32")
        words = command("quantize", source("qwen3-moe"), "-o", out, *options, ranks=2)
        assert json.loads(run(*words, variables=ENVIRONMENT | (variables or {})).stdout)["device"] == name
        scores[name] = tare("eval", out, "--task", "kl", "--against", source("qwen3-moe"), "--data", long_text)["score"]
    assert scores["cuda:0"] == pytest.approx(scores["cpu"], rel=0.03)


def test_one_rank_without_a_gpu_sends_all_to_the_cpu(source, command, long_text, run, gpu):
    job = command("eval", source("llama"), "--task", "perplexity", "--data", long_text, "--device", "auto")
    words = ["mpirun", "--oversubscribe", "-n", 1, *job, ":", "-n", 1, "env", "TARE_CUDA_LIBRARY=/missing.so", *job]
    report = json.loads(run(*words, variables=ENVIRONMENT | gpu).stdout)
    assert report["device"] == "cpu"
    assert "missing.so" in report["device_note"]


def test_a_piped_recipe_must_stay_the_same(deep, command, calibration_options, tmp_path):
    words = command("quantize", deep, "-o", tmp_path / "out", "--recipe", "/dev/stdin", *calibration_options)
    with subprocess.Popen(words, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"quant_algo: NVFP4\nmethod: gptq\n")
        process.stdin.close()
        wait_for_a_layer(process, tmp_path / "out")
        process.kill()
    done = subprocess.run(words, input="quant_algo: NVFP4\nmethod: max\n", capture_output=True, text=True)
    assert "a different recipe" in done.stderr


def test_a_shell_that_srun_started_runs_alone(source, command, tmp_path):
    words = command("quantize", source("llama"), "-o", tmp_path / "out", "--algo", "FP8", "--calib", "none")
    assert report_of(["env", "SLURM_STEP_NUM_TASKS=8", "SLURM_PTY_PORT=40000", *words])["ranks"] == 1
