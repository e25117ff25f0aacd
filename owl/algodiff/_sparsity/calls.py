"""Labels through a call that has no rule, such as a `custom_op` or a solver.

Its results depend on all its operands, unless the user or a root's equations say otherwise. The
rules here work on a whole batch, each of whose items has a row of labels.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from owl._core.array.sets import Sets
from owl._ir.vertex import Subgraph
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import Outcome, Settings, Spec, Value, shape_of, spec_of, untraced
from owl.algodiff._boundary import shown
from owl.algodiff._calls.custom import example_of
from owl.algodiff._modes.batching import Batched, BatchLevel
from owl.algodiff._sparsity.labels import (
    STEADY,
    Labelled,
    Labels,
    along,
    by_groups,
    by_targets,
    components,
    labels_of,
    new_atoms,
    rows_of,
    spread,
    unflat,
    union,
)

if TYPE_CHECKING:
    from owl.algodiff._sparsity.patterns import PatternLevel


def opaque(
    level: "PatternLevel", primitive: Primitive, operands: Sequence[Value], settings: Settings
) -> Outcome:
    """Label the results of a call. Its operands may be the items of a batch."""
    given = next((x.level for x in operands if isinstance(x, Batched)), None)
    if isinstance(primitive, MultiPrimitive):
        specs = primitive.specs(operands, settings)
    else:
        specs = [primitive.check(operands, settings)]
    batch = given or BatchLevel(1)
    size = sum(math.prod(y.shape) for y in specs)
    if primitive.name == "custom":
        shares = _declared(level.sets, batch, settings["call"], operands, size)
    elif primitive.name == "implicit":
        shares = [_coupled(level, batch, settings["residual"], operands[:-1])]
    else:
        varying = (x for i, x in enumerate(operands) if i not in primitive.flat_in)
        shares = [along(level.sets, _rows(batch, x), [1]) for x in varying]
    total = spread(union(level.sets, np.asarray(STEADY), *shares), (batch.size, size))

    results: list[Value] = []
    for y, labels in zip(specs, unflat(total, [y.shape for y in specs]), strict=True):
        labels = labels if given else labels[0]
        own = Labelled(
            level, Spec(labels.shape, y.dtype), labels if y.dtype.kind in "fc" else STEADY
        )
        results.append(Batched(batch, own) if given else own)
    return results if isinstance(primitive, MultiPrimitive) else results[0]


def _rows(batch: BatchLevel, x: Value) -> Labels:
    return labels_of(batch.items_of(x)).reshape(batch.size, math.prod(shape_of(x)))


def _coupled(
    level: "PatternLevel", batch: BatchLevel, residual: Subgraph, operands: Sequence[Value]
) -> Labels:
    """Give each unknown of a root the labels of all the equations that are connected to it."""
    sets, like = level.sets, residual.arguments[-1]
    first, atoms = sets.atoms(0), new_atoms(sets, (batch.size, *like.shape))
    z = Batched(batch, Labelled(level, Spec(atoms.shape, like.dtype), atoms))
    (equations,) = level.run(residual, [*operands[:-1], z])
    starts, members = sets.leaves(_rows(batch, equations).flatten(), first)
    rows, is_unknown, nodes = rows_of(starts) + atoms.size, members >= first, 2 * atoms.size
    count, parts = components(rows[is_unknown], members[is_unknown] - first, nodes, "weak")
    united = by_targets(sets, members[~is_unknown], parts[rows[~is_unknown]], count)
    return united[parts[: atoms.size]].reshape(batch.size, like.size)


def _declared(
    sets: Sets, batch: BatchLevel, call: Any, operands: Sequence[Value], size: int
) -> list[Labels]:
    """Find each argument's share in the results of a `custom_op`, which have some size in all."""
    shares, given = [], _for_each_argument(call, operands)
    for (_, own), matrix in itertools.zip_longest(call.grouped(operands), given):
        rows = [_rows(batch, x) for x in own]
        if matrix is None:
            shares += [along(sets, x, [1]) for x in rows]
            continue
        table = np.hstack([np.empty((batch.size, 0), np.int32), *rows]).T
        pattern = scipy.sparse.csr_array(matrix)
        if pattern.shape != (size, len(table)):
            raise ValueError(
                f"custom_op: the sparsity of {call.name} has shape {pattern.shape}, but its "
                f"Jacobian has shape {size, len(table)}"
            )
        shares.append(by_groups(sets, table, pattern.indptr, pattern.indices).T)
    return shares


def _for_each_argument(call: Any, operands: Sequence[Value]) -> tuple[Any, ...]:
    given = call.sparsity
    if callable(given):
        with untraced():  # it is plain NumPy code
            examples = [shown(example_of(spec_of(x))) for x in operands]
            given = given(*call.arguments(examples), **call.kwargs)
    if not isinstance(given, tuple):
        return (given,)[: len(call.args)]
    if len(given) != len(call.args):
        raise ValueError(
            f"custom_op: the sparsity of {call.name} must have a matrix, or None, for each of its "
            f"{len(call.args)} arguments"
        )
    return given
