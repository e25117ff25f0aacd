"""TensorFlow's own reverse mode, guarded against its crashes and its wrong answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from owl._interchange.walking import in_order
from owl._tracing.values import INT64
from owl.tensorflow import capi
from owl.tensorflow._emit.building import SCOPE, after, cast, constant, op
from owl.tensorflow._node import Node, listed, node_at, output_in
from owl.tensorflow._raw.calls import checked
from owl.tensorflow._raw.operations import Operation, Output, c_outputs
from owl.tensorflow._raw.running import peek
from owl.tensorflow._raw.types import Type, compatible, is_known

_ADVICE = "differentiate with owl.grad, after import_graph if need be"
_DIFFERENTIABLE = {Type.HALF, Type.FLOAT, Type.DOUBLE, Type.COMPLEX64, Type.COMPLEX128}

_CROSS_ENTROPY = "SoftmaxCrossEntropyWithLogits"
_LABEL_TOLERANCE = 1e-4

# The other gradients may take a reference's type for that of its elements, and then crash.
_SAFE_ON_REFERENCES = frozenset(
    """Abs Add AddN AddV2 BiasAdd Conv2D Cos Div Exp GatherV2 Identity L2Loss Log MatMul Max Maximum
    Mean Minimum Mul Neg RealDiv Relu Reshape Sigmoid Sin Softmax Softplus Sqrt SquaredDifference
    Sub Sum Tanh Transpose""".split()
)

_UNDILATED = {"dilations": (1, 1, 1, 1), "explicit_paddings": ()}
# Attributes that a gradient ignores, with the values that it assumes.
_ASSUMED: dict[str, Mapping[str, object]] = {
    "Conv2D": _UNDILATED,
    "Conv2DBackpropInput": _UNDILATED,
    "DepthwiseConv2dNative": _UNDILATED,
    "LRN": {"depth_radius": 5, "bias": 1, "alpha": 1, "beta": 0.5},
    "MaxPool": {"explicit_paddings": ()},
}
# The positions of inputs that a gradient takes for constants.
_FORGOTTEN_INPUTS = {"FusedBatchNormV3": (3, 4), "PadV2": (2,), "ScaleAndTranslate": (2, 3)}
_ONLY_FOR_REALS = frozenset({"Acos", "Atan", "Prod", "Sign", "SquaredDifference"})


def gradients(
    ys: Iterable[Node], xs: Iterable[Node], *, seeds: Iterable[Node] | None = None
) -> list[Node]:
    """Add nodes for the gradient of the sum of all of `ys`, with ``TF_AddGradients``.

    Parameters
    ----------
    ys, xs : sequence of Node
        What is differentiated, and with respect to what.
    seeds : sequence of Node, optional
        A weight for each element of each y. The default is ones.

    Returns
    -------
    list of Node
        One for each x.

    Raises
    ------
    NotImplementedError
        Where TensorFlow would crash or be wrong, as it is through a dilated convolution.
    ValueError
        If no gradient reaches an x.
    TensorFlowError
        If an operation has no gradient.

    Examples
    --------
    >>> tf = owl.tensorflow
    >>> graph = tf.Graph()
    >>> x = graph.constant([1.0, 2.0])
    >>> tf.Session(graph).run(tf.gradients([x * x], [x]))
    [array([2., 4.])]
    """
    ys, xs = listed(ys, "ys"), listed(xs, "xs")
    if not ys or not isinstance(ys[0], Node):
        raise TypeError("ys must be a list of at least one node")
    graph = ys[0].graph
    ends, starts = ([output_in(graph, node) for node in nodes] for nodes in (ys, xs))
    if not starts:
        return []
    for node in (*ys, *xs):
        if node.output_type not in _DIFFERENTIABLE and node.output_type is not Type.RESOURCE:
            raise TypeError(f"{node!r} is not of a type that has gradients")
    path = _between(starts, ends)
    varying = {*starts, *(output for operation in path for output in operation.outputs)}
    used = {*ends, *(x for operation in path for x in operation.inputs)}
    for operation in path:
        if fault := _fault(operation, varying, used):
            raise NotImplementedError(f"{_subject(operation)} {fault}")
    conditions = [
        _condition(x, starts) for x in path if x.op_name in _CONDITIONS and _is_inexact(x)
    ]
    weights = list(map(_ones_like, ys)) if seeds is None else _checked_seeds(seeds, ys)

    # TensorFlow loses what flows back into a y from another, so each gets an end of its own.
    ends = [Node.create(graph, f"{SCOPE}y", "Identity", y.output_type, [y])._output for y in ys]
    distinct = list(dict.fromkeys(starts))
    found = (capi.TF_Output * len(distinct))()
    pointer = graph._pointer()  # held until the results have been read
    with graph._lock:
        checked(
            capi.TF_AddGradients,
            pointer,
            *(c_outputs(ends), len(ends), c_outputs(distinct), len(distinct)),
            c_outputs(output_in(graph, weight) for weight in weights),
            last=[found],
        )
    results = {}
    for x, output in zip(distinct, found, strict=True):
        if not output.oper:
            raise ValueError(
                f"no gradient reaches {str(x)!r}: every path to it goes through an operation such "
                "as Floor or StopGradient"
            )
        node = node_at(Output(graph._at(output.oper), output.index))
        for holds, message in conditions:
            node = after(node, holds, message)
        results[x] = Node.create_gradient(graph, node.output, node.output_type)
    return [results[x] for x in starts]


def _between(starts: Sequence[Output], ends: Sequence[Output]) -> list[Operation]:
    """List the operations that the gradient passes through."""
    users: dict[Output, list[Operation]] = {}
    for operation in in_order((y.operation for y in ends), _sources):
        for x in operation.inputs:
            users.setdefault(x, []).append(operation)
    if unused := [str(x) for x in starts if x not in users and x not in ends]:
        raise ValueError(f"no gradient reaches {unused}, which ys don't depend on")

    def later(operation: Operation) -> list[Operation]:
        return [user for output in operation.outputs for user in users.get(output, ())]

    return in_order((user for x in starts for user in users.get(x, ())), later)


def _sources(operation: Operation) -> list[Operation]:
    return [x.operation for x in operation.inputs]


def _subject(operation: Operation) -> str:
    return f"TensorFlow's gradient of {operation.op_name} {operation.name!r}"


def _is_inexact(operation: Operation) -> bool:
    return operation.outputs[0].type in _DIFFERENTIABLE


def _fault(operation: Operation, varying: set[Output], used: set[Output]) -> str | None:
    """Say what is amiss with TensorFlow's gradient of an operation, and what to do."""
    kind, inputs = operation.op_name, operation.inputs
    if kind not in _SAFE_ON_REFERENCES and any(x.is_reference for x in inputs):
        return "can crash on a reference variable; read that through Identity, or use a Variable"
    for name, assumed in _ASSUMED.get(kind, {}).items():
        if operation.attribute(name) != assumed:
            return f"ignores {name}={operation.attribute(name)}; {_ADVICE}"
    for position in _FORGOTTEN_INPUTS.get(kind, ()):
        if inputs[position] in varying:
            return f"ignores the input {operation.signature.inputs[position].name}; {_ADVICE}"
    if kind in _ONLY_FOR_REALS and inputs[0].type in (Type.COMPLEX64, Type.COMPLEX128):
        return f"is wrong for complex numbers; {_ADVICE}"
    if kind == "FusedBatchNormV3" and used.intersection(operation.outputs[1:]):
        return "ignores every output but the first; compute the statistics with Mean"
    if kind == _CROSS_ENTROPY and inputs[1] in varying and operation.outputs[1] in used:
        return "ignores how its second output depends on the labels; subtract them from Softmax"
    if kind == "LogSoftmax" and len(inputs[0].shape() or ()) != 2:
        return "is right only for a matrix; reshape the logits to two axes"
    if kind == "Atan2" and not (
        is_known(shape := inputs[0].shape()) and shape == inputs[1].shape()
    ):
        return "ignores broadcasting; give both operands the same, fully known shape"
    return None


def _labels_sum_to_one(logits: Node, labels: Node) -> Node:
    tolerance = max(_LABEL_TOLERANCE, 8 * np.finfo(labels.dtype).eps)
    one, limit = (constant(labels.graph, np.array(x, labels.dtype)) for x in (1, tolerance))
    if (labels.shape or (None,))[-1] in (1, None):  # they may be broadcast along the classes
        labels = op("AddV2", labels, op("ZerosLike", logits))
    return op("LessEqual", op("Abs", op("Sub", op("Sum", labels, -1), one)), limit)


def _indices_are_distinct(*inputs: Node) -> Node:
    pieces = [op("Reshape", x, (-1,)) for x in inputs[: len(inputs) // 2]]
    indices = op("ConcatV2", pieces, 0) if len(pieces) > 1 else pieces[0]
    return op("Equal", op("Size", op("Unique", indices)), op("Size", indices))


def _maxima_are_single(pooling: Operation, starts: Sequence[Output]) -> Node:
    """Count the maxima. Ties among a ReLU's zeros are harmless, as it passes no gradient on."""
    x, y = node_at(pooling.inputs[0]), node_at(pooling.outputs[0])
    is_after_relu = x.op_name == "Relu" and x._output not in starts
    windows = op("Sign" if is_after_relu else "OnesLike", y)
    how = {k: pooling.attribute(k) for k in ("ksize", "strides", "padding", "data_format")}
    maxima = op("MaxPool3DGrad", x, y, windows, **how)
    counts = (op("Sum", cast(z, INT64), tuple(range(5))) for z in (maxima, windows))
    return op("LessEqual", *counts)


def _of_inputs(test: Callable[..., Node]) -> Callable[..., Node]:
    return lambda operation, starts: test(*map(node_at, operation.inputs))


# What a gradient assumes of the values of the inputs: a test of those, and its description.
_CONDITIONS: dict[str, tuple[Callable[..., Node], str]] = {
    _CROSS_ENTROPY: (_of_inputs(_labels_sum_to_one), "labels sum to 1"),
    "ClipByValue": (
        _of_inputs(lambda x, low, high: op("LessEqual", low, high)),
        "the bounds are in order",
    ),
    "DynamicStitch": (_of_inputs(_indices_are_distinct), "the indices are distinct"),
    "MaxPool3D": (_maxima_are_single, "no window has two maxima within 1e-5 of each other"),
}


def _condition(operation: Operation, starts: Sequence[Output]) -> tuple[Node, str]:
    """Return a mask that must hold and a message, or raise now if constants show that it won't."""
    test, description = _CONDITIONS[operation.op_name]
    holds = test(operation, starts)
    message = f"{_subject(operation)} is wrong unless {description}"
    if holds._output.operation.is_constant and not peek(holds._output).all():
        raise NotImplementedError(f"{message}; {_ADVICE}")
    return holds, message


def _ones_like(y: Node) -> Node:
    """TensorFlow's own seed is a OnesLike, which would bar a second derivative."""
    return op("Fill", op("Shape", y), constant(y.graph, np.ones((), y.dtype)))


def _checked_seeds(seeds: Iterable[Node], ys: Sequence[Node]) -> list[Node]:
    seeds = listed(seeds, "seeds")
    if len(seeds) != len(ys):
        raise ValueError(f"there are {len(seeds)} seeds for {len(ys)} ys")
    for seed, y in zip(seeds, ys, strict=True):
        output_in(y.graph, seed)
        if seed.output_type is not y.output_type or not compatible(seed.shape, y.shape):
            raise ValueError(f"the seed {seed!r} doesn't have the type and shape of {y!r}")
    return list(map(_shaped_like, seeds, ys))


def _shaped_like(seed: Node, y: Node) -> Node:
    """Check in each run what is not known now, since TensorFlow would broadcast the seed."""
    if not (is_known(seed.shape) and is_known(y.shape)):
        message = f"the seed {seed.unique_name} must have the shape of {y.unique_name}"
        for measure in ("Rank", "Shape"):
            seed = after(seed, op("Equal", op(measure, seed), op(measure, y)), message)
    return seed
