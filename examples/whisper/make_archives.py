"""Decodes clips with the float graph, and saves each step's inputs in FOLDER/calibrations_tiny/decoder_loop."""

import argparse
import io
import tarfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from decoding import Array, decode, encode, open_model
from speech import CALIBRATION, add_clip_options, chosen_clips

ARCHIVES = Path("calibrations_tiny/decoder_loop")


def make_archives(model: Path, folder: Path, clips: Iterable[Array]) -> int:
    """Writes one archive for each input, and gives the number of samples."""
    decoder, samples = open_model(model), 0
    stems = {tensor.name: ARCHIVES / tensor.name.removeprefix("in_") for tensor in decoder.get_inputs()}
    (folder / ARCHIVES).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        archives = {
            name: stack.enter_context(tarfile.open(folder / f"{stem}.tar.gz", "w:gz", compresslevel=1))
            for name, stem in stems.items()
        }
        for clip, audio in enumerate(clips):
            for position, step in enumerate(decode(decoder, encode(audio))):
                for name, array in step.inputs.items():
                    content = io.BytesIO()
                    np.save(content, array)
                    member = tarfile.TarInfo(f"{stems[name].as_posix()}/clip{clip}_{position}.npy")
                    member.size = content.tell()
                    content.seek(0)
                    archives[name].addfile(member, content)
                samples += 1
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL.onnx", help="the graph that export.py wrote")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    add_clip_options(parser, CALIBRATION)
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"{options.model} is not a file")
    samples = make_archives(options.model, options.folder, chosen_clips(parser, options, CALIBRATION))
    print(f"Wrote {samples} samples to {options.folder / ARCHIVES}.")


if __name__ == "__main__":
    main()
