"""The number grids against ml_dtypes, on each SIMD target, and shards against safetensors."""

import json

import ml_dtypes
import numpy as np
import pytest

GRIDS = {"e4m3": ml_dtypes.float8_e4m3fn, "e2m1": ml_dtypes.float4_e2m1fn}
HALVES = {"BF16": ml_dtypes.bfloat16, "F16": np.float16}
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in cast")


def every_value(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")
    return codes.view(dtype).astype(np.float32)


def hard_cases(dtype):
    """Each point and tie of the grid with its two neighbours, each finite BF16 value, and the extremes."""
    points = every_value(dtype)
    points = np.unique(np.abs(points[np.isfinite(points)])).astype(np.float64)
    points = np.append(points, 2 * points[-1] - points[-2])
    marks = np.concatenate([points[:-1], (points[:-1] + points[1:]) / 2]).astype(np.float32)
    bf16 = every_value(ml_dtypes.bfloat16)
    near = [marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf), bf16[np.isfinite(bf16)]]
    values = np.concatenate([*near, [np.finfo(np.float32).max]])
    return np.concatenate([values, -values])


def assert_same(found, wanted, inputs, what):
    """Bit for bit, except that any NaN stands for any other."""
    assert found.shape == wanted.shape
    bits = f"u{found.itemsize}"
    wrong = (found.view(bits) != wanted.view(bits)) & ~(np.isnan(found) & np.isnan(wanted))
    assert not wrong.any(), f"{what}: {wrong.sum()} of {inputs[wrong]} gave {found[wrong]}, not {wanted[wrong]}"


@pytest.fixture
def results(run, build, tmp_path):
    """results(command, values) is each target's files, as a path without its extension."""

    def stems(command, values):
        values.tofile(tmp_path / "in")
        (tmp_path / "out").mkdir()
        run(build / "tare_grids", command, tmp_path / "out", tmp_path / "in")
        found = sorted({path.with_suffix("") for path in (tmp_path / "out").iterdir()})
        assert found
        return found

    return stems


@pytest.mark.parametrize("name", GRIDS)
def test_rounding_to_a_grid(results, name):
    values = hard_cases(GRIDS[name])
    top = np.float32(ml_dtypes.finfo(GRIDS[name]).max)
    rounded = np.clip(values, -top, top).astype(GRIDS[name])
    codes = rounded.view(np.uint8).copy()
    if name == "e2m1":
        codes[values == 0] = 0  # As ModelOpt stores -0.
    for stem in results(name, values):
        found = np.fromfile(f"{stem}.codes", np.uint8)
        if name == "e2m1":
            found = np.stack([found & 15, found >> 4], axis=1).ravel()
        assert_same(found, codes, values, f"{stem.name} encode")
        decoded = codes.view(GRIDS[name]).astype(np.float32)
        assert_same(np.fromfile(f"{stem}.decoded", np.float32), decoded, values, f"{stem.name} decode")
        assert_same(np.fromfile(f"{stem}.rounded", np.float32), rounded.astype(np.float32), values, stem.name)


def test_every_e4m3_code_decodes(results):
    codes = np.arange(256, dtype=np.uint8)
    for stem in results("decode", codes):
        assert_same(np.fromfile(f"{stem}.decoded", np.float32), every_value(GRIDS["e4m3"]), codes, stem.name)


@pytest.mark.parametrize("name", HALVES)
def test_narrowing_and_widening(results, name):
    nans = np.array([0x7FC00000, 0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    values = np.concatenate([hard_cases(HALVES[name]), np.float32([np.inf, -np.inf]), nans])
    narrow = values.astype(HALVES[name])
    for stem in results(name, values):
        found = np.fromfile(f"{stem}.narrow", np.uint16).view(HALVES[name])
        assert_same(found.astype(np.float32), narrow.astype(np.float32), values, f"{stem.name} narrowing")
        assert_same(np.fromfile(f"{stem}.wide", np.float32), narrow.astype(np.float32), values, f"{stem.name} widening")


@pytest.mark.parametrize("shard_bytes", [1, 100, 10**9])
def test_safetensors_reads_the_shards(run, build, tmp_path, shard_bytes):
    import safetensors
    from safetensors.numpy import save_file

    random = np.random.default_rng(0)
    shapes = {"u1": (3, 5), "f2": (7,), "f4": (), "i8": (2, 3), "i4": (0, 4), "f8": (30,), "?": (3,)}
    tensors = {f'é "{kind}"\\': np.array(random.uniform(0, 99, shape), kind) for kind, shape in shapes.items()}
    tensors["bf16"] = random.normal(size=(3, 3)).astype(ml_dtypes.bfloat16)
    source, out = tmp_path / "model.safetensors", tmp_path / "out"
    save_file(tensors, source)
    out.mkdir()
    run(build / "tare_grids", "shards", out, tmp_path, shard_bytes)

    shards = {path.name: dict(safetensors.deserialize(path.read_bytes())) for path in out.glob("*.safetensors")}
    found = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    assert found == dict(safetensors.deserialize(source.read_bytes()))
    assert (len(shards) == 1) == (shard_bytes == 10**9)
    if len(shards) > 1:
        assert json.loads((out / "model.safetensors.index.json").read_text()) == {
            "metadata": {"total_size": sum(tensor.nbytes for tensor in tensors.values())},
            "weight_map": {name: file for file, shard in shards.items() for name in shard},
        }
