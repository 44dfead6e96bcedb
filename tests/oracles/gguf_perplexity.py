"""TARE TOKENIZER TEXT WINDOWS FILE...: prints llama.cpp's and tare's perplexity of each file, on the same tokens."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from llama_cpp import LlamaCpp
from tokenizers import Tokenizer

LENGTH = 256


def perplexities(tare, tokenizer, text, count, files):
    ids = Tokenizer.from_file(str(tokenizer)).encode(Path(text).read_text()[: 20 * count * LENGTH]).ids
    windows = numpy.reshape(ids[: count * LENGTH], (count, LENGTH)).tolist()
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data, LlamaCpp() as engine:
        print(*(json.dumps({"input_ids": window}) for window in windows), sep="\n", file=data, flush=True)
        for file in files:
            losses = []
            for window in windows:
                logits = engine.logits(file, window)[:-1]
                logits = logits - logits.max(1, keepdims=True)
                losses.append(numpy.log(numpy.exp(logits).sum(1)) - logits[range(LENGTH - 1), window[1:]])
            command = [
                tare,
                "eval",
                file,
                "--task",
                "perplexity",
                "--data",
                data.name,
                "--length",
                str(LENGTH),
                "--json",
            ]
            own = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["score"]
            yield float(numpy.exp(numpy.mean(losses))), own


if __name__ == "__main__":
    for pair in perplexities(*sys.argv[1:4], int(sys.argv[4]), sys.argv[5:]):
        print(*pair)
