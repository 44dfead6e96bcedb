"""Small ONNX graphs, their samples, and ways to look into what `tare build` makes of them."""

import io
import json
import tarfile

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def node(op, inputs, output, **attributes):
    """It is named after its output, with a slash."""
    return helper.make_node(op, inputs.split(), output.split(), name="/" + output.split()[0], **attributes)


def port(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def graph_of(nodes, inputs, outputs, constants):
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, initializers)


def model_of(nodes, inputs, outputs, constants, opset=17):
    graph = graph_of(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def mlp(opset=17):
    nodes = [node("MatMul", "x a", "h"), node("Tanh", "h", "t"), node("MatMul", "t b", "g"), node("Sigmoid", "g", "y")]
    weights = {"a": normal(16, 16, scale=0.2), "b": normal(16, 8, scale=0.3)}
    return model_of(nodes, [port("x", [4, 16])], [port("y", [4, 8])], weights, opset)


def convnet(opset=17):
    """A batch norm with uneven channels, then a grouped, dilated convolution and a transposed one."""
    nodes = [
        node("Conv", "x a", "c", pads=[1, 0, 1, 2], strides=[2, 1]),
        node("BatchNormalization", "c gain shift mean variance", "n"),
        node("Relu", "n", "r"),
        node("Conv", "r b bias", "d", group=2, dilations=[1, 2], pads=[1, 2, 1, 2]),
        node("Relu", "d", "e"),
        node("Conv", "e f", "g", auto_pad="SAME_LOWER", strides=[2, 2]),
        node("ConvTranspose", "g up", "y", strides=[2, 2]),
    ]
    gain = np.geomspace(0.05, 5, 8).astype(np.float32)
    constants = {"a": normal(8, 3, 3, 3, scale=0.2), "gain": gain, "shift": gain * 0.3, "mean": normal(8, scale=0.1)}
    constants |= {"variance": np.full(8, 2, np.float32), "bias": normal(6), "f": normal(4, 6, 2, 2)}
    constants |= {"b": normal(6, 4, 3, 3) / gain.reshape(2, 4).repeat(3, 0)[..., None, None], "up": normal(4, 5, 2, 2)}
    return model_of(nodes, [port("x", [1, 3, 16, 12])], [port("y", [1, 5, 8, 12])], constants, opset)


def block():
    """A post-norm MLP whose norm makes one channel large, with a residual Add that reads it too."""
    nodes = [
        node("LayerNormalization", "x gain shift", "n"),
        node("MatMul", "n a", "p"),
        node("Add", "p bias", "h"),
        node("Tanh", "h", "t"),
        node("MatMul", "t b", "q"),
        node("Add", "q n", "s"),
        node("Mul", "s damp", "y"),
    ]
    gain = np.array([40] + [1] * 31, np.float32)
    constants = {"gain": gain, "shift": normal(32), "a": normal(32, 48, scale=0.2) / gain[:, None], "bias": normal(48)}
    constants |= {"b": normal(48, 32, scale=3), "damp": np.float32(0.5)}
    return model_of(nodes, [port("x", [8, 32])], [port("y", [8, 32])], constants)


def residual_stream():
    """Two pre-norm layers that write one large channel, which the norms' gains then take down."""
    nodes, loud = [], np.array([1] * 31 + [60], np.float32)
    constants = {"gain": 1 / np.sqrt(loud)}
    for i, stream in enumerate(["x", "s0"]):
        nodes += [node("LayerNormalization", f"{stream} gain", f"n{i}"), node("MatMul", f"n{i} w{i}", f"p{i}")]
        nodes += [node("Add", f"p{i} b{i}", f"h{i}"), node("Add", f"{stream} h{i}", f"s{i}")]
        constants |= {f"w{i}": normal(32, 32, seed=i, scale=0.2), f"b{i}": loud}
    nodes.append(node("LayerNormalization", "s1 last", "y"))
    constants["last"] = np.array([1] * 31 + [0.001], np.float32)
    return model_of(nodes, [port("x", [8, 32])], [port("y", [8, 32])], constants)


def samples_for(model, count=24, seed=0):
    shapes = {own.name: [dim.dim_value for dim in own.type.tensor_type.shape.dim] for own in model.graph.input}
    return [{name: normal(*shape, seed=seed + i) for name, shape in shapes.items()} for i in range(count)]


def npy(value):
    np.save(data := io.BytesIO(), value)
    return data.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return str(path)


def entry(name, dataset, kind="Numpy", **fields):
    return {"tensor_name": name, "calibration_dataset": str(dataset), "calibration_format": kind} | fields


def write_job(folder, model, samples, quant=None, **config):
    """Gives `tare build`'s arguments. Each input's archive has another order."""
    onnx.save(model, folder / "model.onnx")
    entries = []
    for seed, name in enumerate(samples[0] if samples else ()):
        order = np.random.default_rng(seed).permutation(len(samples))
        members = {f"data/{name}/{i:03}.npy": npy(samples[i][name]) for i in order}
        entries.append(entry(name, write_tar(folder / f"{name}.tar.gz", members), calibration_size=-1))
    (folder / "config.json").write_text(json.dumps({"quant": {"input_configs": entries} | (quant or {})} | config))
    files = ["--config", folder / "config.json", "--input", folder / "model.onnx", "--output_dir", folder / "out"]
    return ["build", *files, "--overwrite"]


def everything(data_type, **fields):
    return {"start_tensor_names": ["DEFAULT"], "end_tensor_names": ["DEFAULT"], "data_type": data_type} | fields


def session_of(path):
    return onnxruntime.InferenceSession(str(path))


def outputs_of(path, feeds):
    session = session_of(path)
    return np.array([np.concatenate([own.ravel() for own in session.run(None, feed)]) for feed in feeds], np.float64)


def error_between(first, second, feeds):
    """1 - cosine."""
    wanted, got = outputs_of(first, feeds).ravel(), outputs_of(second, feeds).ravel()
    return 1 - wanted @ got / np.linalg.norm(wanted) / np.linalg.norm(got)


def all_nodes(graph):
    for own in graph.node:
        yield own
        for attribute in own.attribute:
            yield from all_nodes(attribute.g)


def all_constants(graph):
    bodies = [attribute.g for own in all_nodes(graph) for attribute in own.attribute]
    return [constant for own in (graph, *bodies) for constant in own.initializer]


class Quantized:
    def __init__(self, path):
        onnx.checker.check_model(str(path), full_check=True)
        self.model = onnx.load(path)
        self.constants = {own.name: numpy_helper.to_array(own) for own in all_constants(self.model.graph)}
        self.nodes = {own.name: own for own in all_nodes(self.model.graph)}
        self.makers = {output: own for own in self.nodes.values() for output in own.output}
        self.rounded = {own.input[0]: own for own in self.nodes.values() if own.op_type == "QuantizeLinear"}

    def grid(self, tensor):
        return tuple(self.constants[name] for name in self.rounded[tensor].input[1:])

    def stored(self, name, index):
        """The codes, scales and zero points of a node's input."""
        maker = self.makers[self.nodes[name].input[index]]
        maker = self.makers[maker.input[0]] if maker.op_type == "Reshape" else maker
        return [self.constants[own] for own in maker.input]

    def type_into(self, name, index=0):
        maker = self.makers.get(self.nodes[name].input[index])
        return self.constants[maker.input[2]].dtype.name if maker and maker.op_type == "DequantizeLinear" else "float"
