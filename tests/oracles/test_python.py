"""The Python package, installed from a wheel, against the program, transformers' chat templates and ml_dtypes."""

import inspect
import itertools
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx_graphs
import pytest
import tiny_models
import torch
from checkpoints import read_tensors
from conftest import ROOT, run
from mock_hub import MockHub
from tokenizers import processors
from transformers import AutoTokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def own_cache(site, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(site))


@pytest.fixture(scope="module")
def llama(source):
    return source("llama")


def weights_in(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "command", ["quantize", "compare", "inspect", "verify", "convert", "eval", "generate", "build"]
)
def test_parameters_are_the_commands_options(command, package, build):
    usage = run(build / "tare", command, "--help").stdout
    options = {name.replace("-", "_") for name in re.findall(r"^ +(?:-\w, +)?--([\w-]+)", usage, re.MULTILINE)}
    parameters = set(inspect.signature(getattr(package, command.replace("eval", "evaluate"))).parameters)
    only_here = {"model", "checkpoint", "path", "progress", "on_text", "settings"}
    assert parameters - only_here == options - {"help", "json", "quiet"}


def test_the_jobs_are_the_programs(package, tare, llama, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    report = package.quantize(llama, ours, algo="NVFP4", kv_cache="FP8", exclude="*o_proj", calib_samples=3, threads=1)
    flags = ("--algo", "NVFP4", "--kv-cache", "FP8", "--exclude", "*o_proj", "--calib-samples", 3, "--threads", 1)
    assert report["quantization"] == tare("quantize", llama, "-o", theirs, *flags)["quantization"]
    assert weights_in(ours) == weights_in(theirs)
    assert "NVFP4" in str(report)
    assert package.inspect(ours) == tare("inspect", ours)
    assert package.verify(ours, against=llama) == tare("verify", ours, "--against", llama)

    package.convert(ours, tmp_path / "plain", layout="plain")
    tare("convert", ours, "-o", tmp_path / "their-plain", "--layout", "plain")
    assert weights_in(tmp_path / "plain") == weights_in(tmp_path / "their-plain")

    measured = package.evaluate(ours, task="kl", against=llama, samples=2, length=64, max_loss=0)
    expected = tare("eval", ours, "--task", "kl", "--against", llama, "--samples", 2, "--length", 64)
    assert measured["score"] == expected["score"]
    assert not measured

    pieces = []
    text = package.generate(ours, prompt="Héllo", max_tokens=9, temperature=0.8, seed=3, on_text=pieces.append)["text"]
    flags = ("--prompt", "Héllo", "--max-tokens", 9, "--temperature", 0.8, "--seed", 3)
    assert "".join(pieces) == text == tare("generate", ours, *flags)["text"]


def test_compare_is_the_programs(package, tare, llama, calibration_ids, tmp_path):
    rows = calibration_ids.tolist()
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    ours = package.compare(llama, gpu="H100", algo=["FP8", "NVFP4"], calib=rows)
    theirs = tare("compare", llama, "--gpu", "H100", "--algo", "FP8,NVFP4", "--calib", tmp_path / "ids.jsonl")
    assert [row["kl"] for row in ours["candidates"]] == [row["kl"] for row in theirs["candidates"]] != []


def test_build_is_the_programs(package, tare, tmp_path):
    model = onnx_graphs.mlp()
    expected = tare(*onnx_graphs.write_job(tmp_path, model, onnx_graphs.samples_for(model)), "--compiler.check", 2)
    files = {"input": tmp_path / "model.onnx", "output_dir": tmp_path / "ours"}
    report = package.build(tmp_path / "config.json", **files, settings={"compiler.check": 2})
    assert Path(report["output"]).read_bytes() == Path(expected["output"]).read_bytes()
    assert report["check"] == expected["check"]


def test_an_onnx_model_takes_dicts_of_arrays(package, tare, tmp_path):
    model = onnx_graphs.block()
    samples, source = onnx_graphs.samples_for(model), tmp_path / "model.onnx"
    source.write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", [own["x"] for own in samples])
    expected = tare("quantize", source, "--calib", tmp_path / "x.npy", "-o", tmp_path / "theirs")
    report = package.quantize(source, tmp_path / "ours", calib=({"x": torch.tensor(own["x"])} for own in samples))
    assert Path(report["output"]).read_bytes() == Path(expected["output"]).read_bytes()
    scores = tare("eval", tmp_path / "ours", "--against", source, "--data", tmp_path / "x.npy")
    assert package.evaluate(tmp_path / "ours", against=source, data=samples)["outputs"] == scores["outputs"]


@pytest.fixture
def calibrated(package, tmp_path):
    """The weights that a model gets from these samples. Their input scales differ with any token."""

    def weights_from(model, calib, **options):
        package.quantize(model, tmp_path / "out", algo="FP8", method="gptq", calib=calib, overwrite=True, **options)
        return weights_in(tmp_path / "out")

    return weights_from


def test_token_ids_in_any_form(calibrated, llama, calibration_ids, quantized):
    expected = weights_in(quantized("llama", "FP8", None, "--method", "gptq"))
    rows = calibration_ids.tolist()
    padded = [{"input_ids": [*row, 0], "attention_mask": [1] * len(row) + [0]} for row in rows]
    batches = ({"input_ids": row[None]} for row in calibration_ids)
    for calib in (rows, calibration_ids, calibration_ids.numpy(), padded, batches, itertools.cycle(rows)):
        assert calibrated(llama, calib, calib_samples=len(rows)) == expected
    assert calibrated(llama, rows[1:]) != expected


def test_texts_are_read_no_further_than_needed(calibrated, llama):
    texts = iter(["Zürich\nis a city.", " \n", {"text": "So is Bern."}, "Unread."])
    ids = [tiny_models.byte_tokenizer().encode(text).ids for text in ("Zürich\nis a city.", "So is Bern.")]
    assert calibrated(llama, texts, calib_samples=2) == calibrated(llama, ids)
    assert list(texts) == ["Unread."]


TEMPLATE = """{{ bos_token }}
{%- if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}
    {% if message.role == 'skipped' %}{% continue %}{% endif %}
    {% if message.role == 'wrong' %}{{ raise_exception('no such role') }}{% endif %}
[{{ message.role }}] {% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""
CHAT = [{"role": role, "content": f" <{role}> & é "} for role in ("system", "user", "skipped", "assistant")]
TOOLS = [{"type": "function", "function": {"name": "<é>", "description": "Adds."}}]


@pytest.fixture
def chat_model(llama, tmp_path):
    """Both its tokenizer and its template add a BOS."""
    folder = shutil.copytree(llama, tmp_path / "chat")
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 257)])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "chat_template": TEMPLATE}
    config["eos_token"] = {"__type": "AddedToken", "content": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("template_file", [False, True])
def test_chats_become_transformers_ids(template_file, calibrated, chat_model):
    if template_file:
        (chat_model / "chat_template.jinja").write_text(TEMPLATE.replace("[{{", "[[{{"))
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    ids = [tokenizer.apply_chat_template(CHAT, tools=tools)["input_ids"] for tools in (None, TOOLS)]
    assert ids[0].count(tokenizer.bos_token_id) == 1
    assert calibrated(chat_model, [CHAT, {"messages": CHAT, "tools": TOOLS}]) == calibrated(chat_model, ids)


def test_a_hub_models_template(calibrated, chat_model, tmp_path, monkeypatch):
    hub = MockHub("owner/chat")
    try:
        hub.publish({file.name: file.read_bytes() for file in chat_model.iterdir()}, ref="tuned")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        assert calibrated("owner/chat", [CHAT], revision="tuned") == calibrated(chat_model, [CHAT])
    finally:
        hub.close()


def test_other_records_and_a_column(calibrated, chat_model):
    pair = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
    expected = calibrated(chat_model, [pair])
    assert calibrated(chat_model, [{"text": None}, {"instruction": "Why?", "output": "Because."}]) == expected
    assert calibrated(chat_model, [{"text": "No.", "kept": np.array(pair)}], calib_column="kept") == expected


def test_a_chats_turns_are_taken_one_by_one(package, chat_model):
    pieces, heard = [], []

    def turns():
        for turn in ("One?", "Two?"):
            heard.append("".join(pieces))
            yield turn

    report = package.generate(chat_model, prompt=turns(), chat=True, max_tokens=4, on_text=pieces.append)
    assert [message["content"] for message in report["messages"]] == ["One?", heard[1], "Two?", report["text"]]
    assert heard[1] == package.generate(chat_model, prompt="One?", chat=True, max_tokens=4)["text"] != ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo": "FP7"}, "FP7"),
        ({"calib_samples": 0}, "calib_samples: it is zero"),
        ({"calib_samples": -1}, "out of range"),
        ({"recipe": "a\0b"}, "NUL"),
        ({"calib": iter([])}, "no sample"),
        ({"calib": ["text", [0.5, 1.5]]}, r"calib\[1\]: \[0.5, 1.5\] is not a sample"),
        ({"calib": [[1, 300]]}, "outside the model's vocabulary"),
        ({"calib": [CHAT]}, "no chat template"),
        ({"max_memory": 1000}, "needs .* of memory"),
    ],
)
def test_bad_input(options, message, package, llama, tmp_path):
    with pytest.raises(package.InputError, match=message) as caught:
        package.quantize(llama, tmp_path / "out", **{"algo": "FP8"} | options)
    assert caught.value.remedy
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "option", [{"threads": 1.5}, {"seed": -1}, {"algo": 8}, {"exclude": [1]}, {"progress": True}, {"calib": {"a": 1}}]
)
def test_wrong_types(option, package, llama, tmp_path):
    with pytest.raises(TypeError, match=f"^{next(iter(option))} must be"):
        package.quantize(llama, tmp_path / "out", **{"algo": "FP8"} | option)


def test_machine_errors_and_warnings(package, llama, tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match="only 1 of the 128"):
        assert package.quantize(llama, tmp_path / os.fsdecode(b"\xff"), algo="FP8", calib=["One text."]).warnings
    assert weights_in(tmp_path / os.fsdecode(b"\xff"))
    hub = MockHub("owner/model")
    hub.close()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with pytest.raises(package.MachineError):
        package.inspect("owner/model")


def test_progress(package, llama, tmp_path):
    seen = []

    def note(update):
        seen.append((update.task, update.fraction, threading.get_ident()))

    package.quantize(llama, tmp_path / "out", algo="FP8", calib_samples=4, progress=note)
    fractions = [fraction for task, fraction, _ in seen if task == "quantizing"]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert {thread for *_, thread in seen} == {threading.get_ident()}
    with pytest.raises(ZeroDivisionError):
        package.quantize(llama, tmp_path / "stopped", algo="FP8", progress=lambda update: 1 / 0)
    assert not (tmp_path / "stopped" / "config.json").exists()


def test_ctrl_c_stops_a_job_that_has_no_callback(package, llama, tmp_path):
    """The timer's thread can run only if the job has let go of the GIL."""
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            package.quantize(llama, tmp_path / "out", algo="NVFP4", calib_samples=128, threads=1)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not (tmp_path / "out" / "config.json").exists()


def test_a_forked_child_is_refused(llama):
    script = "import os, sys, tare; tare.inspect(sys.argv[1]); os.wait() if os.fork() else tare.inspect(sys.argv[1])"
    assert "InputError: this process was forked" in run(sys.executable, "-c", script, llama).stderr


GRIDS = {"E4M3": ml_dtypes.float8_e4m3fn, "E2M1": ml_dtypes.float4_e2m1fn, "INT8": np.int8, "INT4": ml_dtypes.int4}


@pytest.mark.parametrize(
    ("algo", "group_size", "block"),
    [
        ("FP8", None, (130, 160)),
        ("FP8_BLOCK_SCALES", None, (128, 128)),
        ("NVFP4", None, (1, 16)),
        ("MXFP4", None, (1, 32)),
        ("MXFP8", None, (1, 32)),
        ("W8A16", None, (1, 160)),
        ("W4A16", 32, (1, 32)),
    ],
)
def test_tensors_lie_on_ml_dtypes_grids(algo, group_size, block, package):
    weights = np.random.default_rng(0).normal(size=(160, 130)).T  # F64, and not contiguous.
    errors = []
    for method in ("max", "mse"):
        tensor = package.quantize_tensor(weights, algo=algo, group_size=group_size, method=method)
        assert tensor.block == block
        scales = tensor.scales.repeat(block[0], 0).repeat(block[1], 1)[:130, :160] * tensor.tensor_scale
        elements = tensor.codes.view(GRIDS[tensor.element]).astype(np.float32)
        np.testing.assert_allclose(tensor.values, elements * scales, rtol=1e-6)
        grid = np.arange(16 if tensor.element in ("E2M1", "INT4") else 256, dtype=np.uint8).view(GRIDS[tensor.element])
        nearest = np.nanmin(abs((weights / scales)[..., None] - grid.astype(np.float32)), axis=-1)
        np.testing.assert_allclose(abs(weights / scales - elements), nearest, atol=1e-3)
        errors.append(np.linalg.norm(tensor.values - weights) / np.linalg.norm(weights))
    assert errors[1] <= errors[0] < 0.13


def test_a_tensor_is_rounded_as_in_a_checkpoint(package, llama, quantized):
    name = "model.layers.0.mlp.down_proj.weight"
    stored = read_tensors(quantized("llama", "NVFP4", None, "--method", "max"))
    weights = read_tensors(llama)[name].view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    tensor = package.quantize_tensor(weights, algo="nvfp4", method="max")
    assert (tensor.codes[:, ::2] | tensor.codes[:, 1::2] << 4 == stored[name].numpy()).all()
    assert (tensor.scales == stored[name + "_scale"].float().numpy()).all()
    assert tensor.tensor_scale == stored[name + "_scale_2"].item()


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (np.ones(16), {}, "shape"),
        (np.ones((0, 16)), {}, "no matrix"),
        (np.ones((2, 24)), {}, "no multiple of 16"),
        (np.ones((2, 3)), {"algo": "W4A16"}, "no multiple of 2"),
        (np.full((2, 16), np.nan), {}, "NaN"),
        (np.ones((2, 16)), {"method": "gptq"}, "best, max, mse"),
        (np.ones((2, 16)), {"algo": "NVFP4_AWQ"}, "activations"),
        (np.ones((2, 16)), {"group_size": 32}, "always"),
    ],
)
def test_bad_tensors(weights, options, message, package):
    with pytest.raises(package.InputError, match=message):
        package.quantize_tensor(weights, **{"algo": "NVFP4"} | options)


def test_the_command_is_the_program(site, build, llama):
    for arguments in (["inspect", llama], ["quantize", llama], ["--version"]):
        ours, theirs = (
            subprocess.run([own / "tare", *arguments], capture_output=True) for own in (site / "bin", build)
        )
        assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


def test_the_wheel_needs_only_the_c_library(site):
    outside = set()
    for binary in (site / "tare" / "bin" / "tare", *site.glob("tare/*.so"), *site.glob("tare/lib/*onnxruntime*")):
        found = re.findall(r"(\S+) => (.*)", run("ldd", binary).stdout)
        outside |= {name.partition(".so")[0] for name, place in found if not place.startswith(str(site))}
    assert {"libc"} <= outside <= {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s"}


def test_the_wheels_back_end_loads_with_nvidias_wheels(site, llama, tmp_path):
    library = site / "tare" / "lib" / "libtare_cuda.so"
    if os.environ.get("TARE_CUDA") != "1" and not library.exists():
        pytest.skip("without a driver, the wheel gets its CUDA back end only with TARE_CUDA=1")
    command = (site / "tare" / "bin" / "tare", "quantize", llama, "--algo", "FP8", "-o", tmp_path / "out")
    variables = {"TARE_CUDA_LIBRARY": library.name, "CUDA_VISIBLE_DEVICES": ""}
    # PyTorch brings the packages of the `cuda` extra.
    (site / "nvidia").symlink_to(Path(sysconfig.get_path("purelib")) / "nvidia")
    places = re.findall(r"libcu\S+ => (\S+)", run("ldd", library).stdout)
    assert places
    assert all(place.startswith(str(site)) for place in places)
    refusal = run(*command, "--device", "cuda", status=3, variables=variables).stderr
    assert "driver" in refusal or "no GPU" in refusal
    assert "cannot be loaded" not in refusal


@pytest.mark.parametrize("first", ["torch", "tare"])
def test_beside_torch(first, llama, tmp_path):
    run(sys.executable, Path(__file__).with_name("beside_torch.py"), first, llama, tmp_path)


def test_the_installed_library(build, llama, tmp_path, monkeypatch):
    monkeypatch.undo()
    tools = ROOT / "scripts" / "with-tools"
    run(tools, "cmake", "--install", build, "--prefix", tmp_path / "prefix")
    folders = ("-S", ROOT / "examples" / "library", "-B", tmp_path / "example")
    run(tools, "cmake", "-G", "Ninja", *folders, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run(tools, "cmake", "--build", tmp_path / "example")
    example = (tmp_path / "example" / "quantize_and_measure", llama, tmp_path / "out")
    measured = json.loads(run(*example).stdout)
    again = ("eval", tmp_path / "out", "--task", "kl", "--against", llama, "--samples", 4, "--json")
    assert measured["score"] == json.loads(run(tmp_path / "prefix" / "bin" / "tare", *again).stdout)["score"]
    assert "--overwrite" in run(*example, status=2).stderr
