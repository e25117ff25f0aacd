"""Read the operations between some inputs and outputs out of TensorFlow."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from owl._interchange.lists import TensorList
from owl._interchange.steps import Function, Step
from owl._interchange.walking import flattened, in_order
from owl._primitives import layout
from owl.tensorflow._graph import Graph
from owl.tensorflow._raw.operations import Operation, Output
from owl.tensorflow._read import branches
from owl.tensorflow._read.assertions import GUARD, assertions_among, is_assertion
from owl.tensorflow._read.forks import SWITCHES, forks_among
from owl.tensorflow._read.frames import frames_among
from owl.tensorflow._read.functions import Library
from owl.tensorflow._read.loops import Loop
from owl.tensorflow._read.regions import Part, Region
from owl.tensorflow._read.translations import TRANSLATIONS, unsupported_form

# The operations that hold functions: the attributes that name those, and what makes a translation.
_HOLDERS: dict[str, tuple[tuple[str, ...], Callable[..., Callable[..., Any]]]] = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), (("f",), lambda f: f)),
    **dict.fromkeys(("While", "StatelessWhile"), (("cond", "body"), Loop)),
    **dict.fromkeys(
        ("If", "StatelessIf"),
        (("then_branch", "else_branch"), lambda *fs: partial(branches.choice, fs)),
    ),
    **dict.fromkeys(
        ("Case", "StatelessCase"), (("branches",), lambda *fs: partial(branches.case, fs))
    ),
}


def _functions_of(operation: Operation) -> list[str]:
    names = map(operation.attribute, _HOLDERS[operation.op_name][0])
    return [name for x in names for name in (x if isinstance(x, tuple) else [x])]


def _typed(translation: Callable[..., Any], outputs: Sequence[Output]) -> Callable[..., Any]:
    """Have a translation give the types that TensorFlow's outputs have."""

    def typed(*inputs: Any, **attributes: Any) -> list[Any]:
        ys = flattened([translation(*inputs, **attributes)])
        return [
            y if isinstance(y, TensorList) else layout.cast(y, output.type.dtype)
            for output, y in zip(outputs, ys, strict=False)
        ]

    return typed


class Reader:
    """Reads one graph, and adds the kind and the name of what it can't translate to a list."""

    def __init__(
        self, graph: Graph, library: Library, untranslated: list[tuple[str, str]], scope: str = ""
    ) -> None:
        self._graph, self._library = graph, library
        self._untranslated, self._scope = untranslated, scope
        operations = list(graph._all())
        # A guard is read as its assertion alone, which needs no branch.
        forks = (x for x in forks_among(operations) if GUARD not in x.name)
        regions = [*frames_among(operations), *forks]
        self._regions = {y.operation: x for x in regions for y in x.outputs if y}

    def between(self, inputs: Sequence[str], outputs: Sequence[str]) -> Function:
        """Read what lies between some nodes."""
        sources = [self._graph.node(name)._output for name in inputs]
        if len(set(sources)) != len(inputs):
            raise ValueError(f"import_graph: an input is repeated in {inputs}")
        results = [self._graph.node(name)._output for name in outputs]
        return self._function(Part(sources, results, []))

    def _function(self, part: Part) -> Function:
        sources, fed = part.sources, {x.operation for x in part.sources}

        def makers(needed: Sequence[Output]) -> list[Operation]:
            return [self._standing_for(x.operation) for x in needed if x not in sources]

        def awaited(controls: Iterable[Operation]) -> list[Operation]:
            return [self._standing_for(x) for x in controls if x not in fed]

        def inputs(x: Operation) -> list[Operation]:
            return makers(flattened(self._regions[x].inputs) if x in self._regions else x.inputs)

        def prerequisites(x: Operation) -> list[Operation]:
            starts = self._regions[x].entries if x in self._regions else [x]
            return inputs(x) + awaited(y for start in starts for y in start.control_inputs)

        running = in_order(makers(part.results) + awaited(part.targets), prerequisites)
        assertions = list(assertions_among(running, self._library))
        wanted = makers([*part.results, *(x.holds for x in assertions)])
        wanted += filter(self._holds_assertions, running)
        if assertions:  # which a switch of no known branch might turn off, so refuse that
            wanted += (x for x in running if x.op_name in SWITCHES and GUARD not in x.name)
        steps = map(self._step, in_order(wanted, inputs))
        return Function(sources, list(filter(None, steps)), part.results, assertions)

    def _standing_for(self, x: Operation) -> Operation:
        """Let the maker of a region's first output stand for the whole of it."""
        return next(filter(None, self._regions[x].outputs)).operation if x in self._regions else x

    def _holds_assertions(self, x: Operation) -> bool:
        """Tell whether there are assertions inside an operation, which then matters even unread."""
        if x in self._regions:
            inner = (y for part in self._regions[x].parts for y in part.operations())
            return any(is_assertion(y) or self._calls_assertions(y) for y in inner)
        return self._calls_assertions(x) and not is_assertion(x)

    def _calls_assertions(self, x: Operation) -> bool:
        return x.op_name in _HOLDERS and any(map(self._library.has_assertions, _functions_of(x)))

    def _step(self, x: Operation) -> Step | None:
        if x in self._regions:
            return self._lowered(self._regions[x])
        if x.op_name in _HOLDERS:
            inputs = x.grouped_inputs()
            functions = [self._called(name, x, inputs[-1]) for name in _functions_of(x)]
            translation = _HOLDERS[x.op_name][1](*functions)
            return Step(x.op_name, x.name, inputs, x.outputs, translation, {}, functions)
        if x.op_name not in TRANSLATIONS:
            self._untranslated.append((x.op_name, self._scope + x.name))
        elif form := unsupported_form(x):
            self._untranslated.append((f"{x.op_name} with {form}", self._scope + x.name))
        else:
            inputs, translation = x.grouped_inputs(), _typed(TRANSLATIONS[x.op_name], x.outputs)
            return Step(x.op_name, x.name, inputs, x.outputs, translation, x.attributes())
        return None

    def _called(self, name: str, call: Operation, operands: Any) -> Function:
        graph, inputs, outputs = self._library.body(name, [x.type for x in operands])
        with graph:
            reader = Reader(graph, self._library, self._untranslated, f"{self._scope}{call.name}/")
            return reader.between(inputs, outputs)

    def _lowered(self, region: Region) -> Step:
        kind, name, _, inputs, parts, outputs = region
        functions = list(map(self._function, parts))
        return Step(kind, name, inputs, outputs, _HOLDERS[kind][1](*functions), {}, functions)
