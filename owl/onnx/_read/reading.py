"""Turn ONNX's graphs and functions into steps, and check them on the way."""

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, defs

from owl._handle.operands import as_value
from owl._interchange.steps import Function, Step, require_support
from owl._interchange.walking import flattened, in_order
from owl._primitives import layout
from owl._tracing.values import dtype_of, shape_of
from owl.onnx._read import files, schemas
from owl.onnx._read.table import TRANSLATIONS, unsupported_form
from owl.onnx._read.values import Items, Translation

DEEPEST = 32  # graphs and functions inside each other
MOST_NODES = 1_000_000  # once every call of a function is replaced by its body
ADVICE = "Export the model without them, or run it in ONNX Runtime"
_EXPANSIONS_KEPT = 16

Key = tuple[str, str, str]  # a local function's domain, name and overload


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """Find the version of each domain. The standard one has two names."""
    return {schemas.domain_of(x): x.version for x in holder.opset_import}


def library_of(model: onnx.ModelProto) -> dict[Key, onnx.FunctionProto]:
    """List a model's own functions, once it is sure that expanding their calls comes to an end."""
    library = {(f.domain, f.name, f.overload): f for f in model.functions}
    sizes: dict[Key, int] = {}

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        _check_depth(depth)
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in library and key not in sizes:
                sizes[key] = size(library[key].node, depth + 1)
            inner = (size(x.g.node, depth + 1) for x in node.attribute if x.HasField("g"))
            total += 1 + sizes.get(key, 0) + sum(inner)
        return total

    if size(model.graph.node, 0) > MOST_NODES:
        raise ValueError(f"the model is beyond the limit of {MOST_NODES:,} nodes")
    return library


def _check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise ValueError(f"a function calls itself, or the nesting is over {DEEPEST} levels deep")


@dataclass(frozen=True)
class Reader:
    """Reads nodes, and adds the kind and the name of what it can't translate to a list."""

    opsets: Mapping[str, int]
    origin: Path | None = None
    library: Mapping[Key, onnx.FunctionProto] = field(default_factory=dict)
    untranslated: list[tuple[str, str]] = field(default_factory=list)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # inside a function
    depth: int = 0
    is_in_body: bool = False  # of a loop or a branch

    def note_foreign(self, values: Mapping[str, Any], nodes: Iterable[onnx.NodeProto]) -> None:
        """List the operators that read a type which owl lacks."""
        readers = {x: node.op_type for node in nodes for x in node.input}
        for name, x in values.items():
            if isinstance(x, files.Foreign):
                self.untranslated.append((f"{readers.get(name, 'Identity')} with {x}", name))

    def function(
        self,
        sources: Sequence[str],
        nodes: Iterable[onnx.NodeProto],
        results: Sequence[str],
        constants: Mapping[str, Any] | None = None,
    ) -> Function:
        """Read what some results need. Given `constants`, it is a body, which may capture values.

        Those follow its own sources.
        """
        _check_depth(self.depth)
        nodes = list(nodes)
        names = [*sources, *(constants or ()), *(y for node in nodes for y in node.output if y)]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"the value {twice[0]!r} is defined twice")
        makers = {y: i for i, node in enumerate(nodes) for y in node.output if y}
        steps: dict[int, Step] = {}

        def earlier(i: int) -> list[int]:
            steps[i] = self._step(nodes[i])
            return [makers[x] for x in flattened(steps[i].inputs)[::-1] if x in makers]

        order = in_order([makers[y] for y in results[::-1] if y in makers], earlier)
        ordered = [_constant(*item) for item in (constants or {}).items()]
        ordered += [steps[i] for i in order]
        known = {None, *sources}
        captured: dict[str, None] = {}
        for step in [*ordered, Step("", "the outputs", results, (), list, {})]:
            for name in (x for x in flattened(step.inputs) if x not in known):
                if name in makers:
                    raise ValueError(f"the graph has a cycle through {name!r}")
                if constants is None:
                    raise ValueError(f"nothing defines {name!r}, which is read by {step.name!r}")
                captured[name] = None
            known.update(step.outputs)
        return Function([*sources, *captured], ordered, list(results))

    def called(
        self, function: onnx.FunctionProto, arguments: Mapping[str, AttributeProto], call: Step
    ) -> Function:
        """Read a function's body for the attributes and the outputs of one call."""
        arguments = {**{x.name: x for x in function.attribute_proto}, **arguments}
        opsets = {**self.opsets, **opsets_of(function)}
        inner = replace(self, opsets=opsets, arguments=arguments, depth=self.depth + 1)
        results = [used and y for used, y in zip(call.outputs, function.output, strict=False)]
        return inner.function(function.input, function.node, results)

    def _step(self, node: onnx.NodeProto) -> Step:
        kind, name = node.op_type, node.name or next(iter(node.output), "")
        inputs, outputs = [x or None for x in node.input], [y or None for y in node.output]
        step = Step(kind, name, inputs, outputs, list, {})
        given = dict(self._attributes(node))
        if function := self.library.get((node.domain, kind, node.overload)):
            return step._replace(translation=partial(_call, self.called(function, given, step)))

        domain = schemas.domain_of(node)
        schema = schemas.schema_of(kind, domain, self.opsets)
        if schema is None:
            self.untranslated.append((f"{domain}.{kind}" if domain else kind, name))
            return step
        schemas.check(node, given, schema, name)
        given = schemas.defaults(schema) | given
        settings = {key: self._value(x, kind, name) for key, x in given.items()}
        facts = {"opset": self.opsets[domain], "outputs": len(outputs)}
        translation = None if domain else TRANSLATIONS.get(kind)
        obstacle = f"{domain}.{kind}" if domain else kind
        if translation is not None:
            wanted = _parameters(translation)
            unknown = schemas.changed(schema, given) - wanted
            form = unsupported_form(kind, settings, outputs, self.is_in_body)
            if not unknown and not form:
                settings = {key: x for key, x in (settings | facts).items() if key in wanted}
                return _with_bodies(step, _typed(translation, schemas.likes(schema)), settings)
            obstacle = f"{kind} with {form or 'the attribute ' + min(unknown)}"
        if schemas.is_function(schema):
            return step._replace(translation=self._expansion(step, given, schema))
        self.untranslated.append((obstacle, name))
        return step

    def _attributes(self, node: onnx.NodeProto) -> Iterator[tuple[str, AttributeProto]]:
        """Yield a node's attributes, with those that refer to its function's filled in."""
        for x in node.attribute:
            if not x.ref_attr_name:
                yield x.name, x
            elif (argument := self.arguments.get(x.ref_attr_name)) is not None:
                if argument.HasField("g"):
                    self.untranslated.append((f"{node.op_type} with a graph as argument", x.name))
                    argument = AttributeProto(type=AttributeProto.GRAPH)
                yield x.name, argument

    def _value(self, attribute: AttributeProto, kind: str, name: str) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            array = files.array_of(value, self.origin)
            if isinstance(array, files.Foreign):
                self.untranslated.append((f"{kind} with {array}", name))
            return array
        if attribute.type == AttributeProto.GRAPH:
            sources, results = [x.name for x in value.input], [y.name for y in value.output]
            inner = replace(self, depth=self.depth + 1, is_in_body=True)
            weights = files.weights_of(value, self.origin)
            self.note_foreign(weights, value.node)
            return inner.function(sources, value.node, results, weights), len(sources)
        if attribute.type == AttributeProto.STRINGS:
            return [x.decode(errors="replace") for x in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _expansion(
        self, step: Step, given: Mapping[str, AttributeProto], schema: defs.OpSchema
    ) -> Translation:
        """Run an operator by its definition, which may depend on its inputs' types and shapes."""
        call, opset = schemas.serialised(step, given), self.opsets[schema.domain]

        @lru_cache(_EXPANSIONS_KEPT)
        def body(*types: schemas.Type) -> Function:
            reader = replace(self, untranslated=[], library={})
            function = reader.called(schemas.definition(schema, opset, call, types), given, step)
            inner = ((f"{kind} in {schema.name}", name) for kind, name in reader.untranslated)
            require_support(inner, ADVICE)
            return function

        def translation(*inputs: Any) -> list[Any]:
            types = (None if x is None else (dtype_of(x), shape_of(x)) for x in inputs)
            return _call(body(*types), *inputs)

        return translation


@cache
def _parameters(translation: Translation) -> set[str]:
    return set(inspect.signature(translation).parameters)


def _constant(name: str, value: Any) -> Step:
    return Step("Constant", name, [], [name], lambda: value, {})


def _call(function: Function, *inputs: Any) -> list[Any]:
    if len(inputs) > len(function.sources):
        raise ValueError(f"the function takes {len(function.sources)} inputs, not {len(inputs)}")
    return function([*inputs, *[None] * (len(function.sources) - len(inputs))], None)


def _typed(translation: Translation, likes: Sequence[int | None]) -> Translation:
    """Make values of a translation's results, each with the type of the input that it is like."""

    def typed(*inputs: Any, **settings: Any) -> list[Any]:
        try:
            ys = flattened([translation(*inputs, **settings)])
        except ZeroDivisionError:
            raise ValueError("a size, a step or a count is 0") from None
        ys = [y if y is None or isinstance(y, Items) else as_value(y) for y in ys]
        for i, like in enumerate(likes[: len(ys)]):
            if like is not None and like < len(inputs) and ys[i] is not None:
                ys[i] = layout.cast(ys[i], dtype_of(inputs[like]))
        return ys

    return typed


def _with_bodies(step: Step, translation: Translation, settings: dict[str, Any]) -> Step:
    """Make what a node's graphs capture its first input: one list, which each takes in full."""
    bodies = {key: x for key, x in settings.items() if isinstance(x, tuple)}
    if not bodies:
        return step._replace(translation=translation, attributes=settings)
    captured = list(dict.fromkeys(x for f, own in bodies.values() for x in f.sources[own:]))
    for key, (f, own) in bodies.items():
        hidden = {*f.sources[:own], *f.makers}  # another body may capture the same name
        sources = [*f.sources[:own], *((x,) if x in hidden else x for x in captured)]
        settings[key] = Function(sources, f.steps, f.results)
    inputs = [captured, *step.inputs]
    return step._replace(inputs=inputs, translation=translation, attributes=settings)
