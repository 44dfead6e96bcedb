"""Clips of speech, from WAV files or from piper's voices: mono floats at Whisper's sample rate."""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from decoding import SAMPLE_RATE, Array
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig
from scipy.io import wavfile
from scipy.signal import resample_poly

VOICES = ("ljspeech", "john")
CALIBRATION = (
    "The ferry leaves the harbor at seven every morning.",
    "Could you bring two cups of coffee upstairs?",
    "Heavy rain closed the mountain road last night.",
    "My sister paints old bridges, and sells the pictures in town.",
    "Nobody knew why the museum clock had stopped.",
    "Turn left after the bakery, then walk toward the river.",
    "We counted forty sheep before the fog came down.",
    "How long does it take to learn a new language?",
)
HELD_OUT = (
    "The children planted apple trees behind the school.",
    "Please close the window before you go to bed.",
    "A small boat drifted slowly across the lake.",
    "Where did you put the keys to the garden gate?",
    "Our train was late, so we had dinner at the station.",
    "She wrote a long letter to her oldest friend.",
)


@cache
def voice(name: str) -> PiperVoice:
    file = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    model, config = (Path(hf_hub_download("rhasspy/piper-voices", file + end)) for end in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return PiperVoice(
        session=onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]),
        config=PiperConfig.from_dict(json.loads(config.read_text(encoding="utf-8"))),
    )


def resampled(audio: Array, rate: int) -> Array:
    return resample_poly(audio, SAMPLE_RATE, rate).astype(np.float32)


def synthesize(sentences: Sequence[str]) -> Iterator[Array]:
    """The voices take turns. They add no noise, so every run gives the same clips."""
    for index, sentence in enumerate(sentences):
        speaker = voice(VOICES[index % len(VOICES)])
        chunks = speaker.synthesize(sentence, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
        yield resampled(np.concatenate([chunk.audio_float_array for chunk in chunks]), speaker.config.sample_rate)


def read_wav(path: Path) -> Array:
    rate, samples = wavfile.read(path)
    if not samples.size:
        raise ValueError("it holds no samples")
    audio = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        audio = audio / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    return resampled(audio.reshape(len(audio), -1).mean(axis=1), rate)


def add_clip_options(parser: argparse.ArgumentParser, sentences: Sequence[str]) -> None:
    parser.add_argument("--wav", type=Path, nargs="+", help=f"English speech (default: {len(sentences)} synthesized)")
    parser.add_argument("--clips", type=int, metavar="N", help="use only the first N clips")


def chosen_clips(parser: argparse.ArgumentParser, options: argparse.Namespace, sentences: Sequence[str]) -> list[Array]:
    available = len(options.wav or sentences)
    if options.clips is not None and not 1 <= options.clips <= available:
        parser.error(f"--clips must be from 1 to {available}")
    if not options.wav:
        return list(synthesize(sentences[: options.clips]))
    clips = []
    for path in options.wav[: options.clips]:
        try:
            clips.append(read_wav(path))
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
    return clips
