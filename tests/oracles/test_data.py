"""Each form of a data set gives the same windows: from pyarrow, pandas or `datasets`, packed, or on the hub."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from chat_models import PLAIN, published, turn, with_template, write_lines
from conftest import run
from mock_hub import MockHub


def chat(number):
    call = {"type": "function", "function": {"name": "f", "arguments": json.dumps({"n": number})}}
    more = {"tool_calls": [call]} if number % 3 == 0 else {}
    return {"id": number, "messages": [turn("user", f'Is {number}, "é"\nodd?'), turn("assistant", "No.", **more)]}


CHATS = [chat(number) for number in range(600)]
LINES = "".join(json.dumps(record) + "\n" for record in CHATS).encode()


def parquet(records, **options):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), out, **options)
    return out.getvalue()


def arrow_stream(path):
    table = pa.Table.from_pylist(CHATS)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=70)


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in (("__MACOSX/._log.jsonl", b"\0"), ("logs/README.md", b"No."), ("logs/log.jsonl", LINES)):
            archive.writestr(name, contents)


def tarred(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(write_lines(path.with_name("log.jsonl"), CHATS), "log.jsonl")


def mixed_folder(path):
    (path / "b").mkdir(parents=True)
    write_lines(path / "a.jsonl", CHATS[:200])
    (path / "b" / "1.parquet").write_bytes(parquet(CHATS[200:400]))
    (path / "b" / "2.json.gz").write_bytes(gzip.compress(json.dumps(CHATS[400:]).encode()))


def saved_by_datasets(path):
    from datasets import Dataset, DatasetDict

    table = pa.Table.from_pylist(CHATS)
    DatasetDict(train=Dataset(table), test=Dataset(table[:5])).save_to_disk(path)


FORMS = {
    "a.json": lambda path: path.write_text(json.dumps(CHATS, indent=2), encoding="utf-16"),
    "a.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES[:999]) + gzip.compress(LINES[999:])),
    "a.jsonl.bz2": lambda path: path.write_bytes(bz2.compress(LINES)),
    "no-extension": lambda path: path.write_bytes(lzma.compress(LINES)),
    "a.jsonl.zst": lambda path: path.write_bytes(pa.compress(LINES, "zstd", asbytes=True)),
    "a.zip": zipped,
    "a.tgz": tarred,
    "a.parquet": lambda path: path.write_bytes(parquet(CHATS, row_group_size=50, compression="zstd")),
    "parquet-by-its-bytes": lambda path: path.write_bytes(parquet(CHATS)),
    "a.arrow": arrow_stream,
    "a.feather": lambda path: pyarrow.feather.write_feather(pa.Table.from_pylist(CHATS), path),
    "a.csv": lambda path: pd.DataFrame(CHATS).to_csv(path),
    "a.tsv.gz": lambda path: pd.DataFrame(CHATS).to_csv(path, sep="\t", index=False, encoding="utf-8-sig"),
    "folder": mixed_folder,
    "saved": saved_by_datasets,
}


@pytest.fixture(scope="module")
def windows(build, tmp_path_factory):
    folder = with_template(tmp_path_factory.mktemp("model"), published("llama3_1"))
    return lambda data, *seed: json.loads(run(build / "tare_tokenize", folder, data, 20, 1000, *seed).stdout)["windows"]


@pytest.fixture(scope="module")
def expected(windows, tmp_path_factory):
    return windows(write_lines(tmp_path_factory.mktemp("data") / "a.jsonl", CHATS), 7)


@pytest.mark.parametrize("name", FORMS)
def test_forms_give_the_same_windows(name, windows, expected, tmp_path):
    FORMS[name](tmp_path / name)
    assert windows(tmp_path / name, 7) == expected
    assert len({tuple(window) for window in expected}) == 20


def test_rows_far_into_a_table(windows, tmp_path):
    records = [{"text": f"Row {number}." if number % 50 else None} for number in range(60_000)]
    (tmp_path / "a.parquet").write_bytes(parquet(records, row_group_size=700))
    write_lines(tmp_path / "a.jsonl", records)
    assert windows(tmp_path / "a.parquet", 1) == windows(tmp_path / "a.jsonl", 1) != windows(tmp_path / "a.jsonl")


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.bz2", "a.jsonl.zst", "a.zip", "a.parquet", "a.feather"])
def test_a_file_that_is_cut_short(name, build, tmp_path):
    FORMS[name](data := tmp_path / name)
    data.write_bytes(data.read_bytes()[: data.stat().st_size * 3 // 4])
    failed = run(build / "tare_tokenize", with_template(tmp_path / "model", PLAIN), data, 20, 1000, 0, status=2)
    assert failed.stderr.startswith(f"error: {data}")


@pytest.fixture
def model(source, tmp_path):
    return with_template(tmp_path / "model", PLAIN, source("llama"))


def test_eval_takes_plain_text_from_its_start_unless_told_to_draw(tare, model, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"Line {number}.\n" for number in range(2000)))
    command = ("eval", model, "--task", "perplexity", "--data", tmp_path / "a.txt", "--samples", 2, "--length", 16)
    usual, first, drawn = (
        tare(*command, *order)["score"] for order in ((), ("--order", "first"), ("--order", "random"))
    )
    assert usual == first != drawn


def test_an_archives_other_files_are_counted(tare, model, tmp_path):
    zipped(data := tmp_path / "a.zip")
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("logs/monday.dump", LINES)
    warnings = tare("eval", model, "--task", "perplexity", "--data", data, "--samples", 2)["warnings"]
    assert "left out 1 file with no extension of data" in " ".join(warnings)


def test_a_pipe_that_never_ends(build, model):
    with subprocess.Popen(["yes", json.dumps({"text": "ab" * 2000})], stdout=subprocess.PIPE) as writer:
        command = [build / "tare", "eval", model, "--task", "perplexity", "--data", "/dev/stdin", "--length", "8"]
        done = subprocess.run(command, stdin=writer.stdout, capture_output=True, text=True, timeout=120, check=True)
        writer.kill()
    assert "only its start was read" in done.stderr


@pytest.mark.parametrize("command", ["quantize", "compare"])
def test_a_dry_run_refuses_what_the_job_would(command, build, model, tmp_path):
    def refusal(source, *records):
        data = write_lines(tmp_path / "data.jsonl", records)
        return run(build / "tare", command, source, "--algo", "FP8", "--calib", data, "--dry-run", status=2).stderr

    assert "line 601: a record should be an object" in refusal(model / "config.json", *CHATS, 5)
    (model / "chat_template.jinja").unlink()
    assert "no chat template" in refusal(model, *CHATS)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    served = MockHub("datasets/acme/chats")
    monkeypatch.setenv("HF_ENDPOINT", served.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.chdir(tmp_path)
    yield served
    served.close()


def test_a_data_set_on_the_hub(hub, tare, build, model, tmp_path, monkeypatch):
    wanted = "en/test_sft-00000-of-00001.parquet"
    others = ["README.md", "en/train_sft-00000-of-00001.parquet", "en/test_sft.jsonl", "de/test-00000-of-00001.parquet"]
    hub.publish(
        {wanted: parquet([{"kept": one["messages"], "text": "No."} for one in CHATS])} | dict.fromkeys(others, b"?")
    )
    command = ("eval", model, "--task", "perplexity", "--samples", 4, "--data")
    assert (
        "--split one of de/test, en/test, en/test_sft"
        in run(build / "tare", *command, "acme/chats", "--split", "x", status=2).stderr
    )
    assert hub.downloads() == []

    expected = tare(*command, write_lines(tmp_path / "a.jsonl", CHATS))["score"]
    assert tare(*command, "acme/chats", "--split", "en", "--column", "kept")["score"] == expected
    assert hub.downloads() == [wanted]
    assert tare(*command, "acme/chats", "--split", "en", "--column", "kept", "--seed", 1)["score"] != expected
    hub.requests.clear()
    (tmp_path / "logs").mkdir()
    for mistyped in ("logs/monday", "acme/chats.jsonl", "chats"):
        assert "no such file" in run(build / "tare", *command, mistyped, status=2).stderr
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert tare(*command, "datasets/acme/chats", "--split", "en/test_sft", "--column", "kept")["score"] == expected
    assert hub.requests == []


def test_only_some_shards_are_downloaded(hub, tare, model):
    shard = (json.dumps({"text": "ab" * 50_000}) + "\n").encode() * 350
    hub.publish({f"data/train-{index:05}-of-00009.jsonl": shard + b"\n" * index for index in range(9)})
    tare("quantize", model, "--algo", "FP8", "--calib", "acme/chats", "--dry-run")
    assert len(hub.downloads()) == 2
