"""Move the work of a scan's matrix products out of its steps, as far as that can be done.

- A weight's gradient, to which each step adds a small product, becomes one product after the loop.
- A thin product that reads no carry becomes one product before the loop.
- A weight that the steps still multiply by is packed for the register tile once, and not each time.

The first changes the order of a derivative's sum, and the second that of a product's.
"""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any, cast

from owl._compiler.products.batches import is_fill
from owl._compiler.scalars.scalar_steps import MOST_ELEMENTS
from owl._core.runtime.simd import panel_columns
from owl._ir.layers import Factor, factors_of, panel_product, product_layer
from owl._ir.loops import Sweep, bytes_in, parted, settings_of, sweeps_of
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex, ancestry
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.indexing import assemble
from owl._primitives.linalg import swap
from owl._tracing.several import MultiPrimitive, result

_FEWEST_STEPS = 4
_MOST_GROWTH = 2  # new rows may take so many times the room of those that the scan has
_LARGEST_FIXED = 16  # elements of a constant that stays in the body, where it may lie in registers
_MOST_THIN_ROWS = 12  # with more, a step's own product is as quick, and stays in the cache


def hoisted(subgraph: Subgraph) -> Subgraph:
    """Rearrange the scans of a subgraph, and the scans inside its loops."""
    if not _holds_products(subgraph):
        return subgraph
    level = GraphLevel()

    def translate(vertex: Vertex, inputs: list[Any]) -> Any:
        if vertex.primitive is result and isinstance(inputs[0], list):
            return inputs[0][vertex.settings["position"]]
        new = level.copy(vertex, inputs)
        if bodies := vertex.settings.get("bodies"):
            new.settings = vertex.settings | {"bodies": (*map(hoisted, bodies),)}
            is_long = vertex.settings.get("length", 0) >= _FEWEST_STEPS
            if is_long and _has_product(bodies[0]):
                return _Scan(new).results()
        return new

    arguments = [level.copy(x, ()) for x in subgraph.arguments]
    return Subgraph.of(arguments, subgraph.translated(arguments, translate))


def _holds_products(subgraph: Subgraph) -> bool:
    return any(_has_product(body) or _holds_products(body) for body in subgraph.bodies())


def _has_product(body: Subgraph) -> bool:
    """Tell whether a body multiplies by a matrix that is too large for scalar code."""
    return any(x.vertex.size > MOST_ELEMENTS for y in body.body for x in factors_of(y))


class _Scan:
    """A scan that is being rebuilt. Its tables map the body's arguments to the operands."""

    def __init__(self, call: Vertex) -> None:
        (sweep,), operands = sweeps_of(call.settings), parted(call.inputs, call.settings)
        self._call, self._length, self._level = call, call.settings["length"], GraphLevel()
        arguments = [self._level.copy(x, ()) for x in sweep.body.arguments]
        constants, (carries,), rows = parted(arguments, call.settings)
        self._constants = dict(zip(constants, operands.constants, strict=True))
        self._initial = dict(zip(carries, operands.carries[0], strict=True))
        self._stacks: dict[Vertex, Any] = dict(zip(rows, operands.stacks, strict=True))
        self._panels: dict[Factor, Vertex] = {}
        self._room = _MOST_GROWTH * bytes_in([*sweep.rows_read, *sweep.rows_written])

        results = sweep.body.translated(arguments, self._copied)
        self._next = dict(zip(carries, results, strict=False))
        self._rows = results[sweep.carries :]
        self._written = list(self._rows)

    def results(self) -> list[Vertex]:
        """Make the new call, and return what stands for the old one's results."""
        ends = [*self._next.values(), *self._rows]
        uses = Counter(x for vertex in ancestry(ends) for x in vertex.inputs) + Counter(ends)
        later = {carry: self._take_sums(carry, uses) for carry in self._initial}
        self._run()
        finals = [
            reduce(ew.add, map(self._summed, later[x]), self._finals.get(x, initial))
            for x, initial in self._initial.items()
        ]
        return finals + [self._stacks[y] for y in self._rows]

    def _run(self) -> None:
        """Call the scan, and note its last carries and the stacks that it writes."""
        written = [y for y in dict.fromkeys(self._written) if y not in self._stacks]
        results = [*self._next.values(), *written]
        read = set(ancestry(results))
        constants, rows = ([x for x in xs if x in read] for xs in (self._constants, self._stacks))
        arguments = [*constants, *self._next, *rows]
        sweep = Sweep(Subgraph.of(arguments, results), len(constants), len(self._next))
        operands = map((self._constants | self._initial | self._stacks).__getitem__, arguments)
        scan = cast(MultiPrimitive, self._call.primitive)
        settings = self._call.settings | settings_of([sweep])
        ys = self._call.level.apply_many(scan, (*operands,), settings)
        self._finals = dict(zip(self._next, ys, strict=False))
        self._stacks.update(zip(written, ys[len(self._next) :], strict=True))

    def _copied(self, vertex: Vertex, inputs: list[Vertex]) -> Any:
        is_data = vertex.size > _LARGEST_FIXED and vertex.dtype.kind in "bf"
        if vertex.primitive is CONSTANT and is_data and not is_fill(vertex):
            return self._constant(self._call.level.copy(vertex, ()))
        new = self._level.copy(vertex, inputs)
        if not (factors := factors_of(new)):
            return new
        a, b = factors
        y = self._computed_before(a, b) or self._by_panels(a, b)
        if y is None and (swapped := self._computed_before(b.swapped, a.swapped)):
            y = swap(swapped)
        if y is None:
            return new
        y = reduce(ew.add, inputs[2:], y)
        return ew.relu(y) if vertex.settings.get("relu") else y

    def _constant(self, operand: Any) -> Vertex:
        argument = self._level.variable("x", operand.shape, operand.dtype)
        self._constants[argument] = operand
        return argument

    def _computed_before(self, a: Factor, b: Factor) -> Any:
        """Multiply all the steps' rows by a constant at once, and read that as a row."""
        if _source(a.vertex) not in self._stacks or b.vertex not in self._constants:
            return None
        shape, dtype = (a.shape[0], b.shape[1]), a.vertex.dtype
        row = self._level.variable("x", shape, dtype)
        if shape[0] > _MOST_THIN_ROWS or bytes_in([row]) > self._room:
            return None
        self._room -= bytes_in([row])
        product = _product(self._tall(a), self._constants[b.vertex], (False, b.is_swapped))
        self._stacks[row] = layout.reshape(product, (self._length, *shape))
        return row

    def _by_panels(self, a: Factor, b: Factor) -> Any:
        """Multiply by a constant that is packed outside."""
        (depth, columns), width = b.shape, panel_columns(b.vertex.dtype.itemsize)
        if b.vertex not in self._constants or a.shape[0] == 1 or columns < width:
            return None
        if b not in self._panels:
            matrix = b._replace(vertex=self._constants[b.vertex]).matrix()
            if spare := -columns % width:
                index = slice(0, depth, 1), slice(0, columns, 1)
                matrix = assemble(matrix, indices=(index,), shape=(depth, columns + spare))
            panels = layout.reshape(matrix, (depth, (columns + spare) // width, width))
            self._panels[b] = self._constant(layout.transpose(panels, (1, 0, 2)))
        return self._level.apply(panel_product, (a.matrix(), self._panels[b]), {"columns": columns})

    def _take_sums(self, carry: Vertex, uses: Counter[Vertex]) -> list[Vertex]:
        """If steps only add to a carry, take out the terms that can be summed afterwards."""
        terms = list(_terms(self._next[carry], uses))
        if uses[carry] != 1 or carry not in terms:
            return []
        later = [x for x in terms if x.shape == carry.shape and self._keep_operands(x)]
        rest: list[Any] = [x for x in terms if x not in later]
        if later and len(rest) > 1:
            self._next[carry] = reduce(ew.add, rest)
        elif later:
            del self._next[carry]
        return later

    def _keep_operands(self, term: Vertex) -> bool:
        """Write what a term is made of as rows, if it can be summed from those and they fit."""
        operands = set(map(_source, _operands_to_sum(term)))
        if not operands or any(x in self._constants or is_fill(x) for x in operands):
            return False
        new = sorted(operands - {*self._stacks, *self._written}, key=lambda x: x.serial)
        if bytes_in(new) > self._room:
            return False
        self._room -= bytes_in(new)
        self._written += new
        return True

    def _summed(self, term: Vertex) -> Any:
        """Add up a term over all the steps."""
        if _is_linear(term):
            return self._call.level.copy(term, [self._summed(term.inputs[0])])
        if term.primitive is reductions.sum:
            axes = (0, *(axis + 1 for axis in term.settings["axes"]))
            return layout.reshape(reductions.sum.over(self._stack(*term.inputs), axes), term.shape)
        if factors := factors_of(term):
            return _product(self._tall(factors[0].swapped), self._tall(factors[1]), (True, False))
        a, b = (layout.reshape(self._stack(x), (self._length, x.size)) for x in _outer(term))
        return ew.checked(_product(a, b, (True, False)))

    def _stack(self, x: Vertex) -> Any:
        return layout.reshape(self._stacks[_source(x)], (self._length, *x.shape))

    def _tall(self, x: Factor) -> Any:
        """Put the matrices of all the steps below one another."""
        stack, (rows, columns) = self._stack(x.vertex), x.shape
        return layout.reshape(
            swap(stack) if x.is_swapped else stack, (self._length * rows, columns)
        )


def _product(a: Any, b: Any, transposed: tuple[bool, bool]) -> Any:
    return a.level.apply(product_layer, (a, b), {"transposed": transposed, "relu": False})


def _source(x: Vertex) -> Vertex:
    """Find the first vertex with the same elements in the same order."""
    while x.primitive.name in ("reshape", "copy"):
        (x,) = x.inputs
    return x


def _terms(total: Vertex, uses: Counter[Vertex]) -> Iterator[Vertex]:
    """Take a sum apart, down to the terms that something else uses."""
    unvisited = [total]
    while unvisited:
        x = unvisited.pop()
        if x.primitive is ew.add and uses[x] == 1:
            unvisited += reversed(x.inputs)
        else:
            yield x


def _is_linear(vertex: Vertex) -> bool:
    return vertex.primitive.name in ("checked", "reshape", "transpose")


def _outer(term: Vertex) -> list[Vertex]:
    """List the column and the row of which the chain rule makes an outer product, if it does."""
    if term.primitive is not ew.slope_product or len(term.shape) != 2:
        return []
    rows, columns = term.shape
    for a, b in (term.inputs, term.inputs[::-1]):
        if a.shape == (rows, 1) and b.shape in ((columns,), (1, columns)):
            return [a, b]
    return []


def _operands_to_sum(term: Vertex) -> list[Vertex]:
    """List the operands of a term, if it is a derivative's product or a sum over a batch."""
    is_derivative = False
    while _is_linear(term):
        is_derivative |= term.primitive is ew.checked
        (term,) = term.inputs
    if term.primitive is reductions.sum:
        (x,) = term.inputs
        return [x] if any(y.primitive is ew.slope_product for y in (x, *x.inputs)) else []
    return list(term.inputs) if is_derivative and factors_of(term) else _outer(term)
