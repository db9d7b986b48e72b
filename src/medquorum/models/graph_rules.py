"""What an ONNX graph may hold, checked without running it."""

import onnx
from google.protobuf.message import DecodeError

MAX_NODES = 20_000

_PLAIN = """
Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
Conv ConvTranspose Cos DepthToSpace DequantizeLinear Div Dropout Elu Equal Erf Exp Flatten Floor
Gather Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization
HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual
Log LogSoftmax LSTM MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not Or PRelu Pow QuantizeLinear
Reciprocal Relu Round Selu Shape Sigmoid Sin Size Softmax Softplus SpaceToDepth Sqrt Sub Sum Tanh
Transpose Where
"""
# Operators whose output size depends on the values of their inputs from this position on.
_SIZED_FROM = {
    "ConstantOfShape": 0,
    "Range": 0,
    **dict.fromkeys(["Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile"], 1),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "ReduceMax", "ReduceMean", "ReduceMin"], 1),
    **dict.fromkeys(["ReduceSum", "ReduceProd", "ReduceL2"], 1),
}
OPERATORS = frozenset(_PLAIN.split()) | _SIZED_FROM.keys()


class GraphError(Exception):
    """The reason why a graph may not run."""


def check_graph(data: bytes) -> None:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise GraphError("its graph is not ONNX") from error
    graph = model.graph
    if len(graph.node) > MAX_NODES:
        raise GraphError(f"its graph has over {MAX_NODES:,} operators")
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if any(each.HasField("g") or each.graphs for each in attributes):
        raise GraphError("its graph holds loops or branches")
    tensors = [*graph.initializer, *(t for each in attributes for t in (each.t, *each.tensors))]
    if any(t.external_data or t.data_location == onnx.TensorProto.EXTERNAL for t in tensors):
        raise GraphError("its graph reads external files")
    sparse = any(each.HasField("sparse_tensor") or each.sparse_tensors for each in attributes)
    if sparse or graph.sparse_initializer or model.functions or model.training_info:
        raise GraphError("its graph holds functions, sparse tensors or training code")
    for node in graph.node:
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            raise GraphError(f"its graph holds the unknown operator {node.op_type[:40]!r}")
    _check_sizes_ignore_pixels(graph)


def _check_sizes_ignore_pixels(graph: onnx.GraphProto) -> None:
    """A trial run speaks for every scan only if no tensor's size can depend on the pixels."""
    from_pixels = {each.name for each in graph.input}
    defined = from_pixels | {each.name for each in graph.initializer} | {""}
    for node in graph.node:
        if not defined.issuperset(node.input):
            raise GraphError("its graph's operators are out of order")
        defined.update(node.output)
        if from_pixels.intersection(node.input[_SIZED_FROM.get(node.op_type, len(node.input)) :]):
            raise GraphError("the memory that its graph takes depends on the picture")
        if node.op_type not in ("Shape", "Size") and from_pixels.intersection(node.input):
            from_pixels.update(filter(None, node.output))
