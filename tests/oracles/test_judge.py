"""`eval --task kl` measures what an independent decoder and simulation, on top of transformers, measures."""

import functools
import json
import runpy

import pytest

WINDOWS = ("--samples", 8, "--length", 256)
# The least difference in an activation can change its rounding and all that follows, so the two agree only on average.
# A trained model owes much of its small FP8 loss to a few tokens: chance alone makes 6% on this many, 1% on 12,000.
TRAINED = {"NVFP4": 0.05, "FP8": 0.15}
RANDOM = {"NVFP4": 0.03, "FP8": 0.03}
TOLERANCES = {"twin": TRAINED, "gpt2": RANDOM, "opt": RANDOM, "qwen3": RANDOM}

pytestmark = pytest.mark.parametrize("name", TOLERANCES)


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
        calibration = ("--calib", wikitext / "wiki.valid.raw", "--calib-samples", 16, "--calib-length", 256)
        tare("quantize", source(name), "-o", out, *options, *calibration, "--calib-order", "first")
        return out

    return folder_of


@pytest.fixture(scope="module")
def measure(tare, source, wikitext):
    @functools.cache
    def result_of(name, folder):
        options = ("--data", wikitext / "wiki.test.raw", *WINDOWS)
        return tare("eval", folder, "--task", "kl", "--against", source(name), *options)

    return result_of


def test_kl_is_the_judges(name, source, checkpoint, measure, shared, wikitext, monkeypatch, capsys):
    folders = [checkpoint(name, algo, "max") for algo in TOLERANCES[name]]
    arguments = ("judge.py", source(name), *folders, "--data", wikitext / "wiki.test.raw", *WINDOWS)
    monkeypatch.setattr("sys.argv", [str(argument) for argument in arguments])
    runpy.run_path(str(shared / "tools" / "judge.py"), run_name="__main__")  # Saves importing PyTorch again.
    lines = capsys.readouterr().out.splitlines()

    for folder, tolerance, line in zip(folders, TOLERANCES[name].values(), lines, strict=True):
        got, expected = measure(name, folder), json.loads(line)
        assert got["score"] == pytest.approx(expected["kl"], rel=tolerance), folder.name
        assert got["perplexity"] == pytest.approx(expected["perplexity"], rel=0.05), folder.name
        assert got["source_perplexity"] == pytest.approx(expected["source_perplexity"], rel=0.005), folder.name
        assert got["top1_agreement"] == pytest.approx(expected["top1_agreement"], abs=0.03), folder.name


def test_a_model_against_itself_gives_zero(name, source, measure):
    result = measure(name, source(name))
    assert (result["score"], result["top1_agreement"]) == (0, 1)


def test_mse_loses_less_than_max(name, checkpoint, measure):
    mse, plain = (measure(name, checkpoint(name, "NVFP4", method))["score"] for method in ("mse", "max"))
    assert mse < plain
