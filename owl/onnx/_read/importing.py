"""An ONNX model as a function of owl's primitives."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from owl._handle.handle import wrap
from owl._handle.operands import as_data
from owl._interchange.steps import require_support
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.checks import require
from owl._tracing.values import FLOAT64, dtype_of, shape_of
from owl._util.frozen import frozen
from owl._util.late import cover_numpy
from owl.algodiff._loops import primitives  # noqa: F401  (which declares the loops)
from owl.backends._native import native
from owl.backends._protocol import DType
from owl.backends._selection import using
from owl.onnx._read import files
from owl.onnx._read.reading import ADVICE, Reader, library_of, opsets_of
from owl.onnx._read.values import DTYPES, NOTHING, Items, bounded, type_name

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # an input may be converted upwards
_GEOMETRIC = ("Resize", "Upsample")  # their float inputs after the first decide a shape


def import_graph(model: str | os.PathLike[str] | bytes) -> "Model":
    """Turn an ONNX model into a function that runs on owl's kernels and is differentiable.

    Parameters
    ----------
    model : path or bytes
        The ``.onnx`` file, or its contents. Weights in external files need the path, and must lie
        inside its folder.

    Returns
    -------
    Model
        ``run(*inputs)`` or ``run(**named)`` gives a list of arrays. The weights are in
        ``run.parameters``, and ``run.apply(parameters, *inputs)`` uses others in their place.

    Raises
    ------
    NotImplementedError
        With a list of all the operators that can't be translated.
    ValueError
        If the file is damaged, isn't a model, or is beyond a limit.

    Examples
    --------
    >>> import onnx.parser
    >>> model = onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["": 20]>
    ...     scaled (float[n] x) => (float[n] y) <float w = {3}> { y = Mul(x, w) }''')
    >>> run = owl.onnx.import_graph(model.SerializeToString())
    >>> run([1.0, 2.0])
    [array([3., 6.], dtype=float32)]
    >>> owl.grad(lambda p: run.apply(p, [1.0, 2.0])[0].sum())(run.parameters)["w"].item()
    3.0
    """
    try:
        proto, origin = files.parsed(model)
        weights = files.weights_of(proto.graph, origin)
        for field in ("initializer", "sparse_initializer"):
            proto.graph.ClearField(field)
        return Model(proto.SerializeToString(), origin, weights)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"import_graph: {error}") from None


class _Input:
    """What a model declares of one input. A size that is free is None, or a name."""

    def __init__(self, name: str, declared: onnx.TypeProto) -> None:
        self.name, self._is_optional = name, declared.HasField("optional_type")
        declared = declared.optional_type.elem_type if self._is_optional else declared
        self._is_sequence = declared.HasField("sequence_type")
        tensor = (declared.sequence_type.elem_type if self._is_sequence else declared).tensor_type
        self.code, self.shape = tensor.elem_type, None
        if tensor.HasField("shape"):
            self.shape = tuple(
                n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or None
                for n in tensor.shape.dim
            )
            bounded(n for n in self.shape if isinstance(n, int))

    def __repr__(self) -> str:
        sizes = ["..."] if self.shape is None else ("?" if n is None else n for n in self.shape)
        return f"{self.name}: {type_name(self.code)}[{', '.join(map(str, sizes))}]"

    def read(self, x: Any) -> Any:
        """Check what a user gives, and convert it."""
        if x is None and self._is_optional:
            return NOTHING
        dtype, what = DTYPES[self.code], f"the input {self.name!r}"
        if self._is_sequence:
            return Items(_converted(what, item, dtype, None) for item in x)
        return _converted(what, x, dtype, self.shape)


def _converted(what: str, x: Any, dtype: DType, shape: Sequence[Any] | None) -> Any:
    if getattr(getattr(x, "dtype", None), "name", None) == "bfloat16":
        x = x.astype(np.float32)
    x = as_data(x)
    if _KINDS[dtype_of(x).kind] > _KINDS[dtype.kind] and 0 not in shape_of(x):
        raise TypeError(f"{what} holds {dtype}, but {dtype_of(x)} was given; convert with astype")
    if shape is not None:
        pairs = zip(shape, shape_of(x), strict=False)
        if len(shape) != len(shape_of(x)) or any(type(a) is int and a != b for a, b in pairs):
            raise ValueError(f"{what} has shape {shape}, not {shape_of(x)}")
    y = layout.cast(x, dtype)
    if dtype.kind in "iu" and not np.can_cast(dtype_of(x), dtype):
        return require(y, ew.equal(x, y), ValueError, f"{what} has a number beyond {dtype}'s range")
    return y


class Model:
    """What `import_graph` gives. Call it with inputs, in order or by name, for a list of outputs.

    Attributes
    ----------
    parameters : dict
        The floating-point weights by name. Each call reads this dict, so an entry may be replaced.
        The arrays that came from the file are read-only.
    inputs, outputs : list of str
        The names of what a call takes and gives.
    """

    __module__ = "owl.onnx"

    def __init__(self, skeleton: bytes, origin: Path | None, weights: dict[str, Any]) -> None:
        """`skeleton` is the model without its weights."""
        self._skeleton, self._origin, self._weights = skeleton, origin, weights
        model, _ = files.parsed(skeleton)
        graph, reader = model.graph, Reader(opsets_of(model), origin, library_of(model))
        self.inputs = [x.name for x in graph.input if x.name not in weights]
        self.outputs = [y.name for y in graph.output]
        self._inputs = {x.name: _Input(x.name, x.type) for x in graph.input}
        self._function = reader.function([*self.inputs, *weights], graph.node, self.outputs)
        foreign = {
            x.name: files.Foreign(x.code) for x in self._inputs.values() if x.code not in DTYPES
        }
        reader.note_foreign(foreign | weights, graph.node)
        require_support(reader.untranslated, ADVICE)
        sizes = {y for x in self._function.steps if x.kind in _GEOMETRIC for y in x.inputs[1:]}
        self.parameters: dict[str, Any] = {
            name: x for name, x in weights.items() if x.dtype.kind in "fc" and name not in sizes
        }

    def __reduce__(self) -> tuple[Any, ...]:
        own = self._weights
        replaced = {name: x for name, x in self.parameters.items() if x is not own.get(name)}
        return _unpickled, (self._skeleton, self._origin, own, replaced)

    def __repr__(self) -> str:
        inputs = ", ".join(repr(self._inputs[name]) for name in self.inputs)
        return f"<ONNX model of ({inputs}) -> ({', '.join(map(str, self.outputs))})>"

    def _owl_reads(self) -> list[tuple[object, str]]:
        return [(self, "parameters")]

    def __call__(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """Compute the outputs."""
        return self.apply({}, *inputs, **named)

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Any, **named: Any) -> list[Any]:
        """Compute the outputs with other values for the weights, or for some of them."""
        if not isinstance(parameters, Mapping):
            raise TypeError("apply: the first argument must be a dict like run.parameters")
        cover_numpy()
        values = dict(self._weights)
        with using(native, FLOAT64), np.errstate(all="ignore"):
            for name, x in {**self.parameters, **parameters}.items():
                if (own := self._weights.get(name)) is None:
                    raise ValueError(f"the model has no parameter {name!r}")
                if x is not own:
                    values[name] = _converted(f"the parameter {name!r}", x, own.dtype, own.shape)
            values |= {name: self._inputs[name].read(x) for name, x in self._bound(inputs, named)}
            results = self._function([values[name] for name in self._function.sources], None)
            return list(map(_given, results))

    def _bound(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[tuple[str, Any]]:
        """Pair the arguments with the inputs' names. One that has a default may be named too."""
        if inputs and isinstance(inputs[0], Mapping):
            raise TypeError(f"the model's inputs are {self.inputs}; pass a dict as run(**inputs)")
        pairs = [*zip(self.inputs, inputs, strict=False), *named.items()]
        names = {name for name, _ in pairs}
        if len(names) < len(inputs) + len(named) or not {*self.inputs} <= names <= {*self._inputs}:
            given = f"{len(inputs)} by position" + f" and {list(named)} by name" * bool(named)
            raise TypeError(f"the model's inputs are {self.inputs}, but it was given {given}")
        return pairs


def _unpickled(
    skeleton: bytes, origin: Path | None, weights: dict[str, Any], replaced: dict[str, Any]
) -> Model:
    model = Model(skeleton, origin, {name: frozen(x) for name, x in weights.items()})
    model.parameters |= replaced
    return model


def _given(y: Any) -> Any:
    if y is None or y is NOTHING:
        return None
    return list(map(_given, y)) if isinstance(y, Items) else wrap(layout.detached(y))
