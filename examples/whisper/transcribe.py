"""Transcribes clips greedily with each decoder-loop model, and compares its logits with the first model's."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from decoding import END, PROMPT, Array, decode, encode, open_model, processor
from speech import HELD_OUT, add_clip_options, chosen_clips


@dataclass
class Transcript:
    """`cosines` has one entry for each step, with both models fed the first one's tokens and their own caches."""

    text: str
    tokens: list[int]
    cosines: list[float]


def cosine(first: Array, second: Array) -> float:
    a, b = first.astype(np.float64), second.astype(np.float64)
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))


def transcribe(models: Sequence[Path], clips: Iterable[Array]) -> Iterator[list[Transcript]]:
    """Gives, for each clip, each model's transcript."""
    decoders = [open_model(model) for model in models]
    for audio in clips:
        states = encode(audio)
        transcripts: list[Transcript] = []
        for decoder in decoders:
            logits = [step.logits for step in decode(decoder, states)]
            tokens = [int(row.argmax()) for row in logits[len(PROMPT) - 1 :] if row.argmax() != END]
            if not transcripts:
                reference = logits
            elif tokens != transcripts[0].tokens:
                logits = [step.logits for step in decode(decoder, states, forced=transcripts[0].tokens)]
            text = processor().tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            transcripts.append(
                Transcript(text.strip(), tokens, [cosine(*rows) for rows in zip(reference, logits, strict=True)])
            )
        yield transcripts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL.onnx")
    add_clip_options(parser, HELD_OUT)
    options = parser.parse_args()
    for model in options.models:
        if not model.is_file():
            parser.error(f"{model} is not a file")
    for clip, transcripts in enumerate(transcribe(options.models, chosen_clips(parser, options, HELD_OUT))):
        print(options.wav[clip] if options.wav else f'"{HELD_OUT[clip]}"')
        for model, transcript in zip(options.models, transcripts, strict=True):
            print(f"  {model}: {transcript.text}")
            if transcript is not transcripts[0]:
                print(f"    logits cosine: mean {np.mean(transcript.cosines):.6f}, least {min(transcript.cosines):.6f}")


if __name__ == "__main__":
    main()
