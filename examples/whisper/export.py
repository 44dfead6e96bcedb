"""Writes Whisper-tiny's decoder, for one token at a time, as an ONNX graph with the names that Pulsar2 configs use."""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import torch
from decoding import AUDIO_POSITIONS, HEADS, LAYERS, POSITIONS, TOKENS, WIDTH, Array, decode, open_model, whisper
from onnx import TensorProto, helper, numpy_helper

HEAD_WIDTH = WIDTH // HEADS
TOLERANCE = 1e-3


class Graph:
    """Names nodes as PyTorch's tracing exporter does: /scope/Op, then /scope/Op_1, and so on."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.counts: Counter[str] = Counter()

    def node(self, path: str, *inputs: str, output: str = "", **attributes: object) -> str:
        name = f"/{path}_{self.counts[path]}" if self.counts[path] else f"/{path}"
        self.counts[path] += 1
        output = output or f"{name}_output_0"
        self.nodes.append(helper.make_node(path.rpartition("/")[2], inputs, [output], name, **attributes))
        return output

    def constant(self, value: float | list[int], scope: str = "") -> str:
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        return self.node(f"{scope}Constant", value=numpy_helper.from_array(array))

    def weight(self, name: str, transposed: bool = False) -> str:
        if name not in self.initializers:
            array = self.weights[name]
            self.initializers[name] = numpy_helper.from_array(array.T if transposed else array, name)
        return name

    def linear(self, scope: str, module: str, x: str) -> str:
        y = self.node(f"{scope}/MatMul", x, self.weight(f"{module}.weight", transposed=True))
        if f"{module}.bias" not in self.weights:
            return y
        return self.node(f"{scope}/Add", self.weight(f"{module}.bias"), y)

    def norm(self, scope: str, module: str, x: str) -> str:
        scale, bias = self.weight(f"{module}.weight"), self.weight(f"{module}.bias")
        return self.node(f"{scope}/LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)

    def gelu(self, scope: str, x: str) -> str:
        y = self.node(f"{scope}Erf", self.node(f"{scope}Div", x, self.constant(math.sqrt(2), scope)))
        y = self.node(f"{scope}Mul", x, self.node(f"{scope}Add", y, self.constant(1.0, scope)))
        return self.node(f"{scope}Mul", y, self.constant(0.5, scope))

    def append(self, cache: str, row: str) -> str:
        starts, ends, axes, steps = (self.constant([value]) for value in (1, 2**63 - 1, 1, 1))
        return self.node("Concat", self.node("Slice", cache, starts, ends, axes, steps), row, axis=1)

    def heads(self, x: str, length: int, order: list[int]) -> str:
        split = self.node("Reshape", x, self.constant([1, length, HEADS, HEAD_WIDTH]))
        return self.node("Transpose", split, perm=order)

    def attend(self, q: str, k: str, v: str, length: int, mask: str = "") -> str:
        q = self.node("Mul", self.heads(q, 1, [0, 2, 1, 3]), self.constant(HEAD_WIDTH**-0.25))
        k = self.node("Mul", self.heads(k, length, [0, 2, 3, 1]), self.constant(HEAD_WIDTH**-0.25))
        v = self.heads(v, length, [0, 2, 1, 3])
        scores = self.node("MatMul", q, k)
        if mask:
            scores = self.node("Add", scores, mask)
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), v)
        return self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.constant([1, 1, WIDTH]))

    def layer(self, index: int, x: str) -> tuple[str, str, str]:
        """Gives the layer's output and its two new caches."""
        module, suffix = f"layers.{index}", f"_{index}" if index else ""
        k, v, cross_k, cross_v = (
            self.node("Gather", name, self.constant(index), axis=0)
            for name in ("in_n_layer_self_k_cache", "in_n_layer_self_v_cache", "n_layer_cross_k", "n_layer_cross_v")
        )

        y = self.norm(f"attn_ln{suffix}", f"{module}.self_attn_layer_norm", x)
        q = self.linear(f"query_{2 * index}" if index else "query", f"{module}.self_attn.q_proj", y)
        k = self.append(k, self.linear(f"key{suffix}", f"{module}.self_attn.k_proj", y))
        v = self.append(v, self.linear(f"value{suffix}", f"{module}.self_attn.v_proj", y))
        y = self.attend(q, k, v, POSITIONS, "mask")
        x = self.node("Add", x, self.linear(f"out_{2 * index}" if index else "out", f"{module}.self_attn.out_proj", y))

        y = self.norm(f"cross_attn_ln{suffix}", f"{module}.encoder_attn_layer_norm", x)
        q = self.linear(f"query_{2 * index + 1}", f"{module}.encoder_attn.q_proj", y)
        y = self.attend(q, cross_k, cross_v, AUDIO_POSITIONS)
        x = self.node("Add", x, self.linear(f"out_{2 * index + 1}", f"{module}.encoder_attn.out_proj", y))

        y = self.norm(f"mlp_ln{suffix}", f"{module}.final_layer_norm", x)
        y = self.gelu(f"mlp/mlp.1{suffix}/", self.linear(f"mlp/mlp.0{suffix}", f"{module}.fc1", y))
        return self.node("Add", x, self.linear(f"mlp/mlp.2{suffix}", f"{module}.fc2", y)), k, v


def decoder_loop() -> onnx.ModelProto:
    graph = Graph({name: tensor.numpy() for name, tensor in whisper().model.decoder.state_dict().items()})
    embedding = graph.weight("embed_tokens.weight")
    x = graph.node("Add", graph.node("token_embedding/Gather", embedding, "tokens"), "positional_embedding")
    caches: dict[str, list[str]] = {"out_n_layer_self_k_cache": [], "out_n_layer_self_v_cache": []}
    for index in range(LAYERS):
        x, *new = graph.layer(index, x)
        for slabs, slab in zip(caches.values(), new, strict=True):
            slabs.append(graph.node("Unsqueeze", slab, graph.constant([0])))
    for name, slabs in caches.items():
        graph.node("Concat", *slabs, output=name, axis=0)
    x = graph.node("Transpose", graph.norm("ln", "layer_norm", x), perm=[0, 2, 1])
    graph.node("Transpose", graph.node("MatMul", embedding, x), output="logits", perm=[0, 2, 1])

    def floats(name: str, *shape: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [
        helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, 1]),
        *(floats(f"in_n_layer_self_{kind}_cache", LAYERS, 1, POSITIONS, WIDTH) for kind in "kv"),
        *(floats(f"n_layer_cross_{kind}", LAYERS, 1, AUDIO_POSITIONS, WIDTH) for kind in "kv"),
        floats("positional_embedding", 1, WIDTH),
        floats("mask", POSITIONS),
    ]
    outputs = [floats("logits", 1, 1, TOKENS), *(floats(name, LAYERS, 1, POSITIONS, WIDTH) for name in caches)]
    proto = helper.make_graph(graph.nodes, "decoder_loop", inputs, outputs, list(graph.initializers.values()))
    return helper.make_model(proto, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def logits_gap(path: Path) -> float:
    """The largest difference from the logits of transformers' decoder, over a few tokens and random encoder states."""
    states = np.random.default_rng(0).standard_normal((1, AUDIO_POSITIONS, WIDTH), np.float32)
    steps = list(decode(open_model(path), states, forced=[440, 1702, 3699, 13]))
    tokens = torch.tensor([[step.inputs["tokens"].item() for step in steps]])
    expected = whisper()(encoder_outputs=(torch.from_numpy(states),), decoder_input_ids=tokens).logits[0].numpy()
    return float(np.abs(np.stack([step.logits for step in steps]) - expected).max())


def export(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(decoder_loop(), path)
    onnx.checker.check_model(path, full_check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUT.onnx")
    path = parser.parse_args().output
    export(path)
    gap = logits_gap(path)
    print(f"Wrote {path}; its logits are within {gap:.1e} of transformers'.")
    if not gap <= TOLERANCE:
        sys.exit(f"That is more than the {TOLERANCE} allowed.")


if __name__ == "__main__":
    main()
