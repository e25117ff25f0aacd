"""A frozen GraphDef as an owl graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from owl import graph as lazy
from owl._handle.operands import as_dtype, as_shape, as_value
from owl._primitives import layout
from owl._primitives.checks import require
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import FLOAT64, Value, shape_of
from owl._util.settings import is_exact, precision
from owl.backends._native import native
from owl.backends._protocol import Shape
from owl.backends._selection import using
from owl.graph._lazy import vertex_of
from owl.tensorflow._graph import Graph
from owl.tensorflow._raw.operations import Operation, Output, in_order
from owl.tensorflow._raw.types import compatible, is_known
from owl.tensorflow._read.assertions import assertions_among, calls_among, prerequisites_between
from owl.tensorflow._read.functions import CALLS, Library
from owl.tensorflow._read.translations import TRANSLATIONS, unsupported_form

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


class _Values(dict[Output, Value]):
    def __missing__(self, output: Output) -> Value:  # such as a batch norm's scratch space
        raise NotImplementedError(f"import_graph: owl can't translate the output {str(output)!r}")


class _Excerpt:
    """The operations between some inputs and outputs, read out of TensorFlow."""

    def __init__(
        self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str], library: Library
    ) -> None:
        self.sources = [graph.node(name)._output for name in inputs]
        self._results = [graph.node(name)._output for name in outputs]
        if len(set(self.sources)) != len(inputs):
            raise ValueError(f"import_graph: an input is repeated in {inputs}")

        def makers(needed: Sequence[Output]) -> list[Operation]:
            return [x.operation for x in needed if x not in self.sources]

        prerequisites = prerequisites_between(self.sources, self._results)
        self._assertions = list(assertions_among(prerequisites))
        wanted = makers([*self._results, *(x.holds for x in self._assertions)])

        self._steps: list[tuple[Operation, list[Any], Callable[..., Any] | _Excerpt]] = []
        self.untranslated: list[tuple[str, str]] = []  # the kind and the name of each
        for x in in_order(wanted + calls_among(prerequisites), lambda x: makers(x.inputs)):
            if x.op_name in CALLS:
                self._steps.append((x, [x.inputs], self._called_by(x, library)))
            elif x.op_name not in TRANSLATIONS:
                self.untranslated.append((x.op_name, x.name))
            elif form := unsupported_form(x):
                self.untranslated.append((f"{x.op_name} with {form}", x.name))
            else:
                translation = partial(TRANSLATIONS[x.op_name], **x.attributes())
                self._steps.append((x, x.grouped_inputs(), translation))

    def _called_by(self, call: Operation, library: Library) -> "_Excerpt":
        graph, inputs, outputs = library.body(call.attribute("f"), [x.type for x in call.inputs])
        with graph:
            body = _Excerpt(graph, inputs, outputs, library)
        self.untranslated += [(kind, f"{call.name}/{name}") for kind, name in body.untranslated]
        return body

    def evaluate(self, values: Iterable[Value], checks: list[tuple[Value, str]]) -> list[Value]:
        """Apply owl's primitives to values for the inputs, and add to the flags that must hold."""
        known = _Values(zip(self.sources, values, strict=True))
        for operation, inputs, translation in self._steps:
            operands: list[Any] = [
                [known[y] for y in x] if isinstance(x, list) else known[x] for x in inputs
            ]
            if isinstance(translation, _Excerpt):
                translation = partial(translation.evaluate, checks=checks)
            try:
                results = translation(*operands)
            except EXPLAINABLE as error:
                where = f"import_graph: {operation.op_name} {operation.name!r}"
                raise explained(error, where, operands) from None
            results = results if isinstance(results, list) else [results]
            for output, y in zip(operation.outputs, results, strict=False):
                known.setdefault(output, layout.cast(y, output.type.dtype))
        checks += [(known[holds], reason) for holds, reason in self._assertions]
        return [known[y] for y in self._results]


class _Model:
    """An excerpt that can be translated, and what is known of its inputs."""

    def __init__(self, data: bytes, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        with Graph.from_graph_def(data) as graph:
            self._excerpt = _Excerpt(graph, inputs, outputs, Library(bytes(data)))
            _require_support(self._excerpt.untranslated)
            sources = self._excerpt.sources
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
            results = self._excerpt.evaluate(map(vertex_of, variables), checks)
            for holds, reason in checks:
                results = [require(y, holds, ValueError, reason) for y in results]
        return lazy.Graph(variables, results)


def _require_support(untranslated: Iterable[tuple[str, str]]) -> None:
    users = defaultdict(list)
    for kind, name in untranslated:
        users[kind].append(name)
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
