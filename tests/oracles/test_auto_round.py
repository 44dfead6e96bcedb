"""Checkpoints in AutoRound's own format verify, and decode to the weights that AutoRound meant."""

import copy

import pytest
import torch
from checkpoints import read_tensors, relative_error
from peer_exports import copy_tokenizer, load
from transformers import PreTrainedTokenizerFast

pytestmark = pytest.mark.filterwarnings("ignore")

MIXED = {"model.layers.0.self_attn.o_proj": {"bits": 16}, "model.layers.1.mlp.down_proj": {"bits": 8, "group_size": 64}}


@pytest.mark.parametrize(
    ("settings", "packing"),
    [
        ({"scheme": "W4A16", "layer_config": MIXED}, "auto_round:auto_gptq"),
        ({"scheme": "W4A16", "sym": False, "group_size": 32}, "auto_round:auto_awq"),
        ({"scheme": "W4A16", "sym": False}, "auto_round:gptqmodel"),
    ],
)
def test_its_own_format(settings, packing, source, tare, tmp_path):
    from auto_round import AutoRound

    folder = source("wide-llama")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="<|endoftext|>")

    def job():
        given = copy.deepcopy(settings)
        return AutoRound(load(folder), tokenizer, iters=0, disable_opt_rtn=True, device_map="cpu", **given)

    meant = job().quantize()[0].state_dict()
    job().quantize_and_save(str(tmp_path / "theirs"), format=packing if "gptqmodel" in packing else "auto_round")
    (config,) = (tmp_path / "theirs").rglob("config.json")
    copy_tokenizer(folder, config.parent)
    assert f'"packing_format": "{packing}"' in config.read_text()

    assert tare("verify", config.parent, "--against", folder)["ok"]
    tare("convert", config.parent, "-o", tmp_path / "plain", "--layout", "plain")
    before = read_tensors(folder)
    assert sum(not torch.equal(value, meant[name]) for name, value in before.items()) >= 13
    for name, value in read_tensors(tmp_path / "plain").items():
        assert relative_error(value, meant[name]) < 0.005, name
