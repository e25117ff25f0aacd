"""A graph that has been read from a file, as a function of owl's values."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from owl._interchange.walking import flattened
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import Value

# Whatever names a value in the format. None stands for one that is left out.
Output: TypeAlias = Any
# Flags that must hold, each with what to say if it doesn't.
Checks = list[tuple[Value, str]]

_MEASURES = ("Rank", "Shape", "Size")


class Assertion(NamedTuple):
    """A flag that must be true, and what to say if it isn't."""

    holds: Output
    reason: str


class Step(NamedTuple):
    """One operation. One that holds `functions` passes its translation the checks as well."""

    kind: str
    name: str
    inputs: Sequence[Output | list[Output]]
    outputs: Sequence[Output]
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
        assertions: Sequence[Assertion] = (),
    ) -> None:
        self.sources, self.steps, self.results = sources, steps, results
        self._assertions = assertions
        self._checking = [x for x in steps if any(f.has_assertions for f in x.functions)]
        self.has_assertions: bool = bool(assertions or self._checking)
        own = set(sources)
        self.makers = {y: x for x in steps for y in x.outputs if y and y not in own}

    @property
    def checked(self) -> list[Output]:
        """What its assertions read."""
        inner = (y for x in self._checking for y in flattened(x.inputs))
        return [*(x.holds for x in self._assertions), *inner]

    @cached_property
    def size(self) -> int:
        """The number of its steps, with those of the functions that they hold."""
        held = (f for x in self.steps for f in (*x.functions, *x.attributes.values()))
        return len(self.steps) + sum(f.size for f in held if isinstance(f, Function))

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
        known[None] = None
        steps = self._steps_for(wanted, known, checks is not None)
        last_reader = {y: step for step in steps for y in flattened(step.inputs)}
        kept = {None, *wanted, *self.checked}
        for step in steps:
            operands: list[Any] = [
                [known[y] for y in x] if isinstance(x, list) else known[x] for x in step.inputs
            ]
            inner = {"checks": [] if checks is None else checks} if step.functions else {}
            try:
                results = step.translation(*operands, **step.attributes, **inner)
            except EXPLAINABLE as error:
                where = f"import_graph: {step.kind} {step.name!r}"
                raise explained(error, where, () if step.functions else operands) from None
            results = results if isinstance(results, list) else [results]
            for output, y in zip(step.outputs, results, strict=False):
                if output and output not in known:
                    known[output] = y
            for output in flattened(step.inputs):
                if last_reader[output] is step and output not in kept:
                    known.pop(output, None)
        if checks is not None:
            checks += [(known[holds], reason) for holds, reason in self._assertions]
        return [known[y] for y in wanted]


def require_support(untranslated: Iterable[tuple[str, str]], advice: str) -> None:
    """Refuse some operations, given by kind and name, in one error that lists every kind."""
    users = defaultdict(list)
    for kind, name in untranslated:
        users[kind].append(name)
    if users:
        listed = "".join(
            f"\n  {kind}: {names[0]!r}" + f" and {len(names) - 1} more" * (len(names) > 1)
            for kind, names in sorted(users.items())
        )
        raise NotImplementedError(
            f"import_graph: owl can't translate these operations. {advice}:{listed}"
        )
