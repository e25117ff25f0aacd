"""What a primitive is, and how a call finds its interpreter."""

import enum
import sys
from collections.abc import Collection, Container, Sequence
from functools import cache
from typing import Any

import numpy as np

from owl._core.runtime.tracers import Dispatcher, shared_float, specs_in, take_shortcuts
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import (
    FLOAT64,
    PYTHON_NUMBERS,
    Computed,
    Outcome,
    Settings,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    spec_of,
)
from owl.backends._native import native
from owl.backends._native.shortcuts import SHORTCUTS
from owl.backends._protocol import Backend, DType
from owl.backends._selection import backend_for, backend_in_force

PRIMITIVES: dict[str, "Primitive"] = {}

EVERY_OPERAND = range(sys.maxsize)
RESULT = -1  # its position, after the operands

take_shortcuts(backend_in_force, native)


class Domain(enum.Flag):
    """The kinds of number that a primitive computes on. Other integers become float64."""

    REAL = 0
    INTEGER = enum.auto()
    COMPLEX = enum.auto()
    ANY = INTEGER | COMPLEX


class Primitive(Dispatcher):
    """An operation that backends compute and that transformations interpret.

    Operands are positional and settings are keywords. A subclass states the rules. Derivative
    rules get the result ``y`` and the operands, all of one dtype; those that `reads` omits may
    be a mere `Spec`. Hot paths use ``call(operands, settings)``, which spares packing those.
    """

    domain = Domain.ANY
    # Operands, such as masks and indices, that keep their own dtype.
    passive: Container[int] = ()
    # Operands in which the derivative is zero wherever it exists.
    flat_in: Container[int] = ()
    # A shorthand stands for its decomposition, to save steps on a tape. It is never batched, and
    # no graph holds one.
    is_shorthand = False
    # Whether its slope can be infinite, or have a kink, at a finite point. Warnings name its line.
    is_steep = False
    # Whether it refuses some data. `compile` runs it even if its result is unused.
    can_fail = False

    def __init__(self, name: str) -> None:
        self.name = name
        # A native kernel that checks its own operands, and so can be tried before all else.
        self.shortcut = SHORTCUTS.get(name)
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def under_root(self) -> "Primitive":
        """The same, but with a reverse rule in which a slope of zero beats an infinite adjoint."""
        return self

    @property
    def as_root(self) -> "Primitive":
        """The same, but with a forward rule in which a tangent of zero gives 0 at the origin."""
        return self

    def infer(self, *specs: Any, **settings: Any) -> Spec:
        """Check the operands' shapes, and describe the result."""
        raise NotImplementedError

    def decompose(self, *operands: Any, **settings: Any) -> Computed:
        """Compute through other primitives, for a backend without a kernel."""
        return NotImplemented

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Any, **settings: Any
    ) -> Outcome:
        """Apply to each item along the first axis of the operands marked as batched."""
        raise NotImplementedError

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        """List the positions whose data the derivatives in these operands need."""
        return ()

    def partial_jvp(
        self, position: int, tangent: Outcome, y: Any, /, *operands: Any, **settings: Any
    ) -> Outcome:
        """Return one operand's share of the result's tangent."""
        raise NotImplementedError

    def partial_vjp(
        self, position: int, dy: Outcome, y: Any, /, *operands: Any, **settings: Any
    ) -> Outcome:
        """Return one operand's adjoint: the transpose of `partial_jvp`, with no conjugation."""
        raise NotImplementedError

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Any], settings: Settings
    ) -> Outcome:
        """Return the result's tangent, given those of some operands by position."""
        total = None
        for position, tangent in tangents.items():
            share = self.partial_jvp(position, tangent, y, *operands, **settings)
            total = share if total is None else PRIMITIVES["add"](total, share)
        return total

    def vjp(
        self,
        varying: Sequence[int],
        dy: Outcome,
        y: Outcome,
        operands: Sequence[Any],
        settings: Settings,
    ) -> list[Outcome]:
        """Return the adjoints of the operands at these positions."""
        if len(varying) == 1:
            return [self.partial_vjp(varying[0], dy, y, *operands, **settings)]
        return [self.partial_vjp(position, dy, y, *operands, **settings) for position in varying]

    def check(self, operands: Sequence[Value], settings: Settings) -> Spec:
        """Describe the result of a call, or raise the error that it deserves."""
        try:
            return self.infer(*specs_in(self.operand_dtypes(operands), operands), **settings)
        except EXPLAINABLE as error:
            raise explained(error, self.name, map(spec_of, operands)) from None

    def operand_dtypes(self, operands: Sequence[Value]) -> list[DType]:
        """Find the dtype that each operand is computed in."""
        if not self.passive and (shared := shared_float(operands, ())) is not None:
            return [shared] * len(operands)
        described = [describe(operand) for operand in operands]
        active = frozenset(
            (dtype, weak) for i, (_, dtype, weak) in enumerate(described) if i not in self.passive
        )
        common = _common_dtype(active, self.domain, self.name)
        return [own if i in self.passive else common for i, (_, own, _) in enumerate(described)]

    def _call_mixed(self, operands: Sequence[Value], settings: Settings) -> Computed:
        """Take the long way, on which any levels and any dtypes may meet."""
        level = None
        for x in operands:
            if isinstance(x, Tracer) and (level is None or x.level.tag > level.tag):
                level = x.level
        if level is None:
            return self._evaluate(operands, settings)
        level.require_running()
        return level.apply(self, self._promoted(operands), settings)

    def _promoted(self, operands: Sequence[Value]) -> tuple[Value, ...]:
        """Cast before any rule runs, so that no slope is computed in a narrower type."""
        if shared_float(operands, self.passive) is not None:
            return tuple(operands)
        return tuple(
            x if type(x) in PYTHON_NUMBERS or dtype_of(x) == to else PRIMITIVES["cast"](x, dtype=to)
            for x, to in zip(operands, self.operand_dtypes(operands), strict=True)
        )

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        return self._evaluate_on(backend_for(operands), operands, settings)

    def _evaluate_on(
        self, backend: Backend, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        try:
            dtypes = self.operand_dtypes(operands)
            self.infer(*specs_in(dtypes, operands), **settings)
            arrays = list(map(backend.asarray, operands, dtypes))
            kernel = backend.kernel(self.name)
            result = NotImplemented if kernel is None else kernel(*arrays, **settings)
            if result is NotImplemented:
                result = self.decompose(*arrays, **settings)
        except EXPLAINABLE as error:
            raise explained(error, self.name, map(spec_of, operands)) from None
        if result is NotImplemented:
            raise NotImplementedError(
                f"the backend {backend!r} has no kernel for the primitive {self.name!r} on "
                f"{dtypes[-1]}, and it can't be composed of others"
            )
        return result


@cache
def _common_dtype(operands: frozenset[tuple[DType, bool]], domain: Domain, name: str) -> DType:
    examples = [dtype.type(0).item() if weak else dtype for dtype, weak in operands]
    common = np.result_type(*examples) if examples else FLOAT64
    if common.kind == "c" and Domain.COMPLEX not in domain:
        raise TypeError(f"{name} is not defined for complex numbers; take their real part or abs")
    if common.kind in "biu" and Domain.INTEGER not in domain:
        return FLOAT64
    return common
