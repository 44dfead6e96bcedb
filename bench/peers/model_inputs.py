"""Pictures and passages to calibrate ONNX models on, and others to measure them on."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import cycle
from pathlib import Path

import numpy as np
import numpy.typing as npt

WIKITEXT = Path(__file__).resolve().parents[3] / "shared" / "data" / "wikitext-2"
# These are ImageNet's, which all of the models take.
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
# scikit-image has the first of each pair, and scikit-learn the second.
PHOTOGRAPHS = (
    ("astronaut.png coffee.png motorcycle_left.png ihc.png coins.png grass.png retina.jpg", "china.jpg"),
    ("chelsea.png rocket.jpg camera.png", "flower.jpg"),
)


def crops(held_out: bool, side: int = 224) -> Iterator[npt.NDArray[np.float32]]:
    from PIL import Image

    of_skimage, of_sklearn = PHOTOGRAPHS[held_out]
    paths = [files("skimage") / "data" / name for name in of_skimage.split()]
    paths.append(files("sklearn") / "datasets" / "images" / of_sklearn)
    random = np.random.default_rng(int(held_out))
    for photograph in cycle([Image.open(str(path)).convert("RGB") for path in paths]):
        size = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(length - size + 1)) for length in photograph.size)
        crop = photograph.resize((side, side), Image.Resampling.BICUBIC, (left, top, left + size, top + size))
        yield ((np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].copy()


def passages(held_out: bool) -> Iterator[str]:
    lines = (WIKITEXT / f"wiki.{'test' if held_out else 'valid'}.raw").read_text(encoding="utf-8").splitlines()
    paragraphs = [line for line in lines if len(line.split()) >= 8 and not line.startswith(" =")]
    return (paragraphs[index] for index in np.random.default_rng(0).permutation(len(paragraphs)))
