"""Record the tasks of a program, on placeholder arrays.

A placeholder is never touched, so all of them can lie on the same unused pages. NumPy works out the
strides of its views, and the kernels plan their jobs on it as they would on real data.
"""

import itertools
import math
import mmap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from owl._core.array.fused import Chain
from owl._core.array.scalars import Scalars
from owl._core.runtime.executor import offset_in, owner_of
from owl._core.runtime.job import Job
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.values import FLOAT64, Outcome, Settings
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import DType, Shape
from owl.backends._selection import using

MOVABLE_SIZES = (1, 4, 8)  # the itemsizes that jobs can copy
ZERO = 0  # the register whose bits are all zero
_ONE = np.float64(1).tobytes()


class Callback:
    """A call that Python makes as eager code would, and whose results it copies to some arrays."""

    def __init__(
        self, primitive: Primitive, settings: Settings, operands: list[Array], outs: list[Array]
    ) -> None:
        self.primitive, self._settings, self._count = primitive, settings, len(operands)
        self.arrays: tuple[Array, ...] = (*operands, *outs)
        self._views: list[tuple[tuple[Shape, DType], int, tuple[int, Shape]]] = []

    def link(self, places: dict[int, tuple[int, int]]) -> None:
        """Note where the arrays will lie, and let go of the placeholders."""
        for array in self.arrays:
            owner = owner_of(array)
            region, offset = places[id(owner)]
            offset += offset_in(array, owner)
            self._views.append(((array.shape, array.dtype), region, (offset, array.strides)))
        self.arrays = ()

    def __call__(self, regions: list[Array]) -> bool:
        """Run, and tell whether the chain rule gave an inf or a NaN."""
        arrays = [np.ndarray(*form, regions[region], *at) for form, region, at in self._views]
        operands, outs, before = arrays[: self._count], arrays[self._count :], alarm.latest
        for operand in operands:
            operand.flags.writeable = False
        with using(native, FLOAT64):
            result: Outcome = self.primitive(*operands, **self._settings)
        for out, y in zip(outs, result if type(result) is list else [result], strict=True):
            if np.shape(y) != out.shape:
                raise ValueError(
                    f"a compiled step gave shape {np.shape(y)}, but gave {out.shape} when traced"
                )
            np.copyto(out, y)
        return alarm.latest is not before


class Task(NamedTuple):
    """A job or a callback, and the pairs (result, operand) that may share their memory."""

    work: Job | Callback
    in_place: Sequence[tuple[Array, Array]] = ()


class Recorder(Emitter):
    """Collects tasks in running order. Single numbers live in registers of 8 bytes."""

    def __init__(self, most_registers: int) -> None:
        self.tasks: list[Task] = []
        self.constants: dict[int, Array] = {}  # the real arrays among the placeholders, by id
        self._packed: dict[tuple[Any, ...], dict[Any, Any]] = {}
        self._pages = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)
        self.registers: Array = np.zeros(most_registers + 1)
        self.new_register = itertools.count(ZERO + 1).__next__
        # Scalar instructions, which become one job when another task must follow them.
        self.code: list[tuple[Any, ...]] = []
        self._numbers: dict[bytes, int] = {}
        self._promised: dict[int, tuple[Any, ...]] = {}  # instructions, by their results
        self._results: dict[tuple[Any, ...], int] = {}  # so that equal instructions are merged
        self._code_arrays: dict[int, tuple[int, Array]] = {}

    def empty(self, shape: Shape, dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._pages):
            try:
                self._pages = mmap.mmap(-1, size + size // 2, flags=mmap.MAP_PRIVATE)
            except (OSError, OverflowError):
                raise MemoryError(f"there is no room for an array of shape {shape}") from None
        return np.ndarray(shape, dtype, self._pages)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        out = self.empty(shape, dtype)
        self.fill_with_zeros(out)
        return out

    def copy(self, x: Array) -> Array:
        out = self.empty(x.shape, x.dtype)
        self.copy_to(out, x)
        return out

    def run(self, job: Job | Callback, in_place: Sequence[tuple[Array, Array]] = ()) -> None:
        self.end_scalar_code()
        self.tasks.append(Task(job, in_place))

    def packed_copies(self, x: Array) -> dict[Any, Any] | None:
        if id(owner_of(x)) not in self.constants:
            return None
        return self._packed.setdefault((x.ctypes.data, x.shape, x.strides), {})

    def copy_to(self, out: Array, x: Array) -> None:
        """Copy between arrays of one shape and dtype."""
        if out.size == 0:
            return
        if out.dtype.kind == "c":
            self.copy_to(out.real, x.real)
            self.copy_to(out.imag, x.imag)
        elif out.itemsize not in MOVABLE_SIZES:
            self.run(Callback(PRIMITIVES["copy"], {}, [x], [out]))
        elif out.size == 1:
            self.move(out, x, out.itemsize)
        else:
            self.run(Chain(out.size, 1024, (x, out), [("fetch", 0, 0), ("store", 0, 1)]))

    def fill_with_zeros(self, out: Array) -> None:
        """Set every element of an array to zero."""
        for part in (out.real, out.imag) if out.dtype.kind == "c" else (out,):
            self.copy_to(part, self.register_view(ZERO, part.shape, part.dtype))

    def register_view(self, register: int, shape: Shape, dtype: DType) -> Array:
        """Make an array that repeats a register over a shape."""
        return np.ndarray(shape, dtype, self.registers, 8 * register, (0,) * len(shape))

    def move(self, to: int | Array, source: int | Array, itemsize: int) -> None:
        """Copy one element, from and to a register or an array."""
        self.code.append(("move", itemsize, *self._address(to), *self._address(source)))

    def compute(self, name: str, itemsize: int, *operands: int) -> int:
        """Name the register for an operation's result. It is only filled if `demand` asks."""
        one = self._numbers.get(_ONE)
        if itemsize == 8 and name in ("mul", "multiply_add") and one in operands[:2]:
            other = operands[1] if operands[0] == one else operands[0]
            return other if name == "mul" else self.compute("add", 8, other, operands[2])
        key = name, itemsize, operands
        if key not in self._results:
            out = self._results[key] = self.new_register()
            self._promised[out] = (name, itemsize, out, *operands)
        return self._results[key]

    def demand(self, registers: list[int]) -> list[int]:
        """Record the instructions that some results of `compute` still need, and return those."""
        needed, due = list(registers), {}
        for register in needed:
            if instruction := self._promised.pop(register, None):
                due[register] = instruction
                needed += instruction[3:]
        self.code += map(due.__getitem__, sorted(due))
        return registers

    def number(self, value: Array) -> int:
        """Return a register that holds a constant, given as an array without axes."""
        key = value.tobytes()
        if key not in self._numbers:
            self._numbers[key] = self.new_register()
            self.register_view(self._numbers[key], (), value.dtype)[...] = value
        return self._numbers[key]

    def load(self, x: Array) -> list[int]:
        """Copy each element of an array to a new register."""
        position, start = self._address(x)
        offsets = _offsets(x.shape, x.strides)
        registers = {offset: self.new_register() for offset in dict.fromkeys(offsets)}
        moves = [(8 * register, position, start + at) for at, register in registers.items()]
        self.code += [("move", x.itemsize, 0, *move) for move in moves]
        return [registers[offset] for offset in offsets]

    def store(self, out: Array, registers: list[int]) -> None:
        """Copy registers to the elements of an array."""
        self.demand(registers)
        position, start = self._address(out)
        pairs = zip(_offsets(out.shape, out.strides), registers, strict=True)
        self.code += [("move", out.itemsize, position, start + at, 0, 8 * x) for at, x in pairs]

    def end_scalar_code(self) -> None:
        """Turn the scalar instructions so far into a job."""
        if self.code:
            arrays = (self.registers, *(array for _, array in self._code_arrays.values()))
            self.tasks.append(Task(Scalars(arrays, self.code)))
            self.code.clear()
            self._code_arrays.clear()

    def _address(self, place: int | Array) -> tuple[int, int]:
        if isinstance(place, int):
            return 0, 8 * place
        owner = owner_of(place)
        position, _ = self._code_arrays.setdefault(id(owner), (len(self._code_arrays) + 1, owner))
        return position, offset_in(place, owner)


@lru_cache(256)
def _offsets(shape: Shape, strides: Shape) -> list[int]:
    steps = [[i * stride for i in range(n)] for n, stride in zip(shape, strides, strict=True)]
    return list(map(sum, itertools.product(*steps)))
