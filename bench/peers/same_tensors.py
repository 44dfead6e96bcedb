"""Finds the tensors that tare's QDQ model rounds, and puts all others of ONNX Runtime's back to float."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx


@dataclass
class Rounded:
    """Names in the float graph. A constant counts in `tables` where a Gather reads it, and elsewhere in `weights`."""

    activations: set[str] = field(default_factory=set)
    weights: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)

    def constants(self, reader: onnx.NodeProto) -> set[str]:
        return self.tables if reader.op_type == "Gather" else self.weights

    def names(self) -> set[str]:
        return self.activations | self.weights | self.tables

    def counts(self) -> dict[str, int]:
        return {"activations": len(self.activations), "constants": len(self.weights | self.tables)}


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def rounded_by_tare(source: onnx.GraphProto, quantized: onnx.GraphProto) -> Rounded:
    outputs = {f"{output.name}_float": output.name for output in source.output}
    inputs = {node.input[0] for node in quantized.node if node.op_type == "QuantizeLinear"}
    rounded = Rounded({outputs.get(name, name) for name in inputs})
    constants = {tensor.name for tensor in source.initializer}
    constants |= {node.output[0] for node in source.node if node.op_type == "Constant"}
    dequantized = {node.output[0] for node in quantized.node if node.op_type == "DequantizeLinear"}
    dequantized |= {f"{name}_apart" for name in dequantized}  # A left-hand weight passes a Reshape.
    by_name = {node.name: node for node in quantized.node if node.name}
    by_output = {outputs.get(name, name): node for name, node in producers(quantized).items()}
    for node in source.node:
        if twin := by_name.get(node.name) or by_output.get(node.output[0]):
            for name, read in zip(node.input, twin.input, strict=False):
                if name in constants and read in dequantized:
                    rounded.constants(node).add(name)
    return rounded


def prune(entries: Any, wanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]


def keep_only(rounded: Rounded, graph: onnx.GraphProto, source: onnx.GraphProto) -> Rounded:
    """Edits the graph that quantize_static made from `source`, and gives what it still rounds."""
    made_by, kept = producers(graph), Rounded()
    floats = {tensor.name: tensor for tensor in source.initializer}
    stored = {}
    for node in graph.node:
        if node.op_type != "DequantizeLinear":
            continue
        if node.input[0] not in made_by:
            stored[node.output[0]] = node.input[0].removesuffix("_quantized")
            continue
        unrounded = made_by[node.input[0]].input[0]
        if (name := unrounded.removesuffix("_QuantizeLinear_Input")) in rounded.activations:
            kept.activations.add(name)
        else:
            node.CopyFrom(onnx.helper.make_node("Identity", [unrounded], list(node.output), node.name))

    restored = set()
    for node in graph.node:
        for index, name in enumerate(map(stored.get, node.input)):
            if name in rounded.constants(node):
                kept.constants(node).add(name)
            elif name:
                node.input[index] = f"{name}_restored"
                restored.add(name)
    for name in sorted(restored):
        graph.initializer.append(floats[name])
        graph.initializer[-1].name = f"{name}_restored"

    def read() -> set[str]:
        return {name for node in graph.node for name in node.input} | {output.name for output in graph.output}

    used = read()
    prune(graph.node, lambda node: not used.isdisjoint(node.output))
    used = read()
    prune(graph.initializer, lambda tensor: tensor.name in used)
    return kept
