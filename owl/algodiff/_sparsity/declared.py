"""The patterns that a user declares for a `custom_op`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from owl._core.array.sets import Sets
from owl._tracing.values import Value, spec_of, tracing
from owl.algodiff._boundary import shown
from owl.algodiff._calls.custom import example_of
from owl.algodiff._sparsity.labels import (
    STEADY,
    Labels,
    along,
    by_groups,
    flat,
    labels_of,
    unflat,
    union,
)
from owl.backends._protocol import Shape


def declared(sets: Sets, call: Any, operands: Sequence[Value], shapes: list[Shape]) -> list[Labels]:
    """Label the results of a call, which have some shapes."""
    total = np.full(sum(map(math.prod, shapes)), STEADY)
    given = _for_each_argument(call, operands)
    for (_, own), matrix in itertools.zip_longest(call.grouped(operands), given):
        labels = flat([*map(labels_of, own)])
        if matrix is None:
            total[:] = union(sets, total, along(sets, labels))
            continue
        pattern = scipy.sparse.csr_array(matrix)
        if pattern.shape != (len(total), len(labels)):
            raise ValueError(
                f"custom_op: the sparsity of {call.name} has shape {pattern.shape}, but its "
                f"Jacobian has shape {len(total), len(labels)}"
            )
        total[:] = union(sets, total, by_groups(sets, labels, pattern.indptr, pattern.indices))
    return unflat(total, shapes)


def _for_each_argument(call: Any, operands: Sequence[Value]) -> tuple[Any, ...]:
    given = call.sparsity
    if callable(given):
        token = tracing.set(None)  # it is plain NumPy code
        try:
            examples = [shown(example_of(spec_of(x))) for x in operands]
            given = given(*call.arguments(examples), **call.kwargs)
        finally:
            tracing.reset(token)
    if not isinstance(given, tuple):
        return (given,)[: len(call.args)]
    if len(given) != len(call.args):
        raise ValueError(
            f"custom_op: the sparsity of {call.name} must have a matrix, or None, for each of its "
            f"{len(call.args)} arguments"
        )
    return given
