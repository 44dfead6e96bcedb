"""Downloads from a local hub that misbehaves, and the cache that tare shares with huggingface_hub."""

import json
import random
import shlex
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.utils import WeakFileLock
from mock_hub import Fault, MockHub, Server, etag
from safetensors.numpy import save

NAME = "acme/tiny"
INDEX = "model.safetensors.index.json"
WEIGHTS = random.Random(0).randbytes(300_000)
MODEL = {"config.json": b"{}", "README.md": b"# Tiny", "tokenizer.json": b"[1]", "model.safetensors": WEIGHTS}
BAD_INPUT, MACHINE_FAILED = 2, 3


def sharded(*names):
    index = json.dumps({"weight_map": {f"layer.{i}": name for i, name in enumerate(names)}}).encode()
    return {"config.json": b"{}", INDEX: index} | {name: WEIGHTS + name.encode() for name in names}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


def parts_of(blob):
    return list(blob.parent.glob(f"{blob.name}.????????.incomplete"))


def weight_ranges(hub):
    return [request.range for request in hub.requests if not request.on_hub]


@pytest.fixture
def hub():
    hub = MockHub(NAME)
    hub.publish(MODEL)
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub"


@pytest.fixture
def blob(cache):
    return cache / "models--acme--tiny" / "blobs" / etag(WEIGHTS)


@pytest.fixture
def start(build, hub, tmp_path):
    def start(*arguments, **variables):
        base = {"HOME": tmp_path, "HF_ENDPOINT": hub.url, "FETCH_FIRST_WAIT": 0.002}
        env = {name: str(value) for name, value in (base | variables).items() if value is not None}
        command = [build / "tare_fetch", *(arguments or [NAME])]
        return subprocess.Popen(
            command, env=env, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    return start


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return Path(output.strip()) if status == 0 else errors


@pytest.fixture
def fetch(start):
    """Returns the model's folder or, where a status is expected, the error."""
    return lambda *arguments, status=0, **variables: finish(start(*arguments, **variables), status)


@pytest.fixture
def their_download(hub, cache):
    return lambda **options: Path(
        huggingface_hub.snapshot_download(NAME, cache_dir=cache, endpoint=hub.url, token=False, **options)
    )


class TestSelection:
    def test_only_the_needed_files_are_fetched_config_first_and_weights_last(self, hub, fetch):
        side = {"LICENSE": b"", "NOTICE": b"x", "additional_chat_templates/odd name #1?.jinja": b"{{ x }}"}
        other = "consolidated.safetensors pytorch_model.bin a.gguf onnx/config.json original/a.pth .gitattributes a.png"
        other += " train.py train.jsonl token.txt"
        hub.publish(MODEL | side | dict.fromkeys(other.split(), b"unwanted"))
        assert files_in(fetch()) == MODEL | side
        assert set(hub.downloads()) == set(MODEL | side) - {"LICENSE"}  # An empty file needs no request.
        assert (hub.downloads()[0], hub.downloads()[-1]) == ("config.json", "model.safetensors")

    def test_what_the_configs_name_is_fetched_and_missed_offline(self, hub, fetch):
        named = {
            "config.json": b'{"auto_map": {"AutoModel": "net.Net"}}',
            "net.py": b"from .layers import Layer",
            "layers.py": b"import torch",
            "modules.json": b'[{"path": ""}, {"path": "2_Dense"}]',
            "2_Dense/config.json": b"{ }",
            "2_Dense/model.safetensors": WEIGHTS[::-1],
        }
        hub.publish(MODEL | named | dict.fromkeys(["2_Dense/pytorch_model.bin", "2_Dense/notes.txt", "run.py"], b"x"))
        folder = fetch()
        assert files_in(folder) == MODEL | named
        (folder / "2_Dense/model.safetensors").unlink()
        assert "lacks 2_Dense/model.safetensors" in fetch(status=BAD_INPUT, HF_HUB_OFFLINE=1)

    def test_an_index_chooses_the_weights_from_a_listing_in_pages(self, hub, fetch):
        needed = sharded("a.safetensors", "a.safetensors", "parts/b.safetensors")
        hub.publish(needed | {"model.safetensors": b"stale", "c.safetensors": b"stale"})
        hub.page_size = 2
        assert files_in(fetch()) == needed
        assert files_in(fetch(HF_HUB_OFFLINE=1)) == needed

    def test_files_with_the_same_contents_are_fetched_once(self, hub, fetch):
        hub.publish(MODEL | {"vocab.json": MODEL["tokenizer.json"]})
        assert files_in(fetch())["tokenizer.json"] == MODEL["tokenizer.json"]
        assert len(hub.downloads()) == len(MODEL)

    @pytest.mark.parametrize(
        ("names", "words"),
        [
            ("config.json pytorch_model-00001-of-00002.bin", "pickles"),
            ("config.json consolidated.safetensors", "neither model.safetensors nor"),
            ("model.gguf", "no config.json"),
        ],
    )
    def test_a_repository_of_another_kind_is_refused_before_any_download(self, hub, fetch, names, words):
        hub.publish(dict.fromkeys(names.split(), WEIGHTS))
        assert words in fetch(status=BAD_INPUT)
        assert hub.downloads() == []

    def test_the_advised_command_converts_pickled_weights(self, hub, fetch, tmp_path):
        import torch
        import transformers
        from safetensors.torch import load_file

        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=4))
        torch.save(model.state_dict(), tmp_path / "pickled")
        files = {"config.json": model.config.to_json_string().encode(), "vocab.json": b'{"a": 0}', "merges.txt": b""}
        hub.publish(files | {"pytorch_model.bin": (tmp_path / "pickled").read_bytes()})
        arguments = shlex.split(fetch(status=BAD_INPUT).split("instead: python ")[1])
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "DISABLE_SAFETENSORS_CONVERSION": "1"}
        subprocess.run([sys.executable, *arguments], env=env, cwd=tmp_path, check=True, timeout=600)
        converted = load_file(tmp_path / "converted" / "model.safetensors")
        assert torch.equal(converted["transformer.wte.weight"], model.transformer.wte.weight)

    def test_an_index_that_names_a_missing_shard_is_refused_before_the_others(self, hub, fetch):
        files = sharded("a.safetensors", "b.safetensors")
        del files["b.safetensors"]
        hub.publish(files)
        assert "b.safetensors, which the repository lacks" in fetch(status=BAD_INPUT)
        assert hub.downloads() == ["config.json", INDEX]


class TestNamesFromTheServer:
    @pytest.mark.parametrize("name", ["../../../../out.safetensors", "a/../../b.safetensors", "model.bin"])
    def test_an_index_may_name_only_safetensors_inside(self, hub, fetch, name):
        hub.publish(sharded(name))
        assert "should be a safetensors file in the repository" in fetch(status=BAD_INPUT)
        assert hub.downloads() == ["config.json", INDEX]

    def test_listed_names_that_reach_outside_are_passed_over(self, hub, fetch, tmp_path):
        names = ["../out.json", str(tmp_path / "out.json"), "additional_chat_templates/..", "a\0b.json"]
        hub.publish(MODEL | dict.fromkeys(names, b"x"))
        fetch()
        assert sorted(hub.downloads()) == sorted(MODEL)

    def test_a_hash_that_is_a_path_is_refused(self, hub, fetch, tmp_path):
        hub.entry_overrides["config.json"] = {"oid": "../../../out"}
        assert "hash" in fetch(status=MACHINE_FAILED)
        assert files_in(tmp_path) == {}

    @pytest.mark.parametrize(
        ("where", "body"),
        [
            ("/revision/", b'{"sha": "../../out"}'),
            ("/revision/", b"<html>Sign in</html>"),
            ("/tree/", b"{}"),
            ("/tree/", b'[{"type": "file", "path": "a", "oid": "a", "size": -1}]'),
        ],
    )
    def test_a_senseless_answer_is_the_machines_fault(self, hub, fetch, tmp_path, where, body):
        hub.faults = [Fault(where, body=body)]
        assert "makes no sense" in fetch(status=MACHINE_FAILED)
        assert files_in(tmp_path) == {}

    def test_pages_in_a_circle_end(self, hub, fetch):
        hub.faults = [Fault("/tree/", headers={"Link": '<?cursor=0>; rel="next"'})]
        assert "circle" in fetch(status=MACHINE_FAILED)


class TestSharedCache:
    @pytest.mark.parametrize("revision", ["main", "refs/pr/1"])
    def test_huggingface_hub_finds_what_tare_downloaded(self, hub, fetch, cache, their_download, revision):
        hub.publish(MODEL | {"pytorch_model.bin": b"unwanted"}, revision)
        folder = fetch(NAME, revision)
        assert their_download(revision=revision, local_files_only=True) == folder
        scan = huggingface_hub.scan_cache_dir(cache)
        assert scan.warnings == []
        assert [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos] == [(NAME, 4, [revision])]
        hub.requests.clear()
        assert their_download(revision=revision) == folder
        assert hub.downloads() == ["pytorch_model.bin"]

    def test_the_links_are_those_that_huggingface_hub_makes(self, hub, fetch, their_download, tmp_path):
        hub.publish(sharded("parts/a.safetensors"))
        ours, theirs = (
            {path.relative_to(folder): path.readlink() for path in folder.rglob("*.*")}
            for folder in (fetch(HF_HUB_CACHE=tmp_path / "ours"), their_download())
        )
        assert len(ours) == 3
        assert ours == theirs

    def test_tare_downloads_only_what_huggingface_hub_has_not(self, hub, fetch, their_download):
        folder = their_download(ignore_patterns="README.md")
        hub.requests.clear()
        assert fetch(HF_HUB_OFFLINE="yes") == folder
        assert hub.requests == []
        assert fetch() == folder
        assert hub.downloads() == ["README.md"]

    def test_a_new_commit_costs_only_what_changed(self, hub, fetch):
        old = fetch()
        changed = MODEL | {"tokenizer.json": b"[2]"}
        hub.publish(changed)
        hub.requests.clear()
        assert files_in(fetch()) == changed
        assert hub.downloads() == ["tokenizer.json"]
        hub.requests.clear()
        assert fetch(NAME, old.name) == old
        assert hub.requests == []

    def test_a_failed_update_leaves_the_old_snapshot_in_use(self, hub, fetch):
        old = fetch()
        hub.publish(MODEL | {"model.safetensors": WEIGHTS[::-1]})
        hub.faults = [Fault("/cdn/", status=500)]
        fetch(status=MACHINE_FAILED)
        assert fetch(HF_HUB_OFFLINE=1) == old

    def test_a_damaged_blob_is_refused_offline_and_mended_online(self, fetch, blob):
        fetch()
        blob.write_bytes(WEIGHTS[:5])
        assert "lacks model.safetensors" in fetch(status=BAD_INPUT, HF_HUB_OFFLINE=1)
        assert files_in(fetch()) == MODEL

    def test_tare_waits_for_huggingface_hubs_lock_and_takes_its_blob(self, hub, start, cache, blob):
        locks = cache / ".locks" / "models--acme--tiny"
        locks.mkdir(parents=True)
        with WeakFileLock(locks / f"{blob.name}.lock"):
            process = start()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            blob.parent.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(WEIGHTS)
        assert files_in(finish(process)) == MODEL
        assert "model.safetensors" not in hub.downloads()

    def test_processes_that_start_together_fetch_each_file_once(self, hub, start):
        for process in [start() for _ in range(4)]:
            assert files_in(finish(process)) == MODEL
        assert sorted(hub.downloads()) == sorted(MODEL)


class TestPoorNetwork:
    def test_drops_are_resumed_for_as_long_as_bytes_arrive(self, hub, fetch):
        hub.faults = [Fault("/cdn/", drop_after=20_000)]
        assert files_in(fetch()) == MODEL
        assert weight_ranges(hub) == [None] + [f"bytes={first}-" for first in range(20_000, 300_000, 20_000)]

    def test_a_later_run_resumes_a_killed_one(self, hub, start, fetch, blob):
        hub.faults = [Fault("/cdn/", times=1, stall_after=100_000)]
        process = start()
        while process.poll() is None and [path.stat().st_size for path in parts_of(blob)] != [100_000]:
            time.sleep(0.01)
        process.kill()
        process.communicate()
        assert "not in the cache" in fetch(status=BAD_INPUT, HF_HUB_OFFLINE=1)
        process = start()
        fractions = [float(line.split()[1]) for line in process.stderr]
        assert files_in(finish(process)) == MODEL
        assert weight_ranges(hub) == [None, "bytes=100000-"]
        assert parts_of(blob) == []
        assert (fractions[0], fractions[-1], fractions) == (pytest.approx(1 / 3), 1, sorted(fractions))

    @pytest.mark.parametrize(
        "faults",
        [
            [Fault("/cdn/", times=1, stall_after=1000)],
            [Fault("/cdn/", times=1, silent=True), Fault("/tree/", times=1, silent=True)],
            [Fault("/cdn/", times=1, drop_after=1000), Fault("/cdn/", ignore_range=True)],
            [Fault("/cdn/", times=2, drop_after=1000, omit_length=True)],
            [Fault(where, times=3, status=503, body=b"Busy") for where in ("/revision/", "/tree/", "/cdn/")],
            [Fault(where, times=2, status=429) for where in ("/revision/", "/tree/", "/resolve/", "/cdn/")],
            [Fault("/tree/", times=2, drop_after=10)],
            [Fault("/tree/", times=1, stall_after=10)],
        ],
        ids=["stall", "silence", "range ignored", "drop without a length", "503", "429", "listing drops", "it stalls"],
    )
    def test_a_passing_fault_is_outlasted(self, hub, fetch, faults):
        hub.faults = faults
        assert files_in(fetch(HF_HUB_DOWNLOAD_TIMEOUT=0.5, HF_HUB_ETAG_TIMEOUT=0.5)) == MODEL
        assert faults[0].times == 0

    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            (Fault("/cdn/", status=500), "answers 500 (tried 7 times)"),
            (Fault("/cdn/", drop_after=1000, ignore_range=True), "(tried 7 times)"),
            (Fault("/cdn/", status=429, headers={"Retry-After": "3600"}), "a wait of 3600 s"),
            (Fault("/cdn/", status=429), "answers 429 (tried 7 times)"),
            (Fault("/tree/", status=429), "answers 429 (tried 5 times)"),
            (Fault("/cdn/", status=404), "model.safetensors: the hub answers 404"),
            (Fault("/cdn/", body=WEIGHTS[:-1]), "299999 bytes where 300000"),
            (Fault("/cdn/", body=WEIGHTS[::-1]), "model.safetensors: the download is corrupt"),
            (Fault("tokenizer.json", body=b"[2]"), "tokenizer.json: the download is corrupt"),
            (Fault("/cdn/", body=WEIGHTS + b"!"), "300001 bytes where 300000"),
            (Fault("/cdn/", body=WEIGHTS + b"!", omit_length=True), "more than 300000 bytes"),
            (Fault("/cdn/", body=WEIGHTS[:-1], omit_length=True, ignore_range=True), "ends at byte 299999"),
            (Fault("/cdn/", status=206, headers={"Content-Range": "bytes 7-299999/300000"}), "sent the range"),
            (Fault("/cdn/", status=302, headers={"Location": "model.safetensors"}), "redirects"),
        ],
    )
    def test_a_lasting_fault_is_an_error_and_leaves_no_weights(self, hub, fetch, cache, blob, fault, words):
        hub.faults = [fault]
        assert words in fetch(status=MACHINE_FAILED)
        assert not blob.exists()
        assert list(cache.rglob("model.safetensors")) == []
        hub.faults = []
        assert files_in(fetch()) == MODEL

    @pytest.mark.parametrize("headers", [{"Retry-After": "1"}, {"RateLimit": '"api";r=0;t=1'}])
    def test_a_wait_that_the_hub_asks_for_is_kept(self, hub, fetch, headers):
        hub.faults = [Fault("/tree/", times=1, status=429, headers=headers)]
        began = time.monotonic()
        fetch()
        assert time.monotonic() - began > 1

    def test_waits_double(self, hub, fetch):
        hub.faults = [Fault("/revision/", times=3, status=500)]
        began = time.monotonic()
        fetch(FETCH_FIRST_WAIT=None)
        assert time.monotonic() - began > 0.25 + 0.5 + 1

    def test_huggingface_hubs_own_part_is_left_alone(self, fetch, blob):
        blob.parent.mkdir(parents=True)
        theirs = blob.with_suffix(".0123abcd.incomplete")
        theirs.write_bytes(b"in use")
        assert files_in(fetch()) == MODEL
        assert theirs.read_bytes() == b"in use"

    @pytest.mark.parametrize(
        ("held", "ranges"),
        [(WEIGHTS, []), (WEIGHTS + b"!", [None]), (bytes(1000), ["bytes=1000-", None]), (WEIGHTS[::-1], [None])],
        ids=["whole", "too long", "corrupt", "corrupt and whole"],
    )
    def test_a_leftover_part(self, hub, fetch, blob, held, ranges):
        blob.parent.mkdir(parents=True)
        blob.with_suffix(".incomplete").write_bytes(held)
        assert files_in(fetch()) == MODEL
        assert weight_ranges(hub) == ranges

    def test_an_answer_past_the_limit(self, hub, fetch):
        hub.faults = [Fault("/tree/", body=b"[]".ljust(32 * 2**20 + 1))]
        assert "exceeds 33.6 MB" in fetch(status=MACHINE_FAILED)

    def test_a_listing_past_the_limit(self, hub, fetch):
        page = f"{hub.url}/api/models/{NAME}/tree/main?page="
        links = [{"Link": f'<{page}{i}>; rel="next"'} for i in range(1000)]
        hub.faults = [Fault("/tree/", times=1, headers=link) for link in links]
        assert "past 1000 pages" in fetch(status=MACHINE_FAILED)

    def test_a_small_disk_is_noticed_first(self, hub, fetch):
        hub.entry_overrides["model.safetensors"] = {"lfs": {"oid": "a" * 64, "size": 2**63 - 1}}
        error = fetch(status=MACHINE_FAILED)
        assert "the download needs" in error
        assert "on this disk, which has only" in error
        assert hub.downloads() == ["config.json"]

    @pytest.mark.parametrize("fault", [Fault("/", status=503), Fault("/", silent=True)], ids=["503", "silence"])
    def test_a_complete_snapshot_serves_after_one_brief_attempt(self, hub, fetch, fault):
        folder = fetch()
        hub.faults = [fault]
        hub.requests.clear()
        assert fetch(HF_HUB_ETAG_TIMEOUT=1500000000) == folder
        assert len(hub.requests) == 1

    @pytest.mark.parametrize("name", ["config.json", "tokenizer.json", INDEX, "b.safetensors"])
    def test_an_incomplete_snapshot_does_not(self, hub, fetch, name):
        hub.publish(sharded("a.safetensors", "b.safetensors") | {"tokenizer.json": b"[1]"})
        (fetch() / name).unlink()
        hub.faults = [Fault("/", status=503)]
        assert f"the cached copy lacks {name}" in fetch(status=MACHINE_FAILED)
        assert f"the cached copy lacks {name}" in fetch(status=BAD_INPUT, HF_HUB_OFFLINE=1)


class TestAccess:
    @pytest.mark.parametrize("status", [401, 403, 404])
    def test_an_unreadable_repository(self, hub, fetch, status):
        hub.faults = [Fault("/", status=status)]
        error = fetch(status=BAD_INPUT)
        assert "neither a folder nor a repository that can be read" in error
        assert "HF_TOKEN" in error
        assert len(hub.requests) == 1

    @pytest.mark.parametrize("status", [401, 403])
    def test_a_refused_download_is_named_and_not_tried_again(self, hub, fetch, blob, status):
        hub.faults = [Fault("/cdn/", status=status)]
        error = fetch(status=BAD_INPUT)
        assert "model.safetensors" in error
        assert f"answers {status}" in error
        assert len(weight_ranges(hub)) == 1
        assert not blob.exists()

    def test_an_unknown_revision(self, fetch):
        assert 'no revision "v9"' in fetch(NAME, "v9", status=BAD_INPUT)

    def test_a_gated_repository_needs_its_token_which_only_the_hub_sees(self, hub, fetch):
        hub.gate_token = "hf_right"
        assert "set HF_TOKEN" in fetch(status=BAD_INPUT)
        error = fetch(status=BAD_INPUT, HF_TOKEN="hf_wrong")
        assert "gated" in error
        assert "hf_wrong" not in error
        hub.requests.clear()
        hub.faults = [Fault("/tree/", times=1, headers={"Link": f'<{hub.cdn_url}/other>; rel="next"'})]
        hub.faults.append(Fault("/other", status=200, body=b"[]"))
        assert files_in(fetch(HF_TOKEN="hf_right")) == MODEL
        assert len(weight_ranges(hub)) == 2
        assert {(r.on_hub, r.authorization) for r in hub.requests} == {(True, "Bearer hf_right"), (False, None)}

    def test_the_token_follows_a_redirect_within_the_hub(self, hub, fetch):
        hub.gate_token = "hf_right"
        commit = hub.refs["main"]
        moved = {"Location": f"/{NAME}/resolve/main/config.json"}
        hub.faults = [Fault(f"{commit}/config.json", status=307, headers=moved)]
        assert files_in(fetch(HF_TOKEN="hf_right")) == MODEL

    @pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
    def test_a_query_loses_the_token_on_its_way_to_another_port(self, hub, fetch, status):
        moved = {"Location": f"{hub.cdn_url}/api/models/{NAME}/revision/main"}
        hub.faults = [Fault("/revision/", times=1, status=status, headers=moved)]
        assert files_in(fetch(HF_TOKEN="hf_right")) == MODEL
        assert [(r.on_hub, r.authorization) for r in hub.requests[:2]] == [(True, "Bearer hf_right"), (False, None)]

    def test_another_host_name_on_the_same_port_gets_no_token_even_to_resume(self, hub, fetch):
        hub.cdn_url = hub.url.replace("127.0.0.1", "localhost")
        hub.faults = [Fault("/cdn/", times=1, drop_after=1000)]
        assert files_in(fetch(HF_TOKEN="hf_right")) == MODEL
        assert [r.authorization for r in hub.requests if "/cdn/" in r.path] == [None, None]

    def test_a_redirect_to_a_local_file_is_not_followed(self, hub, fetch, blob, tmp_path):
        (tmp_path / "private").write_bytes(WEIGHTS)
        hub.faults = [Fault("/cdn/", status=302, headers={"Location": (tmp_path / "private").as_uri()})]
        assert '"file"' in fetch(status=MACHINE_FAILED)
        assert not blob.exists()

    @pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
    def test_a_bundle_of_certificates_is_honoured(self, hub, fetch, run, tmp_path, variable):
        key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
        run("openssl", *request.split(), "-keyout", key, "-out", certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        hub.servers.append(Server(hub, context))
        endpoint = f"https://127.0.0.1:{hub.servers[-1].server_port}"
        assert "set SSL_CERT_FILE" in fetch(status=MACHINE_FAILED, HF_ENDPOINT=endpoint)
        # The weights are behind a redirect to plain HTTP.
        assert '"http"' in fetch(status=MACHINE_FAILED, HF_ENDPOINT=endpoint, **{variable: certificate})
        hub.cdn_url = endpoint
        assert files_in(fetch(HF_ENDPOINT=endpoint, **{variable: certificate})) == MODEL


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "~/xdg"},
        {"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "$HOME/home"},
        {"HF_HOME": "~/home", "HUGGINGFACE_HUB_CACHE": "${HOME}/old$UNSET", "HUGGING_FACE_HUB_TOKEN": "old"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new", "HF_TOKEN": " new\n"},
        {"HF_TOKEN_PATH": "~/home/token"},
        {"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"},
    ],
)
def test_the_variables_mean_what_they_mean_to_huggingface_hub(hub, fetch, tmp_path, variables):
    for folder in (".cache/huggingface", "xdg/huggingface", "home"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "token").write_text(f"from-{folder}\n")
    script = """if True:
        import json, huggingface_hub.utils as u, huggingface_hub.constants as c
        print(json.dumps([c.HF_HUB_CACHE, u.build_hf_headers().get("authorization")]))"""
    env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url} | variables
    cache, authorization = json.loads(subprocess.check_output([sys.executable, "-c", script], env=env))
    hub.requests.clear()
    assert fetch(**variables).parents[2] == Path(cache)
    assert hub.requests[0].authorization == authorization


def header_size(data):
    return 8 + int.from_bytes(data[:8], "little")


@pytest.fixture(scope="module")
def llama():
    """The files of a model with one tensor in each shard."""
    shapes = {"model.embed_tokens": [64, 128], "lm_head": [64, 128], "model.norm": [128]}
    for layer in (f"model.layers.{i}" for i in range(2)):
        shapes |= {f"{layer}.{name}_layernorm": [128] for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{name}_proj": [128, 128] for name in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": [128, 128] for name in ("gate", "up", "down")}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 64, "hidden_size": 128}
    config |= {"intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    files = {"config.json": json.dumps(config).encode(), "tokenizer.json": b"[1]"}
    tensors = {f"{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}
    weight_map = {name: f"model-{i:02}.safetensors" for i, name in enumerate(tensors)}
    shards = {weight_map[name]: save({name: tensor}) for name, tensor in tensors.items()}
    return {
        "sharded": files | shards | {INDEX: json.dumps({"weight_map": weight_map}).encode()},
        "single": files | {"model.safetensors": save(tensors)},
        "pickled": files | {"pytorch_model.bin": WEIGHTS},
    }


class TestJobs:
    QUANTIZE = ("quantize", NAME, "--algo", "FP8", "--calib", "none", "-o")

    @pytest.fixture
    def job(self, build, hub, llama, tmp_path):
        hub.publish(llama["single"] | dict.fromkeys(["train.jsonl", "runs/0/events"], b"private"))

        def job(*arguments, status=0):
            env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
            command = [build / "tare", *arguments, "--json"]
            done = subprocess.run(command, env=env, cwd=tmp_path, text=True, capture_output=True, timeout=60)
            assert done.returncode == status, done.stderr
            return json.loads(done.stdout) if status == 0 else done.stderr

        return job

    def test_what_stays_on_the_hub_is_listed(self, job):
        report = job(*self.QUANTIZE, "out")
        assert (report["copied_files"], report["skipped_files"]) == (["tokenizer.json"], ["runs", "train.jsonl"])

    def test_a_folder_made_for_the_output_does_not_hide_the_hub(self, hub, job):
        job(*self.QUANTIZE, "acme/tiny-fp8")
        hub.requests.clear()
        assert "not looked up on the hub" in job(*self.QUANTIZE, "acme/again", status=BAD_INPUT)
        assert hub.requests == []

    def test_a_cached_copy_that_stands_in_for_a_refusal_is_told(self, hub, job):
        assert not any("cached copy" in warning for warning in job(*self.QUANTIZE, "first")["warnings"])
        hub.faults = [Fault("/", status=403)]
        for arguments in (
            (*self.QUANTIZE, "out"),
            ("convert", NAME, "--layout", "plain", "-o", "p"),
            ("inspect", NAME),
        ):
            (warning,) = (warning for warning in job(*arguments)["warnings"] if "cached copy" in warning)
            assert f"the hub refused {NAME}" in warning
            assert "403" in warning


class TestDryRun:
    SHARD = "model-00.safetensors"

    @pytest.fixture
    def plan(self, build, hub, tmp_path):
        """Returns the tensors that would be written or, where a status is expected, the error."""

        def plan(model=NAME, status=0, **variables):
            options = ["--algo", "FP8", "--calib", "none", "--dry-run", "--json"]
            command = [build / "tare", "quantize", model, "-o", "out", *options]
            env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url} | variables
            done = subprocess.run(command, env=env, cwd=tmp_path, text=True, capture_output=True, timeout=60)
            assert done.returncode == status, done.stderr
            return json.loads(done.stdout)["tensors"] if status == 0 else done.stderr

        return plan

    @pytest.fixture
    def plan_of_files(self, plan, tmp_path):
        def plan_of_files(files):
            (tmp_path / "local").mkdir()
            for name, data in files.items():
                (tmp_path / "local" / name).write_bytes(data)
            return plan("local")

        return plan_of_files

    @pytest.mark.parametrize("form", ["sharded", "single", "pickled"])
    def test_only_the_config_the_index_and_the_headers_are_served(self, hub, llama, plan, plan_of_files, form):
        files = llama[form]
        hub.publish(files)
        assert plan() == plan_of_files({name: data for name, data in files.items() if not name.endswith(".bin")})
        served = Counter()
        for request in hub.requests:
            if not request.path.startswith("/api/"):
                served[unquote(request.path.rsplit("/", 1)[1])] += request.served
        expected = {name: header_size(data) for name, data in files.items() if name.endswith(".safetensors")}
        assert served == expected | {name: len(files[name]) for name in ("config.json", INDEX) if name in files}

    def test_only_the_hub_sees_the_token_when_headers_are_read(self, hub, llama, plan):
        hub.publish(llama["sharded"])
        hub.gate_token = "hf_right"
        plan(HF_TOKEN="hf_right")
        assert {(r.on_hub, r.authorization) for r in hub.requests} == {(True, "Bearer hf_right"), (False, None)}

    def test_several_headers_are_asked_for_at_once(self, hub, llama, plan):
        hub.publish(llama["sharded"])
        barrier = threading.Barrier(4, timeout=5)
        hub.faults.append(Fault("/model-", times=4, barrier=barrier))
        plan()
        assert not barrier.broken

    def test_a_complete_snapshot_is_used_and_a_plan_does_not_make_one(self, hub, llama, plan, fetch):
        hub.publish(llama["sharded"])
        expected = plan()
        assert "HF_HUB_OFFLINE" in plan(status=BAD_INPUT, HF_HUB_OFFLINE="1")
        assert files_in(fetch()) == llama["sharded"]
        hub.requests.clear()
        assert plan() == plan(HF_HUB_OFFLINE="1") == expected
        assert hub.downloads() == []
        hub.publish(llama["single"])
        plan()
        assert set(hub.downloads()) == {"model.safetensors"}

    @pytest.mark.parametrize(
        "fault",
        [{"times": 2, "status": 503}, {"times": 2, "drop_after": 5}, {"ignore_range": True, "stall_after": 8000}],
    )
    def test_a_poor_server_gives_the_same_plan(self, hub, llama, plan, plan_of_files, fault):
        hub.publish(llama["single"])
        hub.faults.append(Fault("/cdn/", **fault))
        assert plan() == plan_of_files(llama["single"])

    @pytest.mark.parametrize(
        ("damage", "cause"),
        [
            (lambda data: data[:-1], "truncated"),
            (lambda data: data[:20], "not a safetensors file"),
            (lambda data: b"", "not a safetensors file"),
            (lambda data: WEIGHTS, "not a safetensors file"),
            (lambda data: data.replace(b"embed_tokens", b"other_tokens"), "it is not there"),
        ],
    )
    def test_a_damaged_shard_is_named(self, hub, llama, plan, damage, cause):
        hub.publish(llama["sharded"] | {self.SHARD: damage(llama["sharded"][self.SHARD])})
        error = plan(status=BAD_INPUT)
        assert f"{NAME}/{self.SHARD}" in error
        assert cause in error

    def test_a_refusal_or_another_size_ends_the_run(self, hub, llama, plan):
        hub.publish(llama["sharded"])
        hub.faults.append(Fault(self.SHARD, times=1, status=403))
        assert "HF_TOKEN" in plan(status=BAD_INPUT)
        hub.entry_overrides[self.SHARD] = {"lfs": {"oid": "0" * 64, "size": 99_999}}
        assert "where 99999 were expected" in plan(status=MACHINE_FAILED)
