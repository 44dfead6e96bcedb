"""Runs Whisper-tiny: the encoder in transformers, and a decoder-loop graph in ONNX Runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

type Array = npt.NDArray[Any]

MODEL = "openai/whisper-tiny"
SAMPLE_RATE = 16000
LAYERS, WIDTH, HEADS, POSITIONS, AUDIO_POSITIONS, TOKENS = 4, 384, 6, 448, 1500, 51865
PROMPT = (50258, 50259, 50359, 50363)  # start, English, transcribe, no timestamps
END = 50257


@dataclass
class Step:
    inputs: dict[str, Array]
    logits: Array


@cache
def whisper() -> WhisperForConditionalGeneration:
    return WhisperForConditionalGeneration.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)


@cache
def processor() -> WhisperProcessor:
    return WhisperProcessor.from_pretrained(MODEL)


def open_model(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def encode(audio: Array) -> Array:
    """The encoder's states for the first 30 seconds of mono audio at SAMPLE_RATE."""
    mel = processor().feature_extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    return whisper().model.encoder(mel).last_hidden_state.numpy()


def decode(model: onnxruntime.InferenceSession, states: Array, forced: Sequence[int] | None = None) -> Iterator[Step]:
    """Feeds the prompt from empty caches, then the `forced` tokens or else the model's own greedy ones, up to END."""
    decoder, audio = whisper().model.decoder, torch.from_numpy(states)
    cross_k = np.stack([layer.encoder_attn.k_proj(audio).numpy() for layer in decoder.layers])
    cross_v = np.stack([layer.encoder_attn.v_proj(audio).numpy() for layer in decoder.layers])
    k = v = np.zeros((LAYERS, 1, POSITIONS, WIDTH), np.float32)
    tokens = [*PROMPT, *(forced or ())]
    for position in range(POSITIONS):
        mask = np.zeros(POSITIONS, np.float32)
        mask[: POSITIONS - 1 - position] = -np.inf
        inputs = {
            "tokens": np.array([[tokens[position]]], np.int64),
            "in_n_layer_self_k_cache": k,
            "in_n_layer_self_v_cache": v,
            "n_layer_cross_k": cross_k,
            "n_layer_cross_v": cross_v,
            "positional_embedding": decoder.embed_positions.weight[position : position + 1].numpy(),
            "mask": mask,
        }
        logits, k, v = model.run(["logits", "out_n_layer_self_k_cache", "out_n_layer_self_v_cache"], inputs)
        yield Step(inputs, logits.ravel())
        if position + 1 == len(tokens):
            if forced is not None or logits.argmax() == END:
                return
            tokens.append(int(logits.argmax()))
