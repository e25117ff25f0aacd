"""An integrand, and the programs for all that the derivatives of its integral are made of.

An integral's *operands* are the integrand's constants, the two limits, the weight's parameters and
the break points. Each `Step` of a derivative appends its tangents or adjoints to those.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from owl._core.runtime.sampling import Sampler
from owl._ir.loops import downstream
from owl._ir.vertex import Subgraph, called_at
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.indexing import gather
from owl._tracing.values import FLOAT64, Computed, Settings, Spec, Value, dtype_of, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._solvers.callbacks import OnValues, in_terms_of
from owl.algodiff._solvers.probes import pulled_back
from owl.scipy._quadrature.rules import Floats, gauss_legendre
from owl.scipy._quadrature.switches import Switch, hidden_order, switches_in

_NUMBER = Spec((), FLOAT64)
_WAVES = ("cos", "sin")

# Maps the integral's own operands, and some numbers in which no derivative is taken, to a value.
_Term: TypeAlias = Callable[..., Value]


class Step(NamedTuple):
    """A transformation in the operands at the positions `varying`. Its own begin at `start`.

    Those of a reverse step are the adjoints, and then a tangent for each position that is `probed`.
    """

    mode: Literal["forward", "reverse", "batch"]
    varying: tuple[int, ...]
    start: int
    probed: tuple[int, ...] = ()


class Motion(NamedTuple):
    """What moves a point: a limit, or else the zero of an element of a switch's margin."""

    limit: int | None  # its position among the operands
    switch: int = 0
    element: int = 0
    at: float = 0.0
    slope: float = 1.0  # of the margin in t


def order_of(steps: Sequence[Step]) -> int:
    """Count the derivatives among some steps."""
    return sum(step.mode != "batch" for step in steps)


def _transformed(f: OnValues, steps: Sequence[Step], operands: list[Value]) -> list[Value]:
    if not steps:
        return f(operands)
    mode, varying, start, probed = steps[-1]
    function = in_terms_of(
        functools.partial(_transformed, f, steps[:-1]), operands[:start], varying
    )
    xs, seeds = [operands[i] for i in varying], operands[start : len(operands) - len(probed)]
    if mode == "batch":
        return map_batch(lambda items: function(items)[0], shape_of(xs[0])[0], xs)
    if mode == "forward":
        return forward_jvp(function, xs, seeds)[1]
    probes = dict(zip(probed, operands[start + len(seeds) :], strict=True))
    return pulled_back(function, xs, list(map(probes.get, varying)), seeds)


def _as_vector(ys: Sequence[Value]) -> Computed:
    """Join some values, with the imaginary parts of each after its real parts."""
    parts = [x for y in ys for x in (layout.real(y), layout.imag(y))[: 1 + _is_complex(y)]]
    flat = [layout.ravel(layout.cast(x, FLOAT64)) for x in parts]
    return layout.concatenate(flat, 0)


def _is_complex(x: Value) -> bool:
    return dtype_of(x).kind == "c"


class Integrand:
    """A body that maps the constants and t to the integrand, and the name of its weight."""

    def __init__(self, body: Subgraph, weight: str | None) -> None:
        self.body, self.weight = body, weight
        self.constants = count = len(body.arguments) - 1
        self.limits, self.wvar, self.points = (count, count + 1), count + 2, count + 3
        self._programs: dict[Any, Any] = {}

    @functools.cached_property
    def program(self) -> Any:
        """The body, compiled."""
        return _built(self.body)

    @property
    def is_weighted(self) -> bool:
        """Whether QUADPACK must apply the weight. An algebraic one is part of the `density`."""
        return self.weight in (*_WAVES, "cauchy")

    def density(self, operands: Sequence[Value], t: Value) -> Value:
        """Give the integrand, with any algebraic weight."""
        (y,) = self._first.run([*operands[: self.constants], t])
        if self.weight is None or self.is_weighted:
            return y
        a, b = (operands[i] for i in self.limits)
        is_rising = ew.less(a, b)
        distances = ew.sub(t, ew.where(is_rising, a, b)), ew.sub(ew.where(is_rising, b, a), t)
        for i, name in enumerate(("alg-loga", "alg-logb")):
            y = ew.mul(y, ew.pow(distances[i], layout.slice_along(operands[self.wvar], 0, i)))
            y = ew.mul(y, ew.log(distances[i])) if self.weight in (name, "alg-log") else y
        return y

    def weighted(self, operands: Sequence[Value], t: Value) -> Value:
        """Give the integrand, with any weight."""
        y, wvar = self.density(operands, t), operands[self.wvar]
        if self.weight in _WAVES:
            return ew.mul(y, (ew.cos if self.weight == "cos" else ew.sin)(ew.mul(wvar, t)))
        return ew.div(y, ew.sub(t, wvar)) if self.weight == "cauchy" else y

    @functools.cached_property
    def _first(self) -> Subgraph:
        """The body's first result, with checkpoints opened so that their switches show."""

        def opened(primitive: Any, operands: list[Value], settings: Settings, line: Any) -> Any:
            if getattr(primitive, "inlined", None):
                return settings["body"].through(opened, operands)
            return called_at(primitive, operands, settings, line)

        first = Subgraph.of(self.body.arguments, self.body.results[:1])
        return Subgraph.traced(lambda xs: first.through(opened, xs), first.arguments)

    @functools.cached_property
    def _graph(self) -> Subgraph:
        """The density, as a function of the operands before the points, and of t."""
        wvar = Spec((2,) if str(self.weight).startswith("alg") else (), FLOAT64)
        likes = [*self.body.arguments[:-1], _NUMBER, _NUMBER, wvar, _NUMBER]
        return Subgraph.traced(lambda xs: [self.density(xs, xs[-1])], likes)

    @functools.cached_property
    def switches(self) -> list[Switch]:
        """Those of the density."""
        return switches_in(self._graph)

    @functools.cached_property
    def hidden_order(self) -> float:
        """The lowest derivative of the density that may jump elsewhere."""
        return hidden_order(self._graph)

    @functools.cached_property
    def may_be_odd_at_a_point(self) -> bool:
        """Whether it may single out some t in a way that no switch shows."""
        return self.hidden_order == 0 or not self.body.names().isdisjoint(("equal", "not_equal"))

    @functools.cached_property
    def rounding(self) -> float:
        """The relative precision of the narrowest float in it."""
        has_singles = any(x.dtype.char in "fF" for x in (*self.body.arguments, *self.body.body))
        return float(np.finfo(np.float32 if has_singles else np.float64).eps)

    @functools.cached_property
    def is_cheap(self) -> bool:
        """Whether it is plain arithmetic on small arrays."""
        return not any(x.is_call or x.size > 1000 for x in self._graph.body)

    def needs_probes(self, varying: frozenset[int]) -> bool:
        """Tell whether a derivative in some operands may depend on how they change together."""
        inner = (x.settings["integrand"] for x in self.body.body if "integrand" in x.settings)
        return any(self.moving(varying)) or any(x.may_need_probes for x in inner)

    @functools.cached_property
    def may_need_probes(self) -> bool:
        """Whether it does if all of them vary."""
        return self.needs_probes(frozenset(range(self.points)))

    def moving(self, varying: frozenset[int]) -> list[bool]:
        """Tell which switches depend on the operands at some positions."""
        if varying not in self._programs:
            margins = self._subgraph([switch.margin for switch in self.switches])
            marks = [i in varying and i < self.points for i in range(len(margins.arguments))]
            found = downstream(margins, marks, by_derivative=True)
            self._programs[varying] = [margin in found for margin in margins.results]
        return list(self._programs[varying])

    def _subgraph(self, results: Sequence[Any]) -> Subgraph:
        return Subgraph.of(self._graph.arguments, results)

    def margin(self, switch: int, operands: Sequence[Value], t: Value) -> Value:
        """Compute one switch's margin."""
        return self._subgraph([self.switches[switch].margin]).run([*operands[: self.points], t])[0]

    def states(self, operands: Sequence[Any]) -> Sampler:
        """Map t to a vector of all the margins and then all the branches."""

        def joined(xs: list[Value]) -> list[Value]:
            margins, branches, _ = zip(*self.switches, strict=True)
            known = [ew.where(ew.is_nan(x), -1.0, x) for x in branches]
            return self._subgraph([layout.concatenate([*margins, *known], 0)]).run(xs)

        return self.sampler("states", joined, [*operands[: self.points]])

    def rate(self, switch: int, operands: Sequence[Any], changes: Sequence[Any]) -> Floats:
        """Differentiate a margin. Both lists are for the operands before the points, and t."""
        varying, count = tuple(i for i, x in enumerate(changes) if x is not None), len(operands) - 1

        def pushed(xs: list[Value]) -> list[Value]:
            own = [*xs[:count], xs[-1]]
            function = in_terms_of(lambda ys: [self.margin(switch, ys, ys[-1])], own, varying)
            return forward_jvp(function, [own[i] for i in varying], xs[count:-1])[1]

        arguments = [*operands[:-1], *(changes[i] for i in varying)]
        found: Floats = self.sampler(("rate", switch, varying), pushed, arguments)(operands[-1])
        return found

    def sampler(self, key: Any, f: OnValues, arguments: list[Any]) -> Sampler:
        """Give all but t to a function of one result. It is compiled when its key is first seen."""
        if key not in self._programs:
            likes = [Spec(shape_of(x), dtype_of(x)) for x in arguments]
            graph = Subgraph.traced(f, [*likes, _NUMBER])
            self._programs[key] = _built(graph), graph.results[0].shape
        program, shape = self._programs[key]
        return Sampler(program, arguments, shape, FLOAT64)


def _built(subgraph: Subgraph) -> Any:
    from owl._compiler.executable import build  # slow to import

    return build(subgraph)[0]


class Terms:
    """The terms of Leibniz's rule at some operands, with some steps applied. Each is a vector.

    If it `adds_up`, a reverse step's vector ends with the sum of the adjoints times the probes.
    """

    def __init__(
        self,
        integrand: Integrand,
        steps: tuple[Step, ...],
        operands: list[Any],
        adds_up: bool = False,
    ) -> None:
        self._integrand, self._steps, self._operands = integrand, steps, operands
        self._order, self._adds_up = order_of(steps), adds_up
        self._key = steps, adds_up, tuple([x.shape for x in operands])

    def inside(self, wave: tuple[float, float] = (1.0, 0.0)) -> Sampler:
        """Give the density: for a `wave` of (1, 0) the factor of cos, and for (0, 1) of sin."""
        integrand = self._integrand
        if integrand.weight not in _WAVES:
            return self._sampler("inside", integrand.density)

        def term(xs: list[Value], t: Value, cos: Value, sin: Value) -> Value:
            wvar = xs[integrand.wvar]
            phase = ew.mul(ew.sub(wvar, layout.stop_gradient(wvar)), t)
            first, second = (cos, ew.neg(sin)) if integrand.weight == "cos" else (sin, cos)
            turned = ew.add(ew.mul(first, ew.cos(phase)), ew.mul(second, ew.sin(phase)))
            return ew.mul(integrand.density(xs, t), turned)

        return self._sampler("inside", term, *wave)

    def swept(self, motion: Motion, end: float) -> Floats:
        """Give the integral from an end to where it moves, by a rule exact to this order."""

        def term(xs: list[Value], end: Value, *where: Value) -> Value:
            shift = self._shift(motion, xs, *where)
            if self._order == 1:  # so that no derivative in t is needed
                fixed = list(map(layout.stop_gradient, xs))
                return ew.mul(shift, self._integrand.weighted(fixed, end))
            nodes, weights = gauss_legendre((self._order + 1) // 2)
            values = [self._integrand.weighted(xs, ew.add(end, ew.mul(shift, x))) for x in nodes]
            return ew.mul(shift, functools.reduce(ew.add, map(ew.mul, values, weights)))

        found: Floats = self._sampler(("swept", *motion[:2]), term, *motion[2:])(end)
        return found

    def stretched(self, motion: Motion, end: float, anchor: float) -> Sampler:
        """Give the integrand on an interval that stretches from an anchor, to follow its end.

        A singularity at that end then stays where it is, and is no worse in the derivative.
        """

        def term(xs: list[Value], t: Value, anchor: Value, width: Value, *where: Value) -> Value:
            shift = self._shift(motion, xs, *where)
            moved = ew.add(t, ew.mul(shift, ew.div(ew.sub(t, anchor), width)))
            return ew.mul(self._integrand.weighted(xs, moved), ew.add(1, ew.div(shift, width)))

        return self._sampler(("stretched", *motion[:2]), term, anchor, end - anchor, *motion[2:])

    def _shift(
        self, motion: Motion, xs: list[Value], element: Value, at: Value, slope: Value
    ) -> Value:
        """Give a zero that has the derivatives of a moving point."""
        if motion.limit is not None:
            return ew.sub(xs[motion.limit], layout.stop_gradient(xs[motion.limit]))
        shift: Value = 0.0
        for i in range(self._order):  # each step of the chord method makes one more order right
            margins = self._integrand.margin(motion.switch, xs, ew.add(at, shift) if i else at)
            margin = gather(margins, element)
            shift = ew.sub(shift, ew.div(ew.sub(margin, layout.stop_gradient(margin)), slope))
        return shift

    def _sampler(self, name: Any, term: _Term, *numbers: float) -> Sampler:
        count = len(self._operands)

        def function(xs: list[Value]) -> list[Value]:
            own = [xs[-1], *xs[count:-1]]
            ys = _transformed(lambda operands: [term(operands, *own)], self._steps, xs[:count])
            if self._adds_up:
                products = map(ew.mul, ys, xs[count - len(ys) : count])
                ys.append(layout.real(functools.reduce(ew.add, map(reductions.sum.over, products))))
            return [_as_vector(ys)]

        return self._integrand.sampler((name, self._key), function, [*self._operands, *numbers])
