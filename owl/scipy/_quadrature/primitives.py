"""An integral and its derivatives, as primitives. A rule only adds a `Step` to the settings."""

import functools
import math
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from owl._primitives import layout
from owl._tracing.several import CALL
from owl._tracing.values import (
    FLOAT64,
    INT64,
    Outcome,
    Settings,
    Spec,
    Tracer,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.algodiff._loops.building import strong
from owl.algodiff._modes import reverse
from owl.algodiff._solvers.primitive import Solver
from owl.backends._native.warn import warn_user
from owl.scipy._quadrature.edges import generic
from owl.scipy._quadrature.integrand import Integrand, Step
from owl.scipy._quadrature.leibniz import derivative
from owl.scipy._quadrature.rules import Tolerance

_MOST_STEPS_BACK = 200
_MOST_NUMBERS_IN_BATCH = 1 << 12


class _Quadrature(Solver):
    """The settings are the `integrand`, SciPy's `routine`, its `options`, and the `steps`."""

    def call(self, operands: Sequence[Value], settings: Settings) -> list[Value]:
        """Let the reverse rule see where its operands came from."""
        settings = {name: x for name, x in settings.items() if name != "origins"}
        levels = [x.level for x in operands if isinstance(x, Tracer)]
        level = max(levels, key=lambda level: level.tag, default=None)
        if isinstance(level, reverse.ReverseLevel):
            settings["origins"] = {
                i: x.step
                for i, x in enumerate(operands)
                if type(x) is reverse.DR and x.level is level
            }
        return super().call(operands, settings)

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        seeds = [layout.cast(x, dtype_of(operands[i])) for i, x in tangents.items()]
        found = _after(Step("forward", tuple(tangents), len(operands)), operands, seeds, settings)
        return found + [layout.zeros_like(x) for x in y[len(found) :]]

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        integrand = settings["integrand"]
        results = enumerate(_results(operands, settings))
        seeds = [layout.cast(dy.get(i, layout.zeros_like(x)), x.dtype) for i, x in results]
        probed = tuple(i for i in varying if i < integrand.points)
        if any(integrand.moving(frozenset(probed))):
            seeds += _joint_tangents([settings["origins"][i] for i in probed])
        else:
            probed = ()
        step = Step("reverse", tuple(varying), len(operands), probed)
        return _after(step, operands, seeds, settings)


def _after(
    step: Step, operands: Sequence[Value], seeds: Sequence[Value], settings: Settings
) -> list[Value]:
    return _derivative.call([*operands, *seeds], settings | {"steps": (*settings["steps"], step)})


def _joint_tangents(origins: Sequence[reverse.Step]) -> list[Value]:
    """Give tangents for some values on a tape, which keep whatever relations there are among them.

    Adjoints are found for each operand apart. But a singularity at a limit gives finite ones only
    if the two move together, as in ``1 / sqrt(cos(t) - cos(b))``, and just the tape knows that.
    """
    newest_first = sorted({(step.age, step) for step in origins})
    seen, between = set(origins), list[reverse.Step]()
    tangents: dict[reverse.Step, Any] = {}
    while newest_first:
        _, step = heappop(newest_first)
        is_far_enough = not (newest_first or tangents) or len(between) > _MOST_STEPS_BACK
        if step.primitive is None or (is_far_enough and step.dtype is not CALL.dtype):
            tangents[step] = generic(*step.shape, start=7 * len(tangents)).astype(step.dtype)
            continue
        between.append(step)
        for parent in set(step.parents) - seen:
            seen.add(parent)
            heappush(newest_first, (parent.age, parent))
    for step in reversed(between):
        assert step.primitive is not None
        given = {i: tangents[x] for i, x in zip(step.varying, step.parents, strict=True)}
        y = step if step.y is None else step.y
        tangents[step] = step.primitive.jvp(given, y, step.operands, step.settings)
    return [strong(layout.stop_gradient(layout.cast(tangents[x], x.dtype))) for x in origins]


def _results(operands: Sequence[Value | Spec], settings: Settings) -> list[Spec]:
    """Describe the integral, or what the steps make of it."""
    y = settings["integrand"].body.results[0]
    specs = [Spec(y.shape, y.dtype)]
    shapes = list(map(shape_of, operands))
    for step in settings["steps"]:  # an item's operands lack the axes of later batches
        for i in step.varying if step.mode == "batch" else ():
            shapes[i] = shapes[i][1:]
    for step in settings["steps"]:
        if step.mode == "reverse":
            specs = [Spec(shapes[i], dtype_of(operands[i])) for i in step.varying]
        elif step.mode == "batch":
            for i in step.varying:
                shapes[i] = shape_of(operands[i])[-1 - len(shapes[i]) :]
            specs = [Spec((shapes[step.varying[0]][0], *x.shape), x.dtype) for x in specs]
    return specs


class _Integral(_Quadrature):
    """Gives the value, its error, and the number of evaluations.

    A body that holds an integral may give all three too. They count towards the last two.
    """

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        (y,) = _results(operands, settings)
        return [y, Spec((), y.dtype if settings["routine"] == "quad" else FLOAT64), Spec((), INT64)]

    def value_and_jvp(
        self, tangents: dict[int, Value], operands: Sequence[Value], settings: Settings
    ) -> tuple[list[Value], list[Any]]:
        ys = self.call(operands, settings)
        return ys, [*self.jvp(tangents, ys[:1], operands, settings), None, None]

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        inner: list[list[Any]] = []
        value, error, *report = by_scipy(operands, settings, inner)
        reports = [[vars(report[0])]] if settings["routine"] == "quad_vec" else [report]
        if "real" in reports[0][0]:
            reports = [x if type(x) is tuple else [x] for x in report[0].values()]
        for _, *complaint in reports:
            if complaint and not dict(settings["options"]).get("full_output"):
                from scipy.integrate import IntegrationWarning

                warn_user(complaint[0], IntegrationWarning)
        count = sum(x[2] for x in inner) if inner else sum(x[0]["neval"] for x in reports)
        found = value, max([error, *(x[1] for x in inner)]), count
        pairs = zip(found, self.specs(operands, settings), strict=True)
        return [np.asarray(y, spec.dtype)[()] for y, spec in pairs]


def by_scipy(operands: Sequence[Value], settings: Settings, inner: list[list[Any]]) -> Any:
    """Give SciPy's full output. Collect in `inner` what a nested integral gives."""
    import scipy.integrate

    integrand: Integrand = settings["integrand"]
    *constants, a, b, wvar, points = map(to_numpy, operands)
    run = functools.partial(integrand.program, *constants)
    options = dict(settings["options"], full_output=True)
    if points.size:
        options["points"] = points
    if integrand.weight is not None:
        options |= {"weight": integrand.weight, "wvar": tuple(wvar) if wvar.ndim else float(wvar)}

    def nested(t: float) -> Any:
        inner.append(ys := run(t))
        return ys[0]

    function = nested if len(integrand.body.results) > 1 else lambda t: run(t)[0]
    return getattr(scipy.integrate, settings["routine"])(function, float(a), float(b), **options)


class _Derivative(_Quadrature):
    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return _results(operands, settings)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Integrate for all the tangents or adjoints at once, if the integral itself is shared."""
        pairs = zip(operands, batched, strict=True)
        item = [Spec(shape_of(x)[flag:], dtype_of(x)) for x, flag in pairs]
        numbers = size * sum(math.prod(x.shape) for x in _results(item, settings))
        if any(batched[: settings["integrand"].points + 1]) or numbers > _MOST_NUMBERS_IN_BATCH:
            return super().batch(size, batched, *operands, **settings)
        positions = tuple(i for i, flag in enumerate(batched) if flag)
        return _after(Step("batch", positions, len(operands)), operands, [], settings)

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        integrand, steps, options = (
            settings["integrand"],
            settings["steps"],
            dict(settings["options"]),
        )
        arrays, specs = list(map(to_numpy, operands)), _results(operands, settings)
        sizes = [math.prod(x.shape) * (1 + (x.dtype.kind == "c")) for x in specs]
        unit, ends = 1.0, [step.start for step in steps[1:]] + [len(arrays)]
        for step, end in zip(steps, ends, strict=True):
            seeds = arrays[step.start : end - len(step.probed)]
            unit *= max((float(abs(x).max(initial=0)) for x in seeds), default=1)
        tolerance = Tolerance(
            options["epsabs"], options["epsrel"], unit, 30 * integrand.rounding, options["limit"]
        )
        a, b = (arrays[i] for i in integrand.limits)
        if np.isnan(a) or np.isnan(b) or not sum(sizes):
            flat = np.full(sum(sizes), math.nan)
        else:
            with np.errstate(all="ignore"):
                flat = derivative(integrand, steps, arrays, tolerance, sum(sizes))
        if b < a:
            flat *= _reversed_sign(bool(options.get("complex_func")))
        results, start = [], 0
        for spec, size in zip(specs, sizes, strict=True):
            part, start = flat[start : start + size], start + size
            if spec.dtype.kind == "c":
                part = part.reshape(2, -1).T.copy().view(complex)
            results.append(part.reshape(spec.shape).astype(spec.dtype)[()])
        return results


@functools.cache
def _reversed_sign(is_complex: bool) -> float:
    """Ask SciPy, as some versions don't negate a complex integral whose limits are reversed."""
    from scipy.integrate import quad

    return float(np.sign(quad(lambda t: 1.0, 1, 0, complex_func=is_complex)[0].real))


integral = _Integral("integral")
_derivative = _Derivative("integral_derivative")
