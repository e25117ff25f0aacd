"""An integral and its derivatives, as primitives. A rule only adds a `Step` to the settings.

The other settings are the `integrand`, SciPy's `routine` and its `options`, and the shape of the
`stack` of integrals, with which every operand and result begins.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._core.runtime.sampling import Sampler
from owl._primitives import layout
from owl._tracing.values import (
    FLOAT64,
    INT64,
    Outcome,
    Settings,
    Spec,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.algodiff._solvers.probes import Probing, probes_of
from owl.backends._native.warn import warn_user
from owl.scipy._quadrature.integrand import Integrand, Step
from owl.scipy._quadrature.leibniz import derivative
from owl.scipy._quadrature.rules import Tolerance

_MOST_IN_BATCH = 1 << 12  # numbers that one derivative gives
_MOST_REPEATED = 1 << 22  # numbers that the integrals of a stack could have shared


class _Quadrature(Probing):
    def specs(self, operands: Sequence[Value | Spec], settings: Settings) -> list[Spec]:
        stack = settings["stack"]
        one = [Spec(shape_of(x)[len(stack) :], dtype_of(x)) for x in operands]
        return [Spec(stack + y.shape, y.dtype) for y in self._specs_of_one(one, settings)]

    def _specs_of_one(self, operands: Sequence[Any], settings: Settings) -> list[Spec]:
        raise NotImplementedError

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        arrays = [x if type(x) is np.ndarray else to_numpy(x) for x in operands]
        if not settings["stack"]:
            return self._one(arrays, settings)
        results = [np.empty(y.shape, y.dtype) for y in self.specs(operands, settings)]
        for index in np.ndindex(settings["stack"]):
            found = self._one([x[*index, ...] for x in arrays], settings)
            for result, y in zip(results, found, strict=True):
                result[index] = y
        return results

    def _one(self, operands: list[Any], settings: Settings) -> list[Any]:
        raise NotImplementedError

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Make a stack if there are probes, since they can't see out of a loop."""
        shared = (
            math.prod(shape_of(x)) for x, flag in zip(operands, batched, strict=True) if not flag
        )
        if not settings["integrand"].may_need_probes or size * sum(shared) > _MOST_REPEATED:
            return super().batch(size, batched, *operands, **settings)
        stacked = layout.all_batched(size, batched, operands)
        return self.call(stacked, settings | {"stack": (size, *settings["stack"])})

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
        integrand, results = settings["integrand"], _derivative.specs(operands, settings)
        seeds = [
            layout.cast(dy.get(i, layout.zeros_like(x)), x.dtype) for i, x in enumerate(results)
        ]
        probed = tuple(i for i in varying if i < integrand.points)
        probed = probed if integrand.needs_probes(frozenset(probed)) else ()
        seeds += probes_of([settings["origins"][i] for i in probed])
        return _after(
            Step("reverse", tuple(varying), len(operands), probed), operands, seeds, settings
        )


def _after(
    step: Step, operands: Sequence[Value], seeds: Sequence[Value], settings: Settings
) -> list[Value]:
    return _derivative.call([*operands, *seeds], settings | {"steps": (*settings["steps"], step)})


class _Integral(_Quadrature):
    """Gives the value, its error, and the number of evaluations.

    A body that holds an integral may give all three too. They count towards the last two.
    """

    def _specs_of_one(self, operands: Sequence[Any], settings: Settings) -> list[Spec]:
        y = settings["integrand"].body.results[0]
        error = Spec((), y.dtype if settings["routine"] == "quad" else FLOAT64)
        return [y, error, Spec((), INT64)]

    def value_and_jvp(
        self, tangents: dict[int, Value], operands: Sequence[Value], settings: Settings
    ) -> tuple[list[Value], list[Any]]:
        ys = self.call(operands, settings)
        return ys, [*self.jvp(tangents, ys[:1], operands, settings), None, None]

    def _one(self, operands: list[Any], settings: Settings) -> list[Any]:
        inner: list[list[Any]] = []
        value, error, *report = by_scipy(operands, settings, inner)
        reports = [[vars(report[0])]] if settings["routine"] == "quad_vec" else [report]
        if "real" in reports[0][0]:
            reports = [x if type(x) is tuple else [x] for x in report[0].values()]
        for _, *complaint in reports:
            if complaint and not dict(settings["options"])["full_output"]:
                from scipy.integrate import IntegrationWarning

                warn_user(complaint[0], IntegrationWarning)
        count = sum(x[2] for x in inner) if inner else sum(x[0]["neval"] for x in reports)
        found = value, max([error, *(x[1] for x in inner)]), count
        pairs = zip(found, self._specs_of_one(operands, settings), strict=True)
        return [np.asarray(y, spec.dtype)[()] for y, spec in pairs]


def by_scipy(operands: Sequence[Any], settings: Settings, inner: list[list[Any]]) -> Any:
    """Give SciPy's full output. Collect in `inner` what a nested integral gives."""
    import scipy.integrate

    integrand: Integrand = settings["integrand"]
    *constants, a, b, wvar, points = operands
    options = dict(settings["options"], full_output=True)
    if points.size:
        options["points"] = points
    if integrand.weight is not None:
        options |= {"weight": integrand.weight, "wvar": tuple(wvar) if wvar.ndim else float(wvar)}

    def nested(t: float) -> Any:
        inner.append(ys := integrand.program(*constants, t))
        return ys[0]

    y, *others = integrand.body.results
    function = nested if others else Sampler(integrand.program, constants, y.shape, y.dtype)
    return getattr(scipy.integrate, settings["routine"])(function, float(a), float(b), **options)


class _Derivative(_Quadrature):
    def _specs_of_one(self, operands: Sequence[Any], settings: Settings) -> list[Spec]:
        specs = settings["integrand"].body.results[:1]
        shapes = [x.shape for x in operands]
        for step in settings["steps"]:  # each step sees them without the axes of later batches
            for i in step.varying if step.mode == "batch" else ():
                shapes[i] = shapes[i][1:]
        for step in settings["steps"]:
            if step.mode == "reverse":
                specs = [Spec(shapes[i], operands[i].dtype) for i in step.varying]
            elif step.mode == "batch":
                for i in step.varying:
                    shapes[i] = operands[i].shape[-1 - len(shapes[i]) :]
                specs = [Spec((shapes[step.varying[0]][0], *y.shape), y.dtype) for y in specs]
        return list(specs)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Integrate for all the tangents or adjoints at once, if the integral itself is shared."""
        pairs = zip(operands, batched, strict=True)
        item = [Spec(shape_of(x)[flag:], dtype_of(x)) for x, flag in pairs]
        is_shared = not (settings["stack"] or any(batched[: settings["integrand"].points + 1]))
        if not is_shared or size * sum(_sizes(self.specs(item, settings))) > _MOST_IN_BATCH:
            return super().batch(size, batched, *operands, **settings)
        positions = tuple(i for i, flag in enumerate(batched) if flag)
        return _after(Step("batch", positions, len(operands)), operands, [], settings)

    def _one(self, operands: list[Any], settings: Settings) -> list[Any]:
        integrand, steps, options = (
            settings["integrand"],
            settings["steps"],
            dict(settings["options"]),
        )
        unit, ends = 1.0, [step.start for step in steps[1:]] + [len(operands)]
        for step, end in zip(steps, ends, strict=True):
            seeds = operands[step.start : end - len(step.probed)]
            unit *= max((float(abs(x).max(initial=0)) for x in seeds), default=1)
        unit = unit if math.isfinite(unit) else 1.0
        tolerance = Tolerance(
            options["epsabs"], options["epsrel"], unit, 30 * integrand.rounding, options["limit"]
        )
        specs = self._specs_of_one(operands, settings)
        sizes, (a, b) = _sizes(specs), (float(operands[i]) for i in integrand.limits)
        if math.isnan(a) or math.isnan(b) or not sum(sizes):
            flat = np.full(sum(sizes), math.nan)
        else:
            with np.errstate(all="ignore"):
                flat = derivative(integrand, steps, operands, tolerance, sum(sizes))
        if b < a:
            flat *= _reversed_sign(bool(options.get("complex_func")))
        results = []
        for spec, size in zip(specs, sizes, strict=True):
            part, flat = flat[:size], flat[size:]
            if spec.dtype.kind == "c":
                part = part.reshape(2, -1).T.copy().view(complex)
            results.append(part.reshape(spec.shape).astype(spec.dtype, copy=False)[()])
        return results


def _sizes(specs: Sequence[Spec]) -> list[int]:
    """Count the real numbers in each."""
    return [math.prod(y.shape) * (1 + (y.dtype.kind == "c")) for y in specs]


@functools.cache
def _reversed_sign(is_complex: bool) -> float:
    """Ask SciPy, as some versions don't negate a complex integral whose limits are reversed."""
    from scipy.integrate import quad

    return float(np.sign(quad(lambda t: 1.0, 1, 0, complex_func=is_complex)[0].real))


integral = _Integral("integral")
_derivative = _Derivative("integral_derivative")
