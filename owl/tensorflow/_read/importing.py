"""A frozen GraphDef as an owl graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from owl import graph as lazy
from owl._handle.operands import as_dtype, as_shape, as_value
from owl._interchange.steps import require_support
from owl._primitives.checks import require
from owl._tracing.values import FLOAT64, Value, shape_of
from owl._util.settings import is_exact, precision
from owl.backends._native import native
from owl.backends._protocol import Shape
from owl.backends._selection import using
from owl.graph._lazy import vertex_of
from owl.tensorflow._graph import Graph
from owl.tensorflow._raw.types import Type, compatible, is_known
from owl.tensorflow._read.functions import Library
from owl.tensorflow._read.reading import Reader

_SHAPES_KEPT = 16

_Source = tuple[bytes, list[str], list[str], dict[str, Sequence[int]]]  # import_graph's arguments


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
        everything but a call or a pickle, an unknown batch size is 1.

    Returns
    -------
    owl.graph.Graph

    Raises
    ------
    NotImplementedError
        With a list of all the operations that can't be translated.
    ValueError, TypeError
        If a shape depends on the inputs' values, as when a loop's variable keeps growing.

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
    model = _Model(data, inputs, outputs)
    model.narrow_to([as_shape(shapes[name]) if name in shapes else None for name in inputs])
    if all(map(is_known, model.shapes)):
        return model.translated(*model.shapes)
    return _AnySize(model, (bytes(data), inputs, list(outputs), shapes))


def _imported_again(source: _Source, exact: bool) -> lazy.Graph:
    data, inputs, outputs, shapes = source
    with precision("exact" if exact else "fast"):
        return import_graph(data, inputs, outputs, shapes=shapes)


class _Model:
    """A part of a graph that can be translated, and what is known of its inputs."""

    def __init__(self, data: bytes, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        with Graph.from_graph_def(data) as graph:
            untranslated: list[tuple[str, str]] = []
            reader = Reader(graph, Library(bytes(data)), untranslated)
            self._function = reader.between(inputs, outputs)
            _require_support(untranslated)
            sources = self._function.sources
            if lists := [str(y) for y in self._function.results if y.type is Type.VARIANT]:
                raise TypeError(f"import_graph: the outputs {lists} are lists; stack them first")
            self._dtypes = [as_dtype(x.type.dtype) for x in sources]
            self.names = [str(x) for x in sources]
            self.shapes: list[Any] = [x.shape() for x in sources]
        # The precision at import holds for the translations that later calls ask for.
        self.is_exact = is_exact()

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
        with using(native, FLOAT64), precision("exact" if self.is_exact else "fast"):
            checks: list[tuple[Value, str]] = []
            results = self._function(map(vertex_of, variables), checks)
            for holds, reason in checks:
                results = [require(y, holds, ValueError, reason) for y in results]
        return lazy.Graph(variables, results)


def _require_support(untranslated: Sequence[tuple[str, str]]) -> None:
    require_support(
        (x for x in untranslated if x[0] != "Placeholder"),
        "Freeze any variables, choose inputs and outputs that leave the rest out, or run the graph "
        "in a Session",
    )
    if unlisted := [name for _, name in untranslated]:
        raise ValueError(f"import_graph: the outputs need {unlisted}, so list those as inputs")


class _AnySize(lazy.Graph):
    """A model with unknown sizes, which is translated again for the shapes of each call."""

    def __init__(self, model: _Model, source: _Source) -> None:
        self._source = source
        self._model, self._for_shapes = model, lru_cache(_SHAPES_KEPT)(model.translated)
        guesses = [(1, *x[1:]) if x and x[0] is None else x for x in model.shapes]
        if all(map(is_known, guesses)):
            with suppress(ValueError, IndexError):  # the first axis need not be a batch
                vars(self).update(vars(self._for_shapes(*guesses)))

    def __repr__(self) -> str:
        pairs = zip(self._model.names, self._model.shapes, strict=True)
        return f"<Graph of ({', '.join(f'{name}: {shape}' for name, shape in pairs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _imported_again, (self._source, self._model.is_exact)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_subgraph" in vars(self):
            raise AttributeError(name)
        raise AttributeError(f"{self!r} can only be called; give import_graph shapes= for more")

    def _owl_reads(self) -> list[tuple[object, str]]:
        return []

    def __call__(self, *values: Any) -> list[Any]:
        return self._for_shapes(*(shape_of(as_value(x)) for x in values))(*values)
