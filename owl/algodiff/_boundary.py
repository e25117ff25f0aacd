"""How values pass between the user and a transformation. Neither can change the other's."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.foreign import follower_of, holds_tracers, is_xarray
from owl._handle.handle import hold, hold_argument, wrap
from owl._handle.operands import as_data, as_value
from owl._ir.vertex import GraphLevel
from owl._primitives import layout
from owl._primitives.snapshots import snapshot
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import (
    FLOAT64,
    Computed,
    Tracer,
    Value,
    describe,
    dtype_of,
    shape_of,
    tracing,
)
from owl._util import records
from owl._util.containers import Structure, flatten, refilled
from owl.algodiff._modes.dual import belongs
from owl.backends._native import native
from owl.backends._native.layout import fresh_copy
from owl.backends._selection import backend_for, backend_in_force, dtype_in_force, using

ArgNums = int | Sequence[int]

_NOTHING = Structure(None)
_AS_IT_IS = nullcontext()


def backend_of(values: Iterable[Value]) -> AbstractContextManager[None]:
    """Put the backend of these values in force."""
    for value in values:
        if type(value) is not np.ndarray and not isinstance(value, Tracer):
            backend = backend_for([value])
            if backend is not backend_in_force():
                return using(backend, dtype_in_force())
    return _AS_IT_IS


def read_leaves(
    caller: str, leaves: Iterable[Any], read: Callable[[Any], Value] = as_data
) -> list[Value]:
    """Turn the leaves of a result or of a vector into values."""
    try:
        values = list(map(read, leaves))
    except EXPLAINABLE as error:
        raise explained(error, caller, ()) from None
    for value in values:
        if isinstance(value, Tracer):
            value.level.require_running()
    return values


def read_arguments(caller: str, leaves: Iterable[Any]) -> list[Value]:
    """Read leaves that f will get as traced arrays, and that must therefore mean plain ones."""
    return read_leaves(caller, leaves, as_value)


def taken_in(value: Value) -> Computed:
    """Make a value the transformation's own, on the backend in force."""
    if isinstance(value, Tracer):
        return value
    return backend_in_force().asarray(snapshot(value), dtype_of(value))


def variable(value: Value) -> Computed:
    """Take in a value that is to be differentiated, and so must not be an integer."""
    if type(value) is np.ndarray and value.dtype is FLOAT64 and backend_in_force() is native:
        return fresh_copy(value)
    _, dtype, weak = describe(value)
    if dtype.kind not in "fc" or (weak and dtype.kind == "f"):
        dtype = dtype_in_force()
    if (
        weak
        and not isinstance(value, Tracer)
        and backend_in_force() is native
        and dtype.char in "dD"
    ):
        return dtype.type(value).item()  # it still widens nothing
    return taken_in(value if dtype == dtype_of(value) else layout.cast(value, dtype))


def direction(caller: str, v: Value, like: Value) -> Value:
    """Take in a tangent or an adjoint for a value."""
    if shape_of(v) != shape_of(like):
        raise ValueError(
            f"{caller}: the vector has shape {shape_of(v)}, but belongs to a value of shape "
            f"{shape_of(like)}"
        )
    dtype = dtype_of(like)
    if dtype_of(v).kind == "c" and dtype.kind != "c":
        raise TypeError(f"{caller}: the vector is complex, but belongs to a real value")
    return taken_in(layout.cast(v, dtype if dtype.kind in "fc" else FLOAT64))


def shown(value: Value) -> Any:
    """Give the user a handle, a number, or an array that shares memory with nothing."""
    return wrap(layout.detached(value))


def given_out(value: Value) -> Any:
    """Like `shown`, for a result, which belongs to the backend in force."""
    if type(value) is np.ndarray and value.ndim and backend_in_force() is native:
        return fresh_copy(value)
    if not isinstance(value, Tracer):
        value = backend_for([value]).asarray(value, dtype_of(value))
    elif value.weak:  # a plain result is NumPy's number, and never Python's
        value = layout.cast(value, value.dtype)
    return shown(value)


class Call:
    """The user's function as a `FlatFunction` of its chosen arguments. It runs once."""

    def __init__(
        self,
        caller: str,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: ArgNums,
        has_aux: bool,
    ) -> None:
        self.caller, self._f, self._has_aux = caller, f, has_aux
        self._args, self._kwargs = list(args), kwargs
        self._positions = chosen_positions(caller, argnums, len(args))
        self._is_single = type(argnums) is int or not isinstance(argnums, Sequence)
        chosen = self.grouped([*map(args.__getitem__, self._positions)])
        self._leaves, self.inputs = flatten(chosen, records.parameters)
        self.arguments = read_arguments(caller, self._leaves)
        self.outputs = _NOTHING
        self._recorder = _recorder_of(self.arguments)
        self._aux: tuple[Any, list[Any], Structure] = (None, [], _NOTHING)
        self._traced_aux: set[int] = set()  # places among its leaves

    def grouped(self, items: Sequence[Any]) -> Any:
        """Arrange one item per chosen argument as ``argnums`` is arranged."""
        return items[0] if self._is_single else tuple(items)

    def __call__(self, xs: list[Value]) -> tuple[list[Value], list[Value]]:
        if self._recorder is None:
            return self._run(xs)
        from owl.algodiff._rolling.replay import rolled_call  # slow to import

        return rolled_call(self._run, xs, self._recorder)

    def _run(self, xs: list[Value]) -> tuple[list[Value], list[Value]]:
        chosen = self.inputs.fill(map(hold_argument, xs, self._leaves))
        if self._is_single:
            self._args[self._positions[0]] = chosen
        else:
            for position, x in zip(self._positions, chosen, strict=True):
                self._args[position] = x
        result = self._f(*self._args, **self._kwargs)
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{self.caller}: with has_aux=True, f must return a pair (y, aux)")
            result, aux = result
            leaves, structure = flatten(aux, _TRACED_PARTS)
            self._aux = refilled(aux, structure, leaves), list(map(_lifted, leaves)), structure
        if result is None:
            raise TypeError(f"{self.caller}: f returned None; is its `return` missing?")
        leaves, self.outputs = flatten(result, records.data)
        if not self._has_aux:
            return read_leaves(self.caller, leaves), []
        traced = {i: _traced_part(x) for i, x in enumerate(self._aux[1]) if _is_traced(x)}
        self._traced_aux = set(traced)
        return read_leaves(self.caller, leaves), read_leaves(self.caller, traced.values())

    def aux(self, extras: Iterable[Value]) -> Any:
        """Rebuild f's aux, given what became of the traced values in it."""
        aux, leaves, structure = self._aux
        remaining = map(given_out, extras)
        results = (
            _like(x, next(remaining)) if i in self._traced_aux else x for i, x in enumerate(leaves)
        )
        return refilled(aux, structure, results)


def _recorder_of(values: Sequence[Value]) -> GraphLevel | None:
    """Find the innermost transformation, if that makes a graph and the values are all its own."""
    level = tracing.get()
    if isinstance(level, GraphLevel) and all(belongs(x, level) for x in values):
        return level
    return None


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf.data if is_xarray(leaf) else leaf, Cell) or holds_tracers(leaf)


def _traced_part(leaf: Any) -> Any:
    return follower.traced_part(leaf) if (follower := follower_of([leaf])) else leaf


def _is_object_array(leaf: Any) -> bool:
    return type(leaf) is np.ndarray and leaf.dtype == object


_TRACED_PARTS = records.only(lambda leaf: _is_traced(leaf) or _is_object_array(leaf))


def _like(leaf: Any, result: Any) -> Any:
    """Give a result the labels or the mask of the leaf that it came from, if that had any."""
    if follower := follower_of([leaf]):
        return follower.with_traced_part(leaf, result)
    return leaf.copy(deep=False, data=result) if is_xarray(leaf) else result


def _lifted(leaf: Any) -> Any:
    """Turn an object array of traced numbers into a handle."""
    has_traced = _is_object_array(leaf) and any(isinstance(x, Cell) for x in leaf.flat)
    return hold(as_value(leaf)) if has_traced else leaf


def chosen_positions(caller: str, argnums: ArgNums, count: int) -> list[int]:
    """Check ``argnums`` against the number of positional arguments."""
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    if isinstance(argnums, bool):
        raise TypeError(f"{caller}: argnums is {argnums}, not a position; pass has_aux by keyword")
    numbers = map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])
    positions = [number + count * (number < 0) for number in numbers]
    if not all(0 <= position < count for position in positions):
        raise TypeError(f"{caller}: argnums is {argnums}, but f got {count} positional arguments")
    if len(set(positions)) != len(positions):
        raise ValueError(f"{caller}: argnums {argnums} names an argument twice")
    return positions
