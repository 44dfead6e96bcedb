"""`--method best` in every family, judged by transformers where it has the class."""

import pytest
import tiny_models
import torch
from checkpoints import read_tensors
from test_smoothing import MODELS, SMOOTHED


@pytest.mark.parametrize("name", SMOOTHED)
@torch.no_grad()
def test_it_fits_its_calibration_text_better_than_mse(name, source, quantized, calibration_ids, tare, tmp_path):
    folders = [quantized(name, "W4A16_NVFP4", None, "--method", method) for method in ("best", "mse")]
    assert tare("verify", folders[0], "--against", source(name))["ok"]
    best, plain = ({key: value.shape for key, value in read_tensors(folder).items()} for folder in folders)
    assert best == plain
    if MODELS[name].assemble:
        return
    expected = tiny_models.reference(name, source(name))(calibration_ids, use_cache=False).logits
    errors = []
    for index, folder in enumerate(folders):
        tare("convert", folder, "-o", tmp_path / str(index), "--layout", "plain")
        logits = tiny_models.reference(name, tmp_path / str(index))(calibration_ids, use_cache=False).logits
        errors.append((logits - expected).square().mean(dim=-1).median())
    assert errors[0] < 0.95 * errors[1]
