"""The programs that eager loops and solvers run, which are kept for later calls."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from owl._ir.vertex import Subgraph
from owl._tracing.values import Spec, Value, describe
from owl._util.settings import is_exact

if TYPE_CHECKING:
    from owl._core.runtime.executor import Program

_MOST_PROGRAMS = 64


@dataclass(unsafe_hash=True)
class _Request:
    """A function to compile, which equals those that the same program serves."""

    outline: Hashable
    build: Callable[[], Subgraph] | None = field(compare=False)


def program_for(
    outline: Hashable, f: Callable[[list[Value]], list[Value]], likes: Sequence[Value | Spec]
) -> "Program":
    """Compile f for operands like these, unless that has been done for an equal outline."""
    kinds = tuple(describe(x)[:2] for x in likes)
    key = outline, kinds, is_exact()
    return _program(_Request(key, lambda: Subgraph.traced(f, [Spec(*kind) for kind in kinds])))


@functools.lru_cache(_MOST_PROGRAMS)
def _program(request: _Request) -> "Program":
    from owl._compiler.executable import build_kernel  # slow to import

    build, request.build = request.build, None  # the cache must not keep its operands alive
    assert build is not None
    return build_kernel(build())
