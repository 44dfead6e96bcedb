"""MODEL FOLDER [SAMPLES]: writes model.onnx, its calibration and held-out samples, and a config for 8 bits."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from model_inputs import crops, passages
from sample_folders import Sample, write_samples

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
HELD_OUT = 32

type Config = dict[str, Any]
type Prepared = tuple[Iterable[Sample], Iterable[Sample], Config]


def whisper(model: Path) -> Prepared:
    sys.path.insert(0, str(ROOT / "examples" / "whisper"))
    import speech
    from decoding import decode, encode, open_model
    from export import export

    export(model)
    decoder = open_model(model)

    def steps(sentences: Sequence[str]) -> Iterator[Sample]:
        return (step.inputs for audio in speech.synthesize(sentences) for step in decode(decoder, encode(audio)))

    pasted = (SHARED / "samples" / "as-pasted" / "whisper-tiny-decoder-loop.pulsar2.txt").read_text()
    rules = json.loads(pasted.replace("|", ""))["quant"]["layer_configs"]
    config = {"quant": {"layer_configs": [rule for rule in rules if rule["data_type"] == "FP32"]}}
    return steps(speech.CALIBRATION), steps(speech.HELD_OUT), config


def resnet(model: Path) -> Prepared:
    import timm
    import torch

    network, side = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), 224
    example = (torch.zeros(1, 3, side, side),)
    torch.onnx.export(
        network, example, model, input_names=["input"], output_names=["logits"], opset_version=17, dynamo=False
    )
    return ({"input": crop} for crop in crops(False)), ({"input": crop} for crop in crops(True)), {"quant": {}}


def minilm(model: Path) -> Prepared:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name, length = "Xenova/all-MiniLM-L6-v2", 64
    shutil.copyfile(hf_hub_download(name, "onnx/model.onnx"), model)
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def samples(held_out: bool) -> Iterator[Sample]:
        for encoded in map(tokenizer.encode, passages(held_out)):
            yield {tensor: np.array([getattr(encoded, field)], np.int64) for tensor, field in fields.items()}

    shapes = ";".join(f"{tensor}:1x{length}" for tensor in fields)
    return samples(False), samples(True), {"input_shapes": shapes, "quant": {}}


def prepare(name: str, folder: Path, samples: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    calibration, held_out, config = {"whisper": whisper, "resnet": resnet, "minilm": minilm}[name](
        folder / "model.onnx"
    )
    write_samples(folder / "calibration", islice(calibration, samples))
    write_samples(folder / "held_out", islice(held_out, HELD_OUT))
    quant = config["quant"]
    quant["calibration_method"] = "MinMax"
    quant["input_configs"] = [
        {
            "tensor_name": dataset.name,
            "calibration_dataset": str(dataset),
            "calibration_format": "Numpy",
            "calibration_size": -1,
        }
        for dataset in sorted((folder / "calibration").iterdir())
    ]
    whole = {"start_tensor_names": ["DEFAULT"], "end_tensor_names": ["DEFAULT"], "data_type": "U8"}
    quant["layer_configs"] = [whole, *quant.get("layer_configs", [])]
    (folder / "config.json").write_text(json.dumps({"model_type": "ONNX"} | config, indent=2) + "\n")


if __name__ == "__main__":
    prepare(sys.argv[1], Path(sys.argv[2]).resolve(), int(sys.argv[3]) if sys.argv[3:] else 64)
