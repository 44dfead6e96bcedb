"""The output's README.md, as huggingface_hub reads it."""

import shutil

import pytest
from huggingface_hub import ModelCard

THEIRS = """---
license: other
license_name: "odd: name\\n---\\nbase_model: x"
language: ["no", en]
pipeline_tag: text-generation
base_model: acme/pretrained
datasets: [acme/chats]
model-index:
  - name: tiny
    results: [{task: {type: text-generation}, dataset: {type: mmlu, name: MMLU}, metrics: [{type: acc, value: 71.5}]}]
---
# Tiny

It scores 71.5.
"""
CARRIED = {"license": "other", "license_name": "odd: name\n---\nbase_model: x", "language": ["no", "en"]}
CARRIED |= {"pipeline_tag": "text-generation", "base_model_relation": "quantized", "tags": ["tare"]}


@pytest.mark.parametrize("saved", [THEIRS, "\ufeff" + THEIRS.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_the_card_has_the_terms_and_its_own_figures(saved, source, tare, calibration_options, tmp_path):
    model = shutil.copytree(source("llama"), tmp_path / "tiny-chat")
    (model / "README.md").write_bytes(saved.encode())
    report = tare("quantize", model, "-o", tmp_path / "out", "--algo", "FP8", *calibration_options)
    tare("convert", tmp_path / "out", "-o", tmp_path / "converted", "--layout", "compressed-tensors")
    for name in ("out", "converted"):
        card = ModelCard.load(tmp_path / name / "README.md")
        assert card.data.to_dict() == CARRIED | {"base_model": "tiny-chat"}
        assert f"vllm serve {name}" in card.text
        assert ("KL from the source" in card.text) == (name == "out")
        assert "71.5" not in card.content
        assert str(tmp_path) not in card.content
        assert (tmp_path / name / "README_source.md").read_bytes() == saved.encode()
        assert tare("verify", tmp_path / name, "--against", model)["findings"] == []
    assert f"{report['kl']:.3g}" in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.parametrize("theirs", [None, "---\nlicense: [\n---\n", "Only prose."])
def test_a_hub_model_is_named_whatever_its_card(theirs, source, tare, tmp_path):
    model = shutil.copytree(source("llama"), tmp_path / "models--acme--tiny" / "snapshots" / ("a" * 40))
    if theirs:
        (model / "README.md").write_text(theirs)
    tare("quantize", model, "-o", tmp_path / "out", "--algo", "FP8_DYNAMIC", "--method", "max")
    data = ModelCard.load(tmp_path / "out" / "README.md").data.to_dict()
    assert data == {"base_model": "acme/tiny", "base_model_relation": "quantized", "tags": ["tare"]}
