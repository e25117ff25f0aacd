"""Trace a function once for each signature, and run its graph in the executor."""

import enum
import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType, MethodType
from typing import Any

import numpy as np

from owl._core.executor import Program
from owl._settings import is_exact
from owl.algodiff._containers import flatten
from owl.backends._native import native
from owl.backends._protocol import DType
from owl.backends._selection import HOST_TYPES, backend_in_force, dtype_in_force, using
from owl.graph._executable import build
from owl.graph._graph import Graph
from owl.graph._lazy import LAZY, Nodes
from owl.graph._vertex import COMPILING, KEY, GraphLevel, Listing, Vertex, collector_paused
from owl.primitives import layout
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.handle import hold, wrap
from owl.primitives.operands import as_value
from owl.primitives.random import keys_from, next_key
from owl.primitives.values import Tracer, Value, describe, dtype_of

MOST_SIGNATURES = 64

_STATIC_TYPES = (int, str, bytes, range, slice, EllipsisType, enum.Enum, np.dtype)


class _TraceLevel(GraphLevel):
    """Records a function. Traced values that it captures become hidden arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.captured: dict[Tracer, Vertex] = {}
        self.keys: list[Vertex] = []  # unused ones too, so that later draws are the eager ones
        self._numbers: dict[tuple[Any, ...], Vertex] = {}

    def __enter__(self) -> None:
        super().__enter__()
        self._token = COMPILING.set(True)

    def __exit__(self, *exception: object) -> None:
        COMPILING.reset(self._token)
        super().__exit__(*exception)

    def key(self, generator: object) -> Vertex:
        self.keys.append(super().key(generator))
        return self.keys[-1]

    def forget(self) -> None:
        """Let go of the vertices, which point back here, so that they are freed by count."""
        self.captured.clear()
        self.keys.clear()
        self._numbers.clear()

    def why_there_is_no_value(self) -> str:
        return (
            "inside owl.compile a value is not known until the graph runs, so Python can't branch "
            f"on it, convert it or select by it ({_users_line()}). Use owl.maths.where or "
            "np.where, or make it an int, bool or str argument"
        )

    def lift(self, value: Value, dtype: Any) -> Vertex:
        if type(value) is int or (type(value) is float and value):  # not 0.0, which equals -0.0
            key = (value, dtype)
            if key not in self._numbers:
                self._numbers[key] = self.constant(value, dtype)
            return self._numbers[key]
        if not isinstance(value, Tracer):
            return self.constant(value, dtype)
        if isinstance(value, Vertex) and value.level is self:
            return value
        value.level.require_running()
        if value not in self.captured:
            self.captured[value] = self.variable("captured", *describe(value))
        return self.captured[value]


def _users_line() -> str:
    import traceback  # slow to import, and seldom needed

    ours = (sys.modules["owl"].__file__ or "").removesuffix("__init__.py"), np.__path__[0]
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(ours)]
    return f"{frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}"


def _is_static(leaf: Any) -> bool:
    # A generator is matched by name, as numpy.random is slow to import.
    is_generator = type(leaf).__module__ == "numpy.random._generator"
    return (
        isinstance(leaf, _STATIC_TYPES)
        or is_generator
        or (callable(leaf) and isinstance(leaf, Hashable))
    )


class _Trace:
    """One run of the function on vertices."""

    @collector_paused()
    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any, values: list[Value]) -> None:
        leaves, structure = flatten((args, kwargs))
        level = _TraceLevel()
        with level, using(native, dtype_in_force()), keys_from(lambda source, _: level.key(source)):
            inputs = [level.variable(f"x{i}", *describe(x)) for i, x in enumerate(values)]
            handles = map(hold, inputs)
            args, kwargs = structure.fill(x if _is_static(x) else next(handles) for x in leaves)
            results, self._structure = flatten(f(*args, **kwargs))
            ys = _values(results, "f's results")
            outputs = [level.lift(y, dtype_of(y)) for y in ys]
        self._fixed = {i: leaf for i, leaf in enumerate(results) if _is_static(leaf)}
        self.captured, self.input_count = list(level.captured), len(inputs)
        self.listing = Listing.of([*inputs, *level.captured.values(), *level.keys], outputs)
        self.generators = [x.value for x in self.listing.arguments if x.primitive is KEY]
        self.is_single = self._structure.is_leaf and not self._fixed
        level.forget()

    @functools.cached_property
    def program(self) -> Program:
        return build(self.listing)[0]

    def packed(self, ys: list[Any]) -> Any:
        """Nest the results as f did."""
        for position, leaf in self._fixed.items():
            ys.insert(position, leaf)
        return self._structure.fill(ys)


def _values(leaves: Sequence[Any], what: str) -> list[Value]:
    try:
        return [as_value(leaf) for leaf in leaves if not _is_static(leaf)]
    except EXPLAINABLE as error:
        reason = (
            f"{what} must be arrays, numbers, strings or None, in lists, tuples and dicts; for an "
            f"object, pass its arrays, or capture it to freeze it ({error})"
        )
        raise explained(type(error)(reason), "compile", ()) from None


def _signature(tree: Any, key: list[Any], values: list[Value]) -> None:
    """Describe a nested argument in `key`, and collect what is traced in `values`."""
    if isinstance(tree, list | tuple):
        key += (type(tree), len(tree))
        for item in tree:
            if type(item) is np.ndarray and item.dtype.char in "df" and item.dtype.isnative:
                key += (item.shape, item.dtype.char)
                values.append(item)
            else:
                _signature(item, key, values)
    elif isinstance(tree, dict):
        key += (type(tree), *((type(name), name) for name in tree))
        _signature(tuple(tree.values()), key, values)
    elif tree is None or _is_static(tree):
        key.append((type(tree), repr(tree) if type(tree) is slice else tree))
    else:
        (value,) = _values([tree], "arguments")
        shape, dtype, weak = describe(value)
        key += (shape, dtype.char) if not weak else (shape, dtype.char, "weak")
        values.append(value)


class Compiled:
    """What `compile` returns."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._traces: OrderedDict[Hashable, _Trace] = OrderedDict()
        # A loop repeats one signature. If that is only arrays, a call need not describe it.
        self._latest: tuple[_Trace | None, DType | None, bool] = None, None, False

    def __repr__(self) -> str:
        return f"compile({getattr(self._f, '__qualname__', self._f)})"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # used as a decorator
            return name
        return Compiled, (self._f,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, dtype, exact = self._latest
        if (
            trace is not None
            and not kwargs
            and trace.program.fits(args)
            and dtype_in_force() is dtype
            and is_exact() is exact
            and backend_in_force() is native
        ):
            ys = trace.program(*args)
            return ys[0] if trace.is_single else trace.packed(ys)

        trace, values = self._traced(args, kwargs)
        if trace.captured or trace.generators:
            values += trace.captured
            values += [next_key(generator, *values) for generator in trace.generators]
        for value in values:
            if not isinstance(value, HOST_TYPES):
                break
        else:
            if backend_in_force() is native:
                if not kwargs and trace.program.fits(args) and len(args) == len(values):
                    self._latest = trace, dtype_in_force(), is_exact()
                return trace.packed(trace.program(*values))
        # A transformation or another backend must see each primitive, as it was first called.
        return trace.packed([wrap(layout.detached(y)) for y in trace.listing.replay(values)])

    def _traced(self, args: Any, kwargs: Any) -> tuple[_Trace, list[Value]]:
        parts: list[Any] = [dtype_in_force().char, is_exact()]
        values: list[Value] = []
        _signature(args, parts, values)
        if kwargs:
            _signature(kwargs, parts, values)
        key = tuple(parts)
        # Each of these steps is atomic. Threads that race at worst trace the same thing twice.
        try:
            self._traces.move_to_end(key)
            return self._traces[key], values
        except KeyError:
            pass
        trace = _Trace(self._f, args, kwargs, values)
        if not trace.captured:  # those belong to this call alone
            self._traces[key] = trace
            if len(self._traces) > MOST_SIGNATURES:
                self._traces.popitem(last=False)
        return trace, values

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """Return the graph that a call with arguments like these runs, before it is optimised.

        Its inputs are the arrays and floats among the arguments, in order and without their
        containers. Its outputs are those among the results.
        """
        trace, _ = self._traced(args, kwargs)
        if trace.captured:
            raise TypeError("compile: f captures a traced value, so it has no graph of its own")
        arguments = [
            LAZY.key(x.value)
            if x.primitive is KEY
            else LAZY.variable(x.settings["name"], *describe(x))
            for x in trace.listing.arguments
        ]
        return Graph(Nodes(arguments[: trace.input_count]), trace.listing.moved_to(LAZY, arguments))


def compile(f: Callable[..., Any]) -> Compiled:
    """Make a function faster, by tracing it once and then running its optimised graph.

    Arrays and Python floats among the arguments are traced. Ints, bools, strings, slices, None,
    functions and random generators are fixed, and f is traced again for each new combination of
    those, shapes and dtypes. Whatever else f reads, such as a captured array, is **frozen** as it
    was at tracing.

    Parameters
    ----------
    f : callable
        Takes and returns arrays and numbers, in any nesting of lists, tuples and dicts. It can't
        branch on a traced value.

    Returns
    -------
    callable
        Like f. Its ``graph(*args)`` gives the `~owl.graph.Graph` for some arguments.

    Examples
    --------
    >>> fast = owl.compile(owl.grad(lambda x: np.sum(x**3)))
    >>> fast(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """
    if not callable(f):
        raise TypeError(f"compile: expected a function, but got a {type(f).__name__}")
    return Compiled(f)
