"""The operators that TensorRT's ONNX parser takes, with the limits that bear on image networks.

These facts are from docs/operators.md of onnx/onnx-tensorrt. A name that is absent here may
still be supported: look it up there before adding it.
"""

from onnx.helper import get_attribute_value

from proxedge.runtime.engine.tracing import nested

SUPPORTED = set(
    """Abs Add And AveragePool BatchNormalization Cast Ceil Clip Concat Constant ConstantOfShape
    Conv ConvTranspose Cos DepthToSpace Div Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND Gemm GlobalAveragePool Greater GreaterOrEqual Identity If
    InstanceNormalization LeakyRelu Less LessOrEqual Log Loop MatMul Max MaxPool Min Mod Mul Neg
    Not Or PRelu Pad Pow Range Reciprocal ReduceMax ReduceMean ReduceSum Relu Reshape Resize
    ScatterND Shape Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub
    Sum Tanh Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
_CONSTANT_INPUT = {"ReduceMax": 1, "ReduceMean": 1, "ReduceSum": 1, "Slice": 3}
_CONSTANT_INPUT |= {"Squeeze": 1, "Unsqueeze": 1}
_ATTRIBUTES = {
    "Resize": {"mode": (b"nearest", b"linear"), "antialias": (0,)},
    "ScatterND": {"reduction": (b"none",)},
    "MaxPool": {"dilations": ([1, 1],)},
}


def objections(proto):
    """What TensorRT's list says against this graph."""
    graphs = [proto.graph, *nested(proto.graph.node)]
    nodes = [node for graph in graphs for node in graph.node]
    constants = {"", *(weight.name for graph in graphs for weight in graph.initializer)}
    constants |= {node.output[0] for node in nodes if node.op_type == "Constant"}
    found = {f"opset {each.version}" for each in proto.opset_import if not 9 <= each.version <= 24}
    for node in nodes:
        op = node.op_type
        if op not in SUPPORTED or node.domain:
            found.add(op)
        if (index := _CONSTANT_INPUT.get(op)) and set(node.input[index : index + 1]) - constants:
            found.add(f"{op} over axes that vary")
        for attribute in node.attribute:
            allowed = _ATTRIBUTES.get(op, {}).get(attribute.name)
            if allowed and get_attribute_value(attribute) not in allowed:
                found.add(f"{op} with {attribute.name}")
    return found
