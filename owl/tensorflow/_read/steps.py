"""A part of a TensorFlow graph, as a function of owl's values that needs TensorFlow no more."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from owl._primitives import layout
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import Value
from owl.tensorflow._raw.operations import Output, flattened
from owl.tensorflow._read.assertions import Assertion
from owl.tensorflow._read.lists import TensorList

# Flags that must hold, each with what to say if it doesn't.
Checks = list[tuple[Value, str]]

_MEASURES = ("Rank", "Shape", "Size")


class Step(NamedTuple):
    """One operation. One that holds `functions` passes its translation the checks as well."""

    kind: str
    name: str
    inputs: Sequence[Output | list[Output]]
    outputs: Sequence[Output | None]
    translation: Callable[..., Any]
    attributes: Mapping[str, Any]
    functions: Sequence["Function"] = ()


class _Values(dict[Output, Any]):
    def __missing__(self, output: Output) -> Value:  # such as a batch norm's scratch space
        raise NotImplementedError(f"import_graph: owl can't translate the output {str(output)!r}")


class Function:
    """The steps between some sources and results, in order."""

    def __init__(
        self,
        sources: list[Output],
        steps: list[Step],
        results: list[Output],
        assertions: list[Assertion],
    ) -> None:
        self.sources, self.steps, self.results = sources, steps, results
        self._assertions = assertions
        self._checking = [x for x in steps if any(f.has_assertions for f in x.functions)]
        self.has_assertions: bool = bool(assertions or self._checking)
        self.makers = {y: x for x in steps for y in x.outputs if y and y not in sources}

    @property
    def checked(self) -> list[Output]:
        """What its assertions read."""
        inner = (y for x in self._checking for y in flattened(x.inputs))
        return [*(x.holds for x in self._assertions), *inner]

    def origin(self, output: Any) -> Any:
        """See through the operations that only pass a value on."""
        while output in self.makers and self.makers[output].kind == "Identity":
            (output,) = self.makers[output].inputs
        return output

    def needs(self, wanted: Iterable[Output]) -> set[int]:
        """Find the sources whose elements some outputs depend on, and not just their shapes."""
        needed = set(wanted)
        for step in reversed(self.steps):
            is_measure = step.kind in _MEASURES and self.origin(step.inputs[0]) in self.sources
            if not needed.isdisjoint(step.outputs) and not is_measure:
                needed.update(flattened(step.inputs))
        return {i for i, x in enumerate(self.sources) if x in needed}

    def _steps_for(
        self, wanted: list[Output], given: Collection[Output], checks: bool
    ) -> list[Step]:
        needed, steps = {*wanted, *(self.checked if checks else ())}, []
        for step in reversed(self.steps):
            is_check = checks and any(step is x for x in self._checking)
            if is_check or any(y in needed and y not in given for y in step.outputs):
                needed.update(flattened(step.inputs))
                steps.append(step)
        return steps[::-1]

    def __call__(
        self,
        values: Iterable[Any],
        checks: Checks | None,
        wanted: list[Output] | None = None,
        given: Mapping[Output, Value] | None = None,
    ) -> list[Any]:
        """Apply owl's primitives to values for the sources, and add to any `checks`.

        Only what is `wanted` is computed, by default the results, and none of what is `given`.
        """
        wanted = self.results if wanted is None else wanted
        known = _Values([*zip(self.sources, values, strict=True), *(given or {}).items()])
        for step in self._steps_for(wanted, known, checks is not None):
            operands: list[Any] = [
                [known[y] for y in x] if isinstance(x, list) else known[x] for x in step.inputs
            ]
            inner = (
                {"checks": [] if checks is None else checks} if step.functions else step.attributes
            )
            try:
                results = step.translation(*operands, **inner)
            except EXPLAINABLE as error:
                where = f"import_graph: {step.kind} {step.name!r}"
                raise explained(error, where, () if step.functions else operands) from None
            results = results if isinstance(results, list) else [results]
            for output, y in zip(step.outputs, results, strict=False):
                if output and output not in known:
                    is_list = isinstance(y, TensorList)
                    known[output] = y if is_list else layout.cast(y, output.type.dtype)
        if checks is not None:
            checks += [(known[holds], reason) for holds, reason in self._assertions]
        return [known[y] for y in wanted]
