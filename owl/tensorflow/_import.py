"""A frozen GraphDef as an owl graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from owl import graph as lazy
from owl.backends._native import native
from owl.backends._protocol import Shape
from owl.backends._selection import using
from owl.graph._lazy import vertex_of
from owl.primitives import layout
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.operands import as_dtype, as_shape, as_value
from owl.primitives.values import FLOAT64, Value, shape_of
from owl.tensorflow._graph import Graph
from owl.tensorflow._operations import Operation, Output, in_order
from owl.tensorflow._translations import TRANSLATIONS, unsupported_form
from owl.tensorflow._types import compatible, is_known

_SHAPES_KEPT = 16


def import_graph(
    data: bytes,
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> lazy.Graph:
    """Turn a frozen model into an owl graph, which runs on owl's kernels and is differentiable.

    Parameters
    ----------
    data : bytes
        A GraphDef whose variables have been made constants.
    inputs, outputs : sequence of str
        The names of nodes, anywhere in the graph. Only what lies between them is read.
    shapes : dict, optional
        Shapes for inputs, by name. Sizes that remain unknown are taken from each call; for
        everything but a call, an unknown batch size is 1.

    Returns
    -------
    owl.graph.Graph

    Raises
    ------
    NotImplementedError
        With a list of all the operations that can't be translated.

    Examples
    --------
    >>> graph = owl.tensorflow.Graph()
    >>> x = graph.placeholder("x", [None], np.float64)
    >>> _ = owl.tensorflow.Node.create(graph, "y", "L2Loss", np.float64, [x])
    >>> model = owl.tensorflow.import_graph(graph.to_graph_def(), ["x"], ["y"])
    >>> owl.grad(lambda x: model(x)[0])(np.array([1.0, 2.0]))
    array([1., 2.])
    """
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise TypeError("import_graph: inputs and outputs must be lists of names, not single names")
    inputs, shapes = list(inputs), dict(shapes or {})
    if strays := [name for name in shapes if name not in inputs]:
        raise ValueError(f"import_graph: shapes are given for {strays}, which are not inputs")
    with Graph.from_graph_def(data) as graph:
        model = _Model(graph, inputs, outputs)
    model.narrow_to([as_shape(shapes[name]) if name in shapes else None for name in inputs])
    return model.translated(*model.shapes) if all(map(is_known, model.shapes)) else _AnySize(model)


class _Values(dict[Output, Value]):
    def __missing__(self, output: Output) -> Value:  # such as a batch norm's scratch space
        raise NotImplementedError(f"import_graph: owl can't translate the output {str(output)!r}")


class _Model:
    """The operations between some inputs and outputs, read out of TensorFlow."""

    def __init__(self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._sources = [graph.node(name)._output for name in inputs]
        self._results = [graph.node(name)._output for name in outputs]
        if len(set(self._sources)) != len(inputs):
            raise ValueError(f"import_graph: an input is repeated in {inputs}")

        def makers(needed: Sequence[Output]) -> list[Operation]:
            return [x.operation for x in needed if x not in self._sources]

        # Control inputs only order effects, and a frozen graph has none.
        operations = in_order(makers(self._results), lambda operation: makers(operation.inputs))
        _require_support(operations)
        self._steps = [(x, x.grouped_inputs(), x.attributes()) for x in operations]
        self._dtypes = [as_dtype(x.type.dtype) for x in self._sources]
        self.names = [str(x) for x in self._sources]
        self.shapes: list[Any] = [x.shape() for x in self._sources]

    def check(self, shapes: Sequence[Shape | None]) -> None:
        """Refuse shapes for the inputs that contradict what is known of them."""
        if len(shapes) != len(self.names):
            raise TypeError(f"the inputs are {self.names}, but {len(shapes)} values were given")
        for name, own, given in zip(self.names, self.shapes, shapes, strict=True):
            if not compatible(own, given):
                raise ValueError(f"the input {name!r} has shape {own}, not {given}")

    def narrow_to(self, shapes: Sequence[Shape | None]) -> None:
        """Fix the shapes of some inputs."""
        self.check(shapes)
        self.shapes = [own if x is None else x for own, x in zip(self.shapes, shapes, strict=True)]

    def translated(self, *shapes: Shape) -> lazy.Graph:
        """Build the graph for inputs of these shapes. What needs no input is computed now."""
        self.check(shapes)
        variables = list(map(lazy.var, self.names, shapes, self._dtypes))
        known = _Values(zip(self._sources, map(vertex_of, variables), strict=True))
        with using(native, FLOAT64):
            for operation, inputs, attributes in self._steps:
                operands = [
                    [known[y] for y in x] if isinstance(x, list) else known[x] for x in inputs
                ]
                try:
                    results = TRANSLATIONS[operation.op_name](*operands, **attributes)
                except EXPLAINABLE as error:
                    where = f"import_graph: {operation.op_name} {operation.name!r}"
                    raise explained(error, where, operands) from None
                results = results if isinstance(results, list) else [results]
                for output, y in zip(operation.outputs, results, strict=False):
                    known.setdefault(output, layout.cast(y, output.type.dtype))
        return lazy.Graph(variables, [known[y] for y in self._results])


def _require_support(operations: Sequence[Operation]) -> None:
    users = defaultdict(list)
    for operation in operations:
        if operation.op_name not in TRANSLATIONS:
            users[operation.op_name].append(operation.name)
        elif form := unsupported_form(operation):
            users[f"{operation.op_name} with {form}"].append(operation.name)
    unlisted = users.pop("Placeholder", [])
    if users:
        listed = "".join(
            f"\n  {kind}: {names[0]!r}" + f" and {len(names) - 1} more" * (len(names) > 1)
            for kind, names in sorted(users.items())
        )
        raise NotImplementedError(
            "import_graph: owl can't translate these operations. Freeze any variables, choose "
            f"inputs and outputs that leave the rest out, or run the graph in a Session:{listed}"
        )
    if unlisted:
        raise ValueError(f"import_graph: the outputs need {unlisted}, so list those as inputs")


class _AnySize(lazy.Graph):
    """A model with unknown sizes, which is translated again for the shapes of each call."""

    def __init__(self, model: _Model) -> None:
        self._model, self._for_shapes = model, lru_cache(_SHAPES_KEPT)(model.translated)
        guesses = [(1, *x[1:]) if x and x[0] is None else x for x in model.shapes]
        if all(map(is_known, guesses)):
            with suppress(ValueError, IndexError):  # the first axis need not be a batch
                vars(self).update(vars(self._for_shapes(*guesses)))

    def __repr__(self) -> str:
        pairs = zip(self._model.names, self._model.shapes, strict=True)
        return f"<Graph of ({', '.join(f'{name}: {shape}' for name, shape in pairs)})>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_listing" in vars(self):
            raise AttributeError(name)
        raise AttributeError(f"{self!r} can only be called; give import_graph shapes= for more")

    def __call__(self, *values: Any) -> list[Any]:
        return self._for_shapes(*(shape_of(as_value(x)) for x in values))(*values)
