"""The driver of rewrites. It rebuilds a graph in one pass, and so takes linear time.

On the way it folds constants, merges common subexpressions and drops dead vertices. None of
those changes a result.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from owl._ir.identity import call_identity, constant_identity
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex
from owl._primitives.elementwise import varying
from owl._tracing.dispatch import Primitive
from owl._tracing.values import FLOAT64, Settings, Value
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._protocol import DType
from owl.backends._selection import using

# Returns a replacement with the same shape and dtype, built by calling primitives, or None.
Rule = Callable[[Vertex], Value | None]
Rules = Mapping[str, Sequence[Rule]]

_MOST_FOLDED_BYTES = 64 << 20  # all are held until the pass ends


class Rewriter(GraphLevel):
    """A level that simplifies each vertex as it is made, those that rules make included."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self._rules, self._folded_bytes = rules, 0
        self._known: dict[Hashable, Vertex] = {}
        self.used_once: set[Vertex] = set()

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Any:
        vertex = super().apply(primitive, operands, settings)
        return self.simplified(vertex, vertex.inputs)

    def constant(self, value: Value, dtype: DType) -> Vertex:
        return self.merged_constant(super().constant(value, dtype))

    def forget(self) -> None:
        """Let go of the vertices, which point back here, so that they are freed by count."""
        self._known.clear()
        self.used_once.clear()

    def merged_constant(self, vertex: Vertex) -> Vertex:
        """Return the first constant that equals this one."""
        return self._known.setdefault(constant_identity(vertex), vertex)

    def simplified(self, like: Vertex, inputs: tuple[Vertex, ...]) -> Vertex:
        """Return the vertex that is to stand for a call like this one, on these inputs."""
        primitive, settings = like.primitive, like.settings
        key = call_identity(primitive, inputs, settings)
        if key is None:
            return self.copy(like, inputs)
        vertex = self._known.get(key)
        if vertex is None:
            vertex = Vertex(self, primitive, inputs, settings, like.shape, like.dtype, like.weak)
            # On single real numbers, only a constant gives a rule a chance worth the asking.
            first, last = inputs[0], inputs[-1]
            is_simple = not (
                like.shape or first.shape or "c" in (like.dtype.kind, first.dtype.kind)
            )
            if not is_simple or CONSTANT in (first.primitive, last.primitive):
                vertex = self._rewritten(vertex)
            self._known[key] = vertex
        return vertex

    def _rewritten(self, vertex: Vertex) -> Vertex:
        for x in vertex.inputs:
            if x.primitive is not CONSTANT:
                break
        else:
            self._folded_bytes += vertex.size * vertex.dtype.itemsize
            is_small = self._folded_bytes <= _MOST_FOLDED_BYTES or not vertex.shape
            if is_small and vertex.primitive is not varying:
                before = alarm.latest
                folded = vertex.primitive(*(x.value for x in vertex.inputs), **vertex.settings)
                if alarm.latest is before:  # else the program must raise it too
                    return self.constant(folded, vertex.dtype)
        for rule in self._rules.get(vertex.primitive.name, ()):
            replacement = rule(vertex)
            if replacement is not None:
                return self.lift(replacement, vertex.dtype)
        return vertex


def rewritten(subgraph: Subgraph, rules: Rules, *, count_uses: bool = False) -> Subgraph:
    """Apply rules to every vertex. With `count_uses`, they may consult ``level.used_once``."""
    level = Rewriter(rules)
    used_once = _used_once(subgraph) if count_uses else ()
    new = {old: level.copy(old, ()) for old in subgraph.arguments}
    renamed = new.__getitem__
    with using(native, FLOAT64):
        for old in subgraph.body:
            if old.primitive is CONSTANT:
                new[old] = level.merged_constant(level.copy(old, ()))
            else:
                new[old] = level.simplified(old, tuple(map(renamed, old.inputs)))
            if old in used_once:
                level.used_once.add(new[old])
    level.forget()
    return Subgraph.of(list(map(renamed, subgraph.arguments)), list(map(renamed, subgraph.results)))


def _used_once(subgraph: Subgraph) -> set[Vertex]:
    uses = Counter([x for vertex in subgraph.body for x in vertex.inputs])
    return {x for x, count in uses.items() if count == 1}.difference(subgraph.results)


def number_in(vertex: Vertex) -> Any:
    """Return the one real number that fills a constant, or None."""
    if vertex.primitive is not CONSTANT or vertex.dtype.kind != "f":
        return None
    if vertex.weak:  # as it will be computed: 1e-60 is 0 in float32
        return (
            vertex.value
            if vertex.dtype.itemsize == 8
            else native.asarray(vertex.value, vertex.dtype)
        )
    is_uniform = vertex.size == 1 or (vertex.size and not any(vertex.value.strides))
    return vertex.value.flat[0] if is_uniform else None
