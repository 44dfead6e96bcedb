"""Graphs that a quantizer can get silently wrong. The reference is the source file in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnx_graphs as graphs
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper
from onnx_graphs import Quantized, everything, model_of, node, normal, port

FINE = [everything("U16", weight_data_type="S16")]
INT64 = {"to": TensorProto.INT64}


def floats(*values):
    return np.array(values, np.float32)


class Job:
    """Builds a graph from x to y, on four samples of noise unless others are given."""

    def __init__(self, run, program, folder):
        self.run, self.program, self.folder = run, program, folder

    def __call__(self, nodes, constants, shape, *options, opset=17, status=0, samples=None, ports=None, **quant):
        inputs, outputs = ports or ([port("x", [None] * len(shape))], [port("y", None)])
        samples = samples or [{"x": normal(*shape, seed=seed)} for seed in range(4)]
        model = model_of(nodes, inputs, outputs, constants, opset)
        arguments = graphs.write_job(self.folder, model, samples, quant)
        self.done = self.run(self.program, *arguments, *options, "--json", status=status)
        self.report = json.loads(self.done.stdout or "{}")
        return self.report

    def results(self, x):
        """Of the source, and of what was built."""
        files = self.folder / "model.onnx", self.report["output"]
        return [graphs.session_of(file).run(None, {"x": x})[0] for file in files]

    def distance(self, x, part=...):
        wanted, got = (own[part].astype(np.float64) for own in self.results(x))
        assert wanted.shape == got.shape
        return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)

    def ops(self):
        return [(own.domain, own.op_type) for own in graphs.all_nodes(onnx.load(self.report["output"]).graph)]


@pytest.fixture
def job(run, build, tmp_path):
    return Job(run, build / "tare", tmp_path)


def branch(name, nodes):
    return graphs.graph_of(nodes, [], [port(name, None)], {})


OLD_FORMS = {
    "linear Resize": (10, [node("Resize", "a up", "y", mode="linear")]),
    "shrinking Resize": (10, [node("Resize", "a down", "y")]),
    "Resize both ways": (10, [node("Resize", "a both", "y")]),
    "Upsample": (9, [node("Upsample", "a up", "y")]),
    "older Upsample": (7, [node("Upsample", "a", "y", mode="linear", scales=[1.0, 1.0, 2.0, 3.0])]),
    "Hardmax": (12, [node("Hardmax", "a", "y", axis=1)]),
    "Softmax": (11, [node("Softmax", "a", "s", axis=2), node("LogSoftmax", "s", "y")]),
    "attributes": (
        9,
        [
            node("Slice", "a", "s", starts=[1], ends=[5], axes=[3]),
            node("Pad", "s", "p", pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5),
            node("Clip", "p", "c", max=0.7),
            node("Dropout", "c", "d", ratio=0.3),
            node("Split", "d", "l r", axis=1, split=[1, 3]),
            node("Split", "r", "r0 r1 r2", axis=1),
            node("ReduceSum", "r1", "t", axes=[2]),
            node("ReduceMean", "l", "m", axes=[2]),
            node("Squeeze", "t", "q", axes=[0]),
            node("Unsqueeze", "q", "u", axes=[1]),
            node("Add", "u m", "e"),
            node("TopK", "e", "y places", k=3),
        ],
    ),
    "Scatter": (9, [node("Scatter", "a place fill", "y", axis=2)]),
    "RoiAlign": (10, [node("RoiAlign", "a box first", "y", output_height=2, output_width=2)]),
    "GridSample": (16, [node("GridSample", "a grid", "y", mode="bicubic")]),
    "DFT": (17, [node("Unsqueeze", "a last", "u"), node("DFT", "u", "y")]),
    "GroupNormalization": (18, [node("GroupNormalization", "a two two", "y", num_groups=2)]),
    "LayerNormalization": (14, [node("LayerNormalization", "a six", "y")]),
    "SimplifiedLayerNormalization": (14, [node("SimplifiedLayerNormalization", "a six", "y")]),
    "in a branch": (
        10,
        [
            node(
                "If",
                "yes",
                "y",
                then_branch=branch("t", [node("Resize", "a up", "t", mode="linear")]),
                else_branch=branch("e", [node("Relu", "a", "e")]),
            )
        ],
    ),
}
OLD_CONSTANTS = {
    "w": normal(4, 4, 1, 1),
    "up": floats(1, 1, 2.5, 1.5),
    "down": floats(1, 1, 0.6, 0.7),
    "both": floats(1, 1, 0.6, 1.7),
    "place": np.full((1, 1, 1, 1), 2),
    "fill": normal(1, 1, 1, 1),
    "box": floats(1, 0.5, 4, 5)[None],
    "first": np.array([0]),
    "grid": normal(1, 3, 3, 2, scale=0.5),
    "last": np.array([4]),
    "two": floats(0.5, 2),
    "six": normal(6),
    "yes": np.True_,
}


@pytest.mark.parametrize("name", OLD_FORMS)
def test_an_operator_keeps_its_meaning_in_a_later_opset(name, job):
    opset, nodes = OLD_FORMS[name]
    report = job([node("Conv", "x w", "a"), *nodes], OLD_CONSTANTS, (1, 4, 6, 6), opset=opset, layer_configs=FINE)
    assert report["opset"] == 21
    assert job.distance(normal(1, 4, 6, 6, seed=1)) < 1e-3


def test_an_operator_with_no_later_form_keeps_its_opset(job):
    nodes = [node("ImageScaler", "x", "s", scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]), node("Conv", "s w", "y")]
    report = job(nodes, OLD_CONSTANTS, (1, 4, 6, 6), "--compiler.check", 2, opset=8, layer_configs=FINE)
    assert report["opset"] == 8
    assert report["warnings"][0].startswith("in opset 21, node /s would not run;")
    assert ("com.microsoft", "QuantizeLinear") in job.ops()
    assert job.distance(normal(1, 4, 6, 6, seed=1)) < 1e-3


@pytest.mark.parametrize("kind", [np.float16, np.float64])
def test_weights_of_other_float_types_are_quantized(kind, job, tmp_path):
    own = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    fill = onnx.numpy_helper.from_array(np.array([2], kind))
    nodes = [node("MatMul", "x w", "h"), node("Shape", "h", "s"), node("ConstantOfShape", "s", "c", value=fill)]
    samples = [{"x": normal(4, 128, seed=seed).astype(kind)} for seed in range(4)]
    ports = [port("x", [4, 128], own)], [port("y", [4, 128], own)]
    weights = {"w": normal(128, 128, scale=0.1).astype(kind)}
    report = job([*nodes, node("Add", "h c", "y")], weights, (), "--compiler.check", 2, samples=samples, ports=ports)
    assert Quantized(report["output"]).stored("/h", 1)[0].dtype == np.int8
    assert report["total_size"] < 0.6 * (tmp_path / "model.onnx").stat().st_size
    assert job.results(samples[0]["x"])[1].dtype == kind
    assert job.distance(samples[0]["x"]) < 0.02


def test_a_model_that_needs_fp64_is_refused(job):
    nodes = [node("Cast", "x", "d", to=TensorProto.DOUBLE), node("MatMul", "d w", "h"), node("Add", "h far", "s")]
    nodes += [node("Sub", "s far", "t"), node("Cast", "t", "y", to=TensorProto.FLOAT)]
    job(nodes, {"w": normal(8, 8).astype(np.float64), "far": np.float64(1e10)}, (4, 8), status=2)
    assert "the output y would change" in job.done.stderr


HEADS = [node("MatMul", "x a", "p"), node("Sigmoid", "p", "u"), node("Mul", "u size", "box")]
HEADS += [node("MatMul", "x b", "q"), node("Sigmoid", "q", "score")]
JOINED = node("Concat", "box score", "both", axis=1)
# In each, the last four columns of y are the scores.
MIXTURES = {
    "Concat": [JOINED, node("Identity", "both", "y")],
    "then scaled": [JOINED, node("Mul", "both half", "y")],
    "then split": [JOINED, node("Split", "both", "l r", axis=1), node("Sqrt", "r", "y")],
    "then a linear": [JOINED, node("MatMul", "both evens", "y")],
    "ScatterElements": [
        node("Concat", "box box", "wide", axis=1),
        node("ScatterElements", "wide at score", "y", axis=1),
    ],
    "Where": [node("Tile", "box twice", "l"), node("Tile", "score twice", "r"), node("Where", "left l r", "y")],
    "Add": [node("Pad", "box after", "l"), node("Pad", "score before", "r"), node("Add", "l r", "y")],
    "Pad": [node("Pad", "score before size", "y")],
    "factors": [node("Concat", "u score", "both", axis=1), node("Mul", "both sizes", "y")],
    "a head's channels": [node("MatMul", "x uneven", "h"), node("Identity", "h", "y")],
    "one head": [node("MatMul", "x uneven", "h"), node("Split", "h", "l r", axis=1), node("Tanh", "r", "y")],
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_shared_scale_wipes_out_no_part(name, job):
    sizes = floats(640, 1).repeat(4)
    constants = {"a": normal(16, 4, scale=0.3), "b": normal(16, 4, seed=1, scale=0.3), "size": np.float32(640)}
    constants |= {"half": np.float32(0.5), "evens": normal(8, 4) / sizes[:, None], "sizes": sizes, "left": sizes > 1}
    constants |= {"at": np.tile(np.arange(4, 8), (32, 1)), "twice": np.array([1, 2])}
    constants |= {"after": np.array([0, 0, 0, 4]), "before": np.array([0, 4, 0, 0])}
    report = job(HEADS + MIXTURES[name], constants | {"uneven": normal(16, 8, scale=0.3) * sizes}, (32, 16))
    assert report["uneven_tensors"]
    assert report["weight_errors"]
    assert job.distance(normal(32, 16, seed=1), np.s_[:, -4:]) < 0.03


def test_inputs_of_like_ranges_still_share_a_scale(job):
    constants = {"a": normal(16, 4), "b": normal(16, 4, seed=1), "size": np.float32(2)}
    ports = [port("x", [32, 16])], [port("both", [32, 8])]
    out = Quantized(job([*HEADS, JOINED], constants, (32, 16), ports=ports)["output"])
    assert out.grid("box") == out.grid("score") == out.grid("both_float")


def test_names_alone_do_not_tie_unlike_ranges(job):
    ports = [port("in_image", [8, 8])], [port("out_image", [8, 8])]
    samples = [{"in_image": normal(8, 8, seed=seed)} for seed in range(4)]
    report = job(
        [node("MatMul", "in_image w", "out_image")], {"w": normal(8, 8) * 99}, (), samples=samples, ports=ports
    )
    assert report["cache_loops"] == []
    assert report["output_cosines"]["out_image"] > 0.999


def counting_loop():
    flags = [port(name, [], TensorProto.BOOL) for name in ("go", "again")]
    inputs = [port("turn", [], TensorProto.INT64), flags[0]]
    nodes = [node("Identity", "go", "again"), node("Identity", "unit", "frame")]
    return node("Loop", "count yes", "y", body=graphs.graph_of(nodes, inputs, [flags[1], port("frame", [])], {}))


SUM = [node("ReduceSum", "e", "s", keepdims=0), node("Cast", "s", "count", **INT64)]
LISTED = node("Reshape", "count one", "size")
# In each, the sum of y is the number of frames.
LENGTHS = {
    "Expand": [*SUM, LISTED, node("Expand", "unit size", "y")],
    "Slice": [*SUM, LISTED, node("Slice", "ones zero size", "y")],
    "Loop": [*SUM, counting_loop()],
    "Range of floats": [SUM[0], node("Range", "nought s unit", "r"), node("Sign", "r", "y")],
    "Gather": [*SUM, node("Gather", "places count", "y")],
    "mask": [SUM[0], node("Less", "places s", "m"), node("Where", "m unit nought", "y")],
    "after a linear": [
        node("ReduceSum", "e", "t"),
        node("MatMul", "t same", "s"),
        SUM[1],
        LISTED,
        node("Tile", "single size", "y"),
    ],
    "out of a branch": [
        node(
            "If",
            "yes",
            "s",
            then_branch=branch("t", [node("ReduceSum", "e", "t", keepdims=0)]),
            else_branch=branch("m", [node("ReduceMax", "e", "m", keepdims=0)]),
        ),
        SUM[1],
        LISTED,
        node("Expand", "unit size", "y"),
    ],
}


@pytest.mark.parametrize("name", LENGTHS)
def test_a_sentence_longer_than_any_sample_is_whole(name, job):
    constants = {"w": normal(16, 1, scale=0.1), "unit": np.float32(1), "nought": np.float32(0), "yes": np.True_}
    constants |= {"one": np.array([1]), "zero": np.array([0]), "ones": np.ones(200, np.float32), "single": floats(1)}
    constants |= {"places": np.arange(200, dtype=np.float32), "same": floats(1)[None]}
    nodes = [node("MatMul", "x w", "a"), node("Exp", "a", "e"), *LENGTHS[name]]
    report = job(nodes, constants, (20, 16))
    assert "/e" in report["steering_nodes"]
    wanted, got = (own.sum() for own in job.results(normal(80, 16)))
    assert wanted > 75
    assert got == pytest.approx(wanted, abs=1)


def test_a_piper_voice_says_more_than_any_sample(tare, tmp_path):
    def feed(length, noise):
        phonemes = np.random.default_rng(length).integers(14, 38, (1, length))
        return {"input": phonemes, "input_lengths": np.array([length]), "scales": floats(noise, 1, noise)}

    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    samples = [feed(length, 0.7) for length in (12, 16)]
    arguments = graphs.write_job(tmp_path, onnx.load(voice), samples, {"layer_configs": [everything("U16")]})
    report = tare(*arguments, "--method", "max")
    assert report["output_cosines"]["output"] > 0.8  # Other draws, or a frame more, give about 0.
    assert report["total_size"] < 0.4 * (tmp_path / "model.onnx").stat().st_size
    wanted, got = (graphs.outputs_of(file, [feed(80, 0)])[0] for file in (voice, report["output"]))
    assert len(got) == len(wanted) > 3 * graphs.outputs_of(voice, [feed(16, 0)]).size
    assert np.linalg.norm(got[len(got) // 2 :]) == pytest.approx(np.linalg.norm(wanted[len(got) // 2 :]), rel=0.2)


def test_a_predicted_index_reaches_past_the_samples(job):
    nodes = [node("MatMul", "x w", "a"), node("Abs", "a", "b"), node("Cast", "b", "at", **INT64)]
    job([*nodes, node("Gather", "table at", "y")], {"w": normal(8, 1) * 5, "table": np.arange(250, dtype="f")}, (8, 8))
    wanted, got = job.results(normal(8, 8) * 4)
    assert wanted.max() > 60
    assert got == pytest.approx(wanted, abs=1)


def test_a_sparse_initializer_is_read(tare, tmp_path):
    model = model_of([node("MatMul", "x w", "y")], [port("x", [4, 3])], [port("y", [4, 2])], {})
    parts = [onnx.numpy_helper.from_array(*own) for own in ((floats(2, -3), "w"), (np.array([[0, 1], [2, 0]]), "at"))]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3, 2]))
    report = tare(*graphs.write_job(tmp_path, model, graphs.samples_for(model, 2)))
    codes, scales, _ = Quantized(report["output"]).stored("/y", 1)
    assert codes * scales == pytest.approx(np.array([[0, 2], [0, 0], [-3, 0]]))


def test_an_argmax_keeps_only_its_own_input_in_floats(job):
    nodes = [node("MatMul", "x a", "h"), node("Tanh", "h", "t"), node("MatMul", "t b", "g"), node("Softmax", "g", "p")]
    ports = [port("x", [64, 16])], [port("y", [64, 1], TensorProto.INT64)]
    weights = {"a": normal(16, 16, scale=0.3), "b": normal(16, 16, scale=0.3, seed=9)}
    report = job([*nodes, node("ArgMax", "p", "y", axis=1)], weights, (64, 16), ports=ports)
    out = Quantized(report["output"])
    assert set(out.rounded) == {"x", "h", "t"}
    assert out.type_into("/g", 1) == "int8"
    same = np.mean([np.equal(*job.results(normal(64, 16, seed=seed))).mean() for seed in range(4)])
    assert report["output_cosines"]["y"] == pytest.approx(same, abs=0.01)


def noisy_loop():
    flags = [port(name, [], TensorProto.BOOL) for name in ("go", "again")]
    inputs = [port("turn", [], TensorProto.INT64), flags[0], port("v", None)]
    nodes = [node("Identity", "go", "again"), node("RandomNormalLike", "v", "n"), node("Add", "v n", "next")]
    return node("Loop", "three yes a", "r", body=graphs.graph_of(nodes, inputs, [flags[1], port("next", None)], {}))


DRAWS = {
    "RandomNormalLike": [node("RandomNormalLike", "a", "r")],
    "RandomUniform": [node("RandomUniform", "", "r", shape=[8, 32], low=-2.0, high=2.0, seed=3.0)],
    "Bernoulli": [node("Bernoulli", "halves", "r")],
    "Multinomial": [node("Multinomial", "halves", "m"), node("Cast", "m", "f", to=1), node("Sin", "f", "r")],
    "Dropout": [node("Dropout", "a half yes", "r")],
    "in a Loop": [noisy_loop()],
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_random_graph_is_compared_on_the_same_draws(name, job):
    constants = {"w": normal(32, 32, scale=0.2), "halves": np.full((8, 32), 0.5, np.float32), "half": np.float32(0.5)}
    nodes = [node("MatMul", "x w", "a"), *DRAWS[name], node("Add", "a r", "y")]
    options = "--target-cosine", 0.999, "--compiler.check", 2, "--steps", "solver", "--quant.precision_analysis"
    report = job(nodes, constants | {"yes": np.True_, "three": np.int64(3)}, (8, 32), *options)
    assert report["search"]["layer_configs"] == []
    assert report["precision_analysis"][-1]["end_to_end"]["cosine"] > 0.999
    assert all(own["distance"] < own["tolerance"] < 0.06 for own in report["check"]["outputs"])
    # The written model draws as freely as the source.
    seeds = [own for node in graphs.all_nodes(onnx.load(report["output"]).graph) for own in node.attribute]
    assert [own.f for own in seeds if own.name == "seed"] == ([3] if name == "RandomUniform" else [])


def test_the_check_and_the_cosines_are_of_the_source(job):
    """The outlier leaves the other inputs few codes, in the simulation as in the file."""
    samples = [{"x": normal(8, 16, seed=seed)} for seed in range(4)]
    samples[0]["x"][0, 0] = 100
    nodes = [node("MatMul", "x w", "y")]
    weights = normal(16, 16) * np.sign(np.arange(16, dtype=np.float32))[:, None]
    report = job(nodes, {"w": weights}, (8, 16), "--compiler.check", 3, "--method", "max", samples=samples, status=1)
    pairs = [[own.ravel() for own in job.results(sample["x"])] for sample in samples]
    cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in [*pairs, np.hstack(pairs)]]
    assert report["output_cosines"]["y"] == pytest.approx(np.mean(cosines[:4]), abs=1e-4)
    assert report["check"]["outputs"][0]["cosine"] == pytest.approx(cosines[4], abs=1e-4)
    assert cosines[4] < 0.999


@pytest.mark.parametrize(
    ("gain", "options"),
    [
        (0, ("--target-cosine", 0.9)),
        (0, ("--compiler.check", 2)),
        (0, ("--compiler.check", 3)),
        (1, ("--compiler.check", 1, "--compiler.check_atol", 100)),
        (1, ("--compiler.check", 1, "--compiler.check_rtol", 1)),
        (1, ("--compiler.check", 2, "--compiler.check_tensor_black_list", "y")),
    ],
)
def test_nothing_passes_that_silence_would(gain, options, job):
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a gain", "y")]
    report = job(nodes, {"w": normal(8, 8), "gain": np.float32(gain)}, (4, 8), *options, status=1)
    assert not report["passed"]
    assert report["silent_outputs"] == ([] if gain else ["y"])
