from typing import Any, TypeAlias

from numpy.typing import NDArray

from owl._core.runtime.executor import Program
from owl._core.runtime.job import Job

_Arrays: TypeAlias = tuple[NDArray[Any], ...]

class Sweep:
    def __init__(self, program: Program, constants: int, kept: list[int | None]) -> None: ...

class Scan(Job):
    def __init__(
        self,
        sweep: Sweep,
        count: int,
        length: int,
        constants: _Arrays,
        initial: _Arrays,
        final: _Arrays,
        stacks: _Arrays,
    ) -> None: ...

class Flushing(Job):
    def __init__(self, job: Job) -> None: ...

class While(Job):
    def __init__(
        self, sweeps: list[Sweep], constants: _Arrays, initial: _Arrays, final: _Arrays
    ) -> None: ...
