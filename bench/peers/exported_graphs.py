"""MODEL FOLDER: writes model.onnx, and the folders calibration and held_out with an .npz file for each sample."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from model_inputs import crops, passages
from sample_folders import Sample

SAMPLES = 32
TOKENS = 128

# It gives the held-out samples, or else those for calibration.
type Source = Callable[[bool], Iterator[Sample]]


def export(kind: str, repository: str, model: Path, samples: Source, *outputs: str) -> Source:
    """Opset 14 has no LayerNormalization, so the graph has the form of those that Xenova publishes."""
    import torch
    import transformers

    network = getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager").eval()
    example = next(samples(False))

    def forward(*values: Any) -> tuple[Any, ...]:
        results = type(network).forward(network, **dict(zip(example, values, strict=True)))
        return tuple(results[name] for name in outputs)

    network.config.use_cache = False
    network.forward = forward
    axes = {name: {1: "length"} for name, value in example.items() if value.ndim == 2}
    inputs = tuple(map(torch.from_numpy, example.values()))
    names = {"input_names": list(example), "output_names": list(outputs), "dynamic_axes": axes}
    torch.onnx.export(network, inputs, model, opset_version=14, dynamo=False, **names)
    return samples


def texts(repository: str, inputs: int, held_out: bool) -> Iterator[Sample]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.no_padding()
    fields = [("input_ids", "ids"), ("attention_mask", "attention_mask"), ("token_type_ids", "type_ids")][:inputs]
    for encoded in map(tokenizer.encode, passages(held_out)):
        yield {name: np.array([getattr(encoded, field)], np.int64) for name, field in fields}


def pictures(side: int, held_out: bool) -> Iterator[Sample]:
    return ({"pixel_values": crop} for crop in crops(held_out, side))


def minilm(model: Path) -> Source:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), model)
    return partial(texts, "Xenova/all-MiniLM-L6-v2", 3)


def distilbert(model: Path) -> Source:
    samples = partial(texts, "distilbert/distilbert-base-uncased", 2)
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return export("AutoModelForSequenceClassification", repository, model, samples, "logits")


def dinov2(model: Path) -> Source:
    return export("AutoModel", "facebook/dinov2-small", model, partial(pictures, 224), "last_hidden_state")


def resnet50(model: Path) -> Source:
    return export("AutoModelForImageClassification", "microsoft/resnet-50", model, partial(pictures, 224), "logits")


def detr(model: Path) -> Source:
    samples = partial(pictures, 320)
    return export("AutoModelForObjectDetection", "facebook/detr-resnet-50", model, samples, "logits", "pred_boxes")


def gpt2(model: Path) -> Source:
    repository = "openai-community/gpt2"
    return export("AutoModelForCausalLM", repository, model, partial(texts, repository, 2), "logits")


def clips(held_out: bool) -> Iterator[tuple[str, Any]]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples" / "whisper"))
    import speech

    sentences = speech.HELD_OUT if held_out else speech.CALIBRATION
    return zip(sentences, speech.synthesize(sentences), strict=True)


def whisper_encoder(model: Path) -> Source:
    def samples(held_out: bool) -> Iterator[Sample]:
        for _, audio in clips(held_out):
            from decoding import SAMPLE_RATE, processor

            mel = processor().feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
            yield {"input_features": mel}

    shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"), model)
    return samples


def whisper_decoder(model: Path) -> Source:
    """Each sample is a whole transcript, which takes the branch without a cache."""

    def samples(held_out: bool) -> Iterator[Sample]:
        for sentence, audio in clips(held_out):
            from decoding import HEADS, LAYERS, PROMPT, WIDTH, encode, processor

            tokens = [*PROMPT, *processor().tokenizer.encode(" " + sentence, add_special_tokens=False)]
            caches = [
                f"{layer}.{side}.{part}"
                for layer in range(LAYERS)
                for side in ("decoder", "encoder")
                for part in ("key", "value")
            ]
            yield {
                "input_ids": np.array([tokens], np.int64),
                "encoder_hidden_states": encode(audio),
                "use_cache_branch": np.array([False]),
            } | {f"past_key_values.{name}": np.zeros((1, HEADS, 0, WIDTH // HEADS), np.float32) for name in caches}

    shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"), model)
    return samples


MODELS = (minilm, distilbert, dinov2, resnet50, detr, gpt2, whisper_encoder, whisper_decoder)


def prepare(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    samples = {model.__name__: model for model in MODELS}[name](folder / "model.onnx")
    for held_out, part in enumerate(("calibration", "held_out")):
        (folder / part).mkdir()
        for index, sample in enumerate(islice(samples(bool(held_out)), SAMPLES)):
            np.savez(folder / part / f"{index:03}.npz", allow_pickle=False, **sample)


if __name__ == "__main__":
    prepare(sys.argv[1], Path(sys.argv[2]))
