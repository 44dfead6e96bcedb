"""`eval --task kl` measures what an independent decoder and simulation, on top of transformers, measures."""

import functools
import json
import sys

import pytest

WINDOWS = ("--samples", 6, "--length", 256)
ALGOS = ["NVFP4", "FP8"]

pytestmark = pytest.mark.parametrize("name", ["trained-gpt2", "twin"])


@pytest.fixture(scope="module")
def wikitext(shared):
    return shared / "data" / "wikitext-2"


@pytest.fixture(scope="module")
def checkpoint(tare, source, wikitext, tmp_path_factory):
    """Calibrated on real text, which the scales then suit."""

    @functools.cache
    def folder_of(name, algo, method):
        out = tmp_path_factory.mktemp(name) / algo
        options = ("--algo", algo, "--kv-cache", "FP8", "--method", method)
        calibration = ("--calib", wikitext / "wiki.valid.raw", "--calib-samples", 4, "--calib-length", 256)
        tare("quantize", source(name), "-o", out, *options, *calibration)
        return out

    return folder_of


@pytest.fixture(scope="module")
def measure(tare, source, wikitext):
    @functools.cache
    def result_of(name, folder):
        data = wikitext / "wiki.test.raw"
        return tare("eval", folder, "--task", "kl", "--against", source(name), "--data", data, *WINDOWS)

    return result_of


def test_kl_is_the_judges(name, source, checkpoint, measure, shared, wikitext, run):
    folders = [checkpoint(name, algo, "max") for algo in ALGOS]
    judge = (sys.executable, shared / "tools" / "judge.py")
    lines = run(*judge, source(name), *folders, "--data", wikitext / "wiki.test.raw", *WINDOWS).stdout.splitlines()

    for folder, line in zip(folders, lines, strict=True):
        got, expected = measure(name, folder), json.loads(line)
        assert got["score"] == pytest.approx(expected["kl"], rel=0.05), folder.name
        assert got["perplexity"] == pytest.approx(expected["perplexity"], rel=0.05), folder.name
        assert got["source_perplexity"] == pytest.approx(expected["source_perplexity"], rel=0.005), folder.name
        assert got["top1_agreement"] == pytest.approx(expected["top1_agreement"], abs=0.03), folder.name


def test_a_model_against_itself_gives_zero(name, source, measure):
    result = measure(name, source(name))
    assert (result["score"], result["top1_agreement"]) == (0, 1)


def test_mse_loses_less_than_max(name, checkpoint, measure):
    mse, plain = (measure(name, checkpoint(name, "NVFP4", method))["score"] for method in ("mse", "max"))
    assert mse < plain
