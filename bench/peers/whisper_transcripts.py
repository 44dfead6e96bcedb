"""FOLDER NAME...: prints how many held-out clips each NAME.onnx of the encoder and the merged decoder transcribes
otherwise than the float models do."""

import sys
from pathlib import Path

import numpy as np
from graph_scores import open_model

PROMPT_TOKENS, MOST_TOKENS, END = 4, 64, 50257

encoding, decoding = (Path(sys.argv[1], f"whisper_{part}") for part in ("encoder", "decoder"))


def transcripts(name: str) -> list[list[int]]:
    encoder, decoder = (open_model(folder / f"{name}.onnx") for folder in (encoding, decoding))
    caches = [port.name.replace("present", "past_key_values") for port in decoder.get_outputs()]
    results = []
    for clip in sorted((encoding / "held_out").iterdir()):
        inputs = dict(np.load(decoding / "held_out" / clip.name))
        inputs["input_ids"] = inputs["input_ids"][:, :PROMPT_TOKENS]
        inputs["encoder_hidden_states"] = encoder.run(None, dict(np.load(clip)))[0]
        tokens: list[int] = []
        while END not in tokens and len(tokens) < MOST_TOKENS:
            outputs = decoder.run(None, inputs)
            # The branch with a cache does not give the encoder's keys and values again.
            renewed = ".decoder." if tokens else "past_key_values"
            inputs |= {cache: value for cache, value in zip(caches, outputs, strict=True) if renewed in cache}
            tokens.append(int(outputs[0][0, -1].argmax()))
            inputs |= {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([True])}
        results.append(tokens)
    return results


expected = transcripts("model")
for name in sys.argv[2:]:
    print(sum(own != wanted for own, wanted in zip(transcripts(name), expected, strict=True)))
