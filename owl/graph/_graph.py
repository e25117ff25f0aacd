"""A graph of lazy nodes as a function."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from owl._compiler.executable import Plan, build
from owl._compiler.rewrites.rules import optimised
from owl._core.runtime.executor import Program
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._ir.vertex import COMPILING, KEY, VARIABLE, Subgraph, Vertex
from owl._primitives import layout
from owl._primitives.random import next_key
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import FLOAT64, Tracer
from owl._util.atomic import write_atomically
from owl._util.settings import is_exact
from owl.backends._native import native
from owl.backends._selection import using
from owl.graph import _dot, _format
from owl.graph._lazy import LAZY, Node, Nodes, assign, assigned, conforming, vertex_of


class Graph:
    """A function from some variables to some nodes, which runs in the compiled executor.

    Variables that are not inputs are read at each call. Random nodes are drawn anew.

    Parameters
    ----------
    inputs : sequence of Node
        The variables that a call gives values for, in order.
    outputs : sequence of Node
        What a call returns.
    updates : dict, optional
        Maps variables to the nodes whose values they are assigned after each call.

    Examples
    --------
    >>> step, total = owl.graph.var("step", ()), owl.graph.var("total", ())
    >>> total.assign(0)
    >>> count = owl.graph.Graph([step], [total], updates={total: total + step})
    >>> count(2), count(3), total.eval()
    ([np.float64(0.0)], [np.float64(2.0)], np.float64(5.0))
    """

    __module__ = "owl.graph"

    def __init__(
        self,
        inputs: Iterable[Node],
        outputs: Iterable[Any],
        updates: Mapping[Node, Any] | None = None,
    ) -> None:
        try:
            if isinstance(inputs, Node) or isinstance(outputs, Node):
                raise TypeError("inputs and outputs must be lists of nodes, not single nodes")
            self._inputs = list(map(_variable, inputs))
            self._updated = list(map(_variable, updates or {}))
            if len({*self._inputs, *self._updated}) != len(self._inputs) + len(self._updated):
                raise ValueError("a variable can be listed only once among the inputs and updates")
            pairs = zip(self._updated, (updates or {}).values(), strict=True)
            new_values = [
                vertex_of(conforming(vertex_of(new), variable)) for variable, new in pairs
            ]
            results = [*map(vertex_of, outputs), *new_values]
        except EXPLAINABLE as error:
            raise explained(error, "Graph", ()) from None
        self._subgraph = Subgraph.of([*self._inputs, *self._updated], results)
        self._output_count = len(results) - len(new_values)
        self._programs: dict[bool, tuple[Program, Plan]] = {}  # by precision
        # Or two calls at once could both start from the old state, and one update be lost.
        self._guard = threading.RLock() if updates else nullcontext()

    def __repr__(self) -> str:
        inputs = ", ".join(node.name for node in self.inputs)
        return f"<Graph of ({inputs}): {len(self.nodes)} nodes, {self._output_count} outputs>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (b"".join(self._encoded()),)

    def _repr_svg_(self) -> str | None:
        return _dot.to_svg(self.to_dot())

    @property
    def inputs(self) -> list[Node]:
        """The variables that a call gives values for."""
        return Nodes(self._inputs)

    @property
    def outputs(self) -> list[Node]:
        """The nodes that a call returns."""
        return Nodes(self._subgraph.results[: self._output_count])

    @property
    def updates(self) -> dict[Node, Node]:
        """The variables that are assigned after a call, with their new values."""
        new_values = self._subgraph.results[self._output_count :]
        return dict(zip(Nodes(self._updated), Nodes(new_values), strict=True))

    @property
    def nodes(self) -> list[Node]:
        """Every node, each after those that it is computed from."""
        return Nodes((*self._subgraph.arguments, *self._subgraph.body))

    def __call__(self, *values: Any) -> list[Any]:
        """Compute the outputs for some values of the inputs, and then make the updates."""
        with self._guard, using(native, FLOAT64):
            arguments = self._arguments(values)
            is_traced = any(isinstance(argument, Tracer) for argument in arguments)
            if self._updated and (is_traced or COMPILING.get()):
                raise TypeError(
                    "Graph: updates can't be traced, so call this graph outside owl.compile and on "
                    "plain values"
                )
            if is_traced:
                return [wrap(layout.detached(y)) for y in self._subgraph.replay(arguments)]
            results = self._built()[0](*arguments)
            for variable, value in zip(self._updated, results[self._output_count :], strict=True):
                assign(variable, value)
        return results[: self._output_count]

    def _owl_reads(self) -> list[tuple[object, str]]:
        """List the attributes that a call reads, for the guards of `owl.compile`."""
        return [(x, "value") for x in self._subgraph.arguments[len(self._inputs) :]]

    def _arguments(self, values: tuple[Any, ...]) -> list[Any]:
        try:
            if len(values) != len(self._inputs):
                names = [node.name for node in self.inputs]
                raise TypeError(f"the inputs are {names}, but {len(values)} values were given")
            given = list(map(conforming, map(as_value, values), self._inputs))
            return given + [
                next_key(x.value, *given) if x.primitive is KEY else assigned(x)
                for x in self._subgraph.arguments[len(given) :]
            ]
        except EXPLAINABLE as error:
            raise explained(error, "Graph", ()) from None

    def _built(self) -> tuple[Program, Plan]:
        if is_exact() not in self._programs:
            self._programs[is_exact()] = build(self._subgraph)
        return self._programs[is_exact()]

    def optimise(self) -> Graph:
        """Return a simpler graph of the same variables, with the same results.

        A call applies the rewrites that pay, so this is for looking at them, or for saving.
        """
        results = optimised(self._subgraph).moved_to(LAZY, self._subgraph.arguments)
        return _assembled(self._inputs, self._updated, results)

    def plan(self) -> Plan:
        """Return the sizes of the memory plan that calls run in."""
        return self._built()[1]

    def to_dot(self) -> str:
        """Describe the graph in Graphviz's DOT language. A notebook shows it as a picture."""
        return _dot.to_dot(self._subgraph, self._updated)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, with its constants and its variables' values, for `load`.

        Parameters
        ----------
        path : path
            The file. It is replaced only once the new one is complete.
        """
        write_atomically(path, self._encoded())

    def _encoded(self) -> list[bytes]:
        with self._guard:
            return _format.encode(self._subgraph, self._inputs, self._updated)


def _variable(node: Any) -> Vertex:
    if not isinstance(node, Node) or vertex_of(node).primitive is not VARIABLE:
        raise TypeError(
            f"inputs and the keys of updates must be made by graph.var, unlike {node!r}"
        )
    node.shape  # noqa: B018 (raises if the shape still waits for an assignment)
    return vertex_of(node)


def _assembled(inputs: list[Vertex], updated: list[Vertex], results: list[Vertex]) -> Graph:
    count = len(results) - len(updated)
    updates = dict(zip(Nodes(updated), results[count:], strict=True))
    return Graph(Nodes(inputs), results[:count], updates)


def _from_bytes(data: bytes) -> Graph:
    return _assembled(*_format.decode(data))


def load(path: str | os.PathLike[str]) -> Graph:
    """Read a graph that `Graph.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    Graph

    Raises
    ------
    ValueError
        If the file is not a graph, is damaged, or needs a newer owl.
    """
    try:
        return _from_bytes(_format.read(path))
    except (ValueError, TypeError) as error:
        raise ValueError(f"load: {os.fspath(path)}: {error}") from None
