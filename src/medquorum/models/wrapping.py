"""Someone else's ONNX network, between the preparation that it needs and the outputs that we do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from medquorum.base.errors import MedquorumError, explain
from medquorum.models.archive import MAX_BYTES

SCALINGS = ("0-1", "0-255", "min-max", "z-score", "z-score-each")
ACTIVATIONS = ("sigmoid", "softmax", "none")

# Before it, Softmax flattens its input.
_OPSET = 13
_OURS = "medquorum."


@dataclass(frozen=True)
class Preparation:
    """Pixels are scaled, and then each channel has its `mean` taken off and is divided by `std`."""

    scaling: str
    mean: Sequence[float]
    std: Sequence[float]


class Foreign:
    """A network from batch × channels × rows × columns. It is only read here, and never run."""

    def __init__(self, path: Path) -> None:
        self._path, self._model = path, _read(path)
        graph = self._model.graph
        weights = {each.name for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in weights]
        kind = inputs[0].type.tensor_type if len(inputs) == 1 and graph.output else None
        if not kind or kind.elem_type != onnx.TensorProto.FLOAT or len(kind.shape.dim) != 4:
            raise self.unfit("one float32 input of batch × channels × rows × columns")
        self._input = inputs[0].name
        self._batch, self.channels, *self.shape = (each.dim_value for each in kind.shape.dim)
        if self.channels not in (1, 3) or self._batch > 1:
            raise self.unfit("1 or 3 channels after the batch, and a batch that is free or 1")
        inferred = onnx.shape_inference.infer_shapes(self._model).graph.output[0]
        sizes = [each.dim_value for each in inferred.type.tensor_type.shape.dim]
        if len(sizes) not in (2, 4):
            raise self.unfit("an output of batch × classes, or of maps")
        self.task = "segment" if len(sizes) == 4 else "classify"
        self.outputs = sizes[1] or None

    def unfit(self, expected: str) -> MedquorumError:
        return MedquorumError(f"{self._path} must have {expected}. Export it again.")

    def activation(self, labels: int) -> str | None:
        """What its outputs still need to become probabilities, if the graph shows that."""
        makers = {name: node for node in self._model.graph.node for name in node.output}
        last = makers.get(self._model.graph.output[0].name)
        while last and last.op_type in ("Identity", "Resize", "Reshape", "Transpose", "Cast"):
            last = makers.pop(last.input[0], None)
        if last and last.op_type in ("Sigmoid", "Softmax"):
            return "none"
        if self.task == "classify":
            return "sigmoid" if self.outputs == 1 else "softmax"
        return {labels: "sigmoid", labels + 1: "softmax"}.get(self.outputs or 0)

    def wrapped(
        self, shape: Sequence[int], preparation: Preparation, activation: str, labels: int
    ) -> bytes:
        """From a square of 0 to 1 to what the step `network` or `classify` expects."""
        graph, before, after = self._model.graph, _Nodes("before"), _Nodes("after")
        prepared = _prepared(before, shape, preparation)
        found = graph.output[0].name
        if activation == "sigmoid":
            found = after.add("Sigmoid", found)
        elif activation == "softmax":
            found = after.add("Softmax", found, axis=1)
        if self.task == "segment":
            # A channel before the labels' is the background's.
            outputs = {"outline": after.add("Slice", found, [-labels], [2**30], [1])}
        else:
            if self.outputs == 1:
                found = after.add("Concat", after.add("Sub", 1.0, found), found, axis=1)
            scores = after.add("Log", after.add("Add", found, 1e-9))
            outputs = {"scores": scores, "evidence": after.add("Unsqueeze", scores, [2, 3])}

        def own(name: str) -> str:
            """Theirs get a prefix, so that none is taken for one of our outputs."""
            if name == self._input:
                return prepared
            return name if not name or name.startswith(_OURS) else f"imported.{name}"

        # Built anew, which leaves out the exporter's notes and the paths in them.
        nodes = [
            onnx.NodeProto(
                op_type=n.op_type,
                domain=n.domain,
                input=map(own, n.input),
                output=map(own, n.output),
                attribute=n.attribute,
            )
            for n in (*before.nodes, *graph.node, *after.nodes)
        ]
        nodes += [helper.make_node("Identity", [source], [n]) for n, source in outputs.items()]
        weights = [
            numpy_helper.from_array(numpy_helper.to_array(t), own(t.name))
            for t in graph.initializer
        ]
        sizes = [self._batch or "batch", self.channels, max(shape), max(shape)]
        whole = helper.make_graph(
            nodes,
            "network",
            [helper.make_tensor_value_info(_OURS, onnx.TensorProto.FLOAT, sizes)],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            [*weights, *before.constants, *after.constants],
        )
        opsets = [each for each in self._model.opset_import if each.domain in ("", "ai.onnx")]
        version = helper.find_min_ir_version_for(opsets)
        return bytes(
            helper.make_model(whole, opset_imports=opsets, ir_version=version).SerializeToString()
        )


class _Nodes:
    def __init__(self, name: str) -> None:
        self._name = _OURS + name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """Inputs that are not names become constants. It gives the name of the result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"{self._name}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, given: object) -> str:
        values, name = np.array(given), f"{self._name}.constant{len(self.constants)}"
        kind = np.float32 if values.dtype.kind == "f" else np.int64
        self.constants.append(numpy_helper.from_array(values.astype(kind), name))
        return name


def _prepared(nodes: _Nodes, shape: Sequence[int], preparation: Preparation) -> str:
    pixels, add = _OURS, nodes.add

    def pooled(operator: str, values: str) -> str:
        apart = preparation.scaling.endswith("each")
        return add(operator, values if apart else add("Reshape", values, [0, 1, -1, 1]))

    if shape[0] != shape[1]:
        # A little more, because the new size is rounded down.
        scales = [1.0, 1.0, *(min(1, (side + 0.01) / max(shape)) for side in shape)]
        pixels = add("Resize", pixels, "", scales, mode="linear")
    if preparation.scaling == "0-255":
        pixels = add("Mul", pixels, 255.0)
    elif preparation.scaling.startswith("z-score"):
        centred = add("Sub", pixels, pooled("GlobalAveragePool", pixels))
        spread = add("Sqrt", pooled("GlobalAveragePool", add("Mul", centred, centred)))
        pixels = add("Div", centred, add("Add", spread, 1e-8))
    elif preparation.scaling == "min-max":
        raised = add("Add", pixels, pooled("GlobalMaxPool", add("Neg", pixels)))
        pixels = add("Div", raised, add("Add", pooled("GlobalMaxPool", raised), 1e-8))
    mean, std = (np.array(own, float)[:, None, None] for own in (preparation.mean, preparation.std))
    return add("Div", add("Sub", pixels, mean), std)


def _read(path: Path) -> onnx.ModelProto:
    # Where torch's exporter puts the weights. Any other file beside it could be a patient's.
    beside = path.with_name(f"{path.name}.data")
    if not path.is_file():
        raise MedquorumError(f"There is no ONNX file at {path}. Check the name.")
    if sum(file.stat().st_size for file in (path, beside) if file.exists()) > MAX_BYTES:
        raise MedquorumError(f"{path} is over {MAX_BYTES // 10**6} MB. Use a smaller network.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        outside = [each for each in model.graph.initializer if uses_external_data(each)]
        if any(ExternalDataInfo(each).location != beside.name for each in outside):
            raise MedquorumError(
                f"{path} keeps its weights in a file other than {beside.name}. Give both files "
                "their first names, or export it as one file."
            )
        if sum(ExternalDataInfo(each).length or MAX_BYTES for each in outside) > MAX_BYTES:
            raise MedquorumError(f"{path} is over {MAX_BYTES // 10**6} MB. Use a smaller network.")
        for each in outside:
            onnx.external_data_helper.load_external_data_for_tensor(each, str(path.parent))
            each.data_location = onnx.TensorProto.DEFAULT
            del each.external_data[:]
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if next(each.version for each in model.opset_import if not each.domain) < _OPSET:
            model = onnx.version_converter.convert_version(model, _OPSET)
    except (
        DecodeError,
        onnx.checker.ValidationError,
        RuntimeError,
        ValueError,
        StopIteration,
    ) as error:
        raise MedquorumError(
            f"{path} cannot be read as ONNX ({explain(error)[:200]}). Export the network with "
            "torch.onnx.export; a checkpoint will not do."
        ) from error
    return model
