"""The processes that share a training run: one, or those of an MPI communicator."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from owl._ir.vertex import COMPILING
from owl.algodiff import custom_op


class Ranks:
    """Every rank must call the same methods in the same order."""

    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise TypeError(
                f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}"
            )
        self._comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        # Each rank's result depends on every rank's operand, so the sum is its own transpose.
        self.traced_total: Any = custom_op(self._total, vjp=lambda dy, *_: (self.traced_total(dy),))

    def total(self, numbers: list[float]) -> list[float]:
        """Add up numbers over the ranks."""
        return (
            numbers if self.size == 1 else list(map(float, self._total(np.array(numbers, float))))
        )

    def _total(self, array: Any) -> Any:
        total = np.array(array, order="C")
        if not COMPILING.get():  # that call is only for the shape, and other ranks may not make it
            self._comm.Allreduce(np.asarray(array, order="C"), total)
        return total

    def from_first(self, value: Any) -> Any:
        """Return the first rank's value."""
        return value if self.size == 1 else self._comm.bcast(value)

    def from_each(self, value: Any) -> list[Any]:
        """Return every rank's value."""
        return [value] if self.size == 1 else list(self._comm.allgather(value))

    def to_first(self, value: Any) -> list[Any]:
        """Return every rank's value on the first rank, and none on the others."""
        return [value] if self.size == 1 else self._comm.gather(value) or []

    def from_any(self, value: Any) -> Any:
        """Return a value that isn't None, if any rank has one."""
        return next((found for found in self.from_each(value) if found is not None), None)

    def require_same(self, settings: dict[str, Any]) -> None:
        """Refuse settings that differ from the first rank's."""
        for name, first in self.from_first(settings).items():
            if settings[name] != first:
                raise ValueError(
                    f"fit: the ranks disagree on the {name}. All must make the same call, with "
                    "the same arrays; to give each its own data, pass an iterable of batches"
                )

    def own_part(self, count: int) -> tuple[int, int]:
        """Choose this rank's share of some items: its start, and its length."""
        start = count * self.rank // self.size
        return start, count * (self.rank + 1) // self.size - start

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """End the whole job on an error, as the other ranks would wait for this one for ever."""
        try:
            yield
        except BaseException:
            if self.size > 1:
                try:
                    report = f"Rank {self.rank} failed.\n{traceback.format_exc()}"
                    print(report, file=sys.stderr, flush=True)
                    sys.stdout.flush()
                finally:
                    self._comm.Abort(1)
            raise
