"""From a torch network to a small ONNX graph, and back to weights for further training."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import cores
from medquorum.models.runtime import Graph
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array

_OPSET = 18
_PREFIX = "network."
_HALF = ":half"
_TOLERANCE = 2e-3
_CLASSIFIED = ("scores", "evidence", "features")


class _Published(nn.Module):
    """The network with the outputs that the steps expect."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.network(pictures)
        if "scores" in outputs:
            return tuple(outputs[name] for name in _CLASSIFIED)
        if "probabilities" in outputs:
            return (outputs["probabilities"],)
        return (
            outputs["outline"].sigmoid(),
            *([outputs["presence"]] if "presence" in outputs else []),
        )


def as_input(pictures: Sequence[Array], prepare: Prepare) -> Array:
    """8-bit pictures as the batch that a graph takes."""
    return prepare.normalised(np.array(pictures)).transpose(0, 3, 1, 2).copy()


def presence_of(graph: Graph, prepare: Prepare, pictures: Sequence[Array]) -> Array:
    return np.concatenate([graph(as_input([each], prepare))["presence"] for each in pictures])


def export(network: nn.Module, pictures: Array, *, any_size: bool = False) -> bytes:
    """The graph, once it has given torch's answers on these prepared pictures."""
    published = _Published(network).to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    batch = torch.from_numpy(pictures)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim > 1:
                weight.copy_(weight.half())
        results = published(batch)
        names = _CLASSIFIED if len(results) == len(_CLASSIFIED) else ("outline", "presence")
        expected = dict(zip(names, results, strict=False))
        axes = {0: "batch"} | ({2: "rows", 3: "columns"} if any_size else {})
        traced = _traced(published, batch[:1], list(expected), axes)
        graph = _compact(traced, published.state_dict())
    actual = Graph(graph, cores())(pictures)
    for name, values in expected.items():
        margin = _TOLERANCE * max(1.0, float(values.abs().mean()))
        if not np.allclose(actual[name], values.numpy(), rtol=_TOLERANCE, atol=margin):
            raise MedquorumError(
                "The exported model does not give torch's answers, so it was not written. "
                "Install the versions in constraints.txt and run this again."
            )
    return graph


def weights_in(graph: bytes) -> dict[str, torch.Tensor]:
    """The state of the network that a graph was exported from."""
    return {
        tensor.name.removeprefix(_PREFIX).removesuffix(_HALF): torch.tensor(
            numpy_helper.to_array(tensor)
        )
        for tensor in onnx.load_model_from_string(graph).graph.initializer
    }


def _traced(
    published: nn.Module, example: torch.Tensor, outputs: list[str], axes: dict[int, str]
) -> onnx.ModelProto:
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # Tracing takes a fifth of the time of the default exporter. With nothing folded or
        # merged, each weight keeps its name, which is how training can start from the file.
        torch.onnx.export(
            published,
            (example,),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            input_names=["pictures"],
            output_names=outputs,
            dynamic_axes=dict.fromkeys(["pictures", *outputs], axes),
        )
    return onnx.load_model_from_string(stream.getvalue())


def _compact(traced: onnx.ModelProto, state: dict[str, torch.Tensor]) -> bytes:
    """Rebuild the graph with half-size weights, and without the exporter's notes and paths."""
    weights, nodes = [], []
    # The trace drops weights that only training uses, which `--from` wants back.
    tensors = {name: each.numpy() for name, each in state.items() if each.is_floating_point()}
    tensors |= {each.name: numpy_helper.to_array(each) for each in traced.graph.initializer}
    for name, values in tensors.items():
        if (
            values.ndim > 1
            and values.dtype == np.float32
            and np.array_equal(values, values.astype(np.float16))
        ):
            half = name + _HALF
            weights.append(numpy_helper.from_array(values.astype(np.float16), half))
            nodes.append(onnx.helper.make_node("Cast", [half], [name], to=onnx.TensorProto.FLOAT))
        else:
            weights.append(numpy_helper.from_array(values, name))
    nodes += [
        onnx.NodeProto(op_type=n.op_type, input=n.input, output=n.output, attribute=n.attribute)
        for n in traced.graph.node
    ]
    graph = onnx.helper.make_graph(
        nodes, "network", traced.graph.input[:1], traced.graph.output, weights
    )
    model = onnx.ModelProto(
        ir_version=traced.ir_version, opset_import=traced.opset_import, graph=graph
    )
    return bytes(model.SerializeToString())
