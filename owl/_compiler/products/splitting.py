"""Split a scan's batch among threads, if its rows never meet.

Each thread takes its part through all the steps, so none waits for another at every small job.
No result changes.
"""

from itertools import filterfalse

from owl._compiler.products.batches import Input, Use, for_rows, is_fill, use_of
from owl._core.runtime.parallel import thread_count
from owl._ir.loops import Sweep, bytes_in
from owl._ir.vertex import Vertex

_FEWEST_ROWS = 4  # of a part of a batch: those of the shortest tile
_FEWEST_BYTES = 1 << 20  # that a part computes in all its steps, to be worth a thread
_MOST_SHARED_BYTES = 2 << 20  # threads do better to share out larger weights than each to read all


def in_parts(sweep: Sweep, length: int) -> tuple[int, Sweep, list[Input]] | None:
    """Return the number of parts, the sweep for one and its constants, if splitting pays."""
    body, varying = sweep.body, sweep.body.arguments[sweep.constants :]
    sizes = {x.shape[0] if x.shape and x.size else 0 for x in (*varying, *body.results)}
    if len(sizes) != 1 or length == 1 or (count := _part_count(size := sizes.pop())) == 1:
        return None
    uses: dict[Vertex, Use] = {}
    batched = set(varying)
    for vertex in filterfalse(is_fill, body.body):
        if not (use := use_of(vertex, size, batched)) or use.is_sum or 1 in use.axes:
            return None
        uses[vertex] = use
        batched.add(vertex)
    part, inputs = for_rows(size // count, uses, body.results, [Input(x, 0) for x in varying])
    constants, rest = inputs[len(varying) :], part.arguments[: len(varying)]
    if bytes_in(x for x, axis in constants if axis is None) > _MOST_SHARED_BYTES:
        return None
    part = part._replace(arguments=part.arguments[len(varying) :] + rest)
    if length * bytes_in(part.body) < _FEWEST_BYTES:
        return None
    return count, Sweep(part, len(constants), sweep.carries), constants


def _part_count(size: int) -> int:
    """Choose the number of equal parts that the threads would finish soonest."""
    threads = thread_count()
    counts = [n for n in range(1, min(4 * threads, size // _FEWEST_ROWS) + 1) if size % n == 0]
    count = min(counts, key=lambda n: -(-n // threads) * (size // n + _FEWEST_ROWS), default=1)
    return count if 2 * count > threads or size // count <= 4 * _FEWEST_ROWS else 1
