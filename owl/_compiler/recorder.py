"""Record the tasks of a program, on placeholder arrays.

A placeholder is never touched, so all of them can lie on the same unused pages. NumPy works out the
strides of its views, and the kernels plan their jobs on it as they would on real data.
"""

import itertools
import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from owl._compiler.scalars.instructions import ZERO, Instructions
from owl._core.array.fused import Chain
from owl._core.array.scalars import Scalars
from owl._core.runtime.callback import Callback
from owl._core.runtime.control import Flushing
from owl._core.runtime.executor import offset_in, owner_of
from owl._core.runtime.job import Job
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.values import FLOAT64, Settings
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import DType, Shape
from owl.backends._selection import using

MOVABLE_SIZES = (1, 4, 8)  # the itemsizes that jobs can copy
_PAGES = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)  # for all placeholders that fit
_UNITS = 1.0, -1.0, -0.0  # with which scalar code states sums and products alike
_WITH_SUM = {"mul": "multiply_add", "chain": "chain_add", "slope_product": "slope_product_add"}


class Task(NamedTuple):
    """A job, and the pairs (result, operand) that may share their memory."""

    work: Job
    in_place: Sequence[tuple[Array, Array]] = ()


class Recorder(Emitter, Instructions):
    """Collects tasks in running order.

    Single numbers live in registers of 8 bytes. Their `code` becomes one job when another follows.
    """

    def __init__(self, most_registers: int) -> None:
        super().__init__()
        self.tasks: list[Task] = []
        self.callbacks: list[str] = []  # the names of their primitives
        self.constants: dict[int, Array] = {}  # the real arrays among the placeholders, by id
        self._packed: dict[tuple[Any, ...], dict[Any, Any]] = {}
        self._pages = _PAGES
        self.registers: Array = np.zeros(most_registers + 2 + len(_UNITS))
        self._nothing = self.new_register()  # a derivative's zero, whose sign doesn't matter
        self._units = tuple(self.number(np.array(x)) for x in _UNITS)
        self._code_arrays: dict[int, tuple[int, Array]] = {}

    @property
    def preset(self) -> int:
        """How many registers cover those that start with a value, which each loop copies."""
        return 1 + max(self._nothing, *self.numbers.values())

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

    def run(self, job: Job, in_place: Sequence[tuple[Array, Array]] = ()) -> None:
        self.end_scalar_code()
        self.tasks.append(Task(job, in_place))

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Have the jobs that are recorded meanwhile round their subnormal results to zero."""
        self.end_scalar_code()
        first = len(self.tasks)
        yield
        self.tasks[first:] = [x._replace(work=Flushing(x.work)) for x in self.tasks[first:]]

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
            self.call_back(PRIMITIVES["copy"], {}, [x], [out])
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

    def number(self, value: Array) -> int:
        register = super().number(value)
        self.register_view(register, (), value.dtype)[...] = value
        return register

    def compute(self, name: str, itemsize: int, *operands: int) -> int:
        """Also join a product to the sum that takes it, which rounds as before."""
        if itemsize == 8 and (known := self._simpler(name, operands)) is not None:
            return known
        if itemsize == 8 and name == "add":
            for term, other in operands[::-1], operands:
                product = self._promised.get(term)
                if product and product[0] in _WITH_SUM:
                    return super().compute(_WITH_SUM[product[0]], 8, *product[3:], other)
        return super().compute(name, itemsize, *operands)

    def _simpler(self, name: str, operands: tuple[int, ...]) -> int | None:
        """Skip the chain rule's work on tangents that are known to be 0 or 1."""
        if name == "chain":
            if not {ZERO, self._nothing, self.numbers.get(bytes(8))}.isdisjoint(operands):
                return self._nothing
            return sum(operands) - self._units[0] if self._units[0] in operands else None
        if self._nothing in (operands if name == "add" else operands[1:] if name == "sub" else ()):
            return sum(operands) - self._nothing
        return None

    def call_back(
        self, primitive: Primitive, settings: Settings, operands: list[Array], outs: list[Array]
    ) -> None:
        """Have Python make a call as eager code would, and copy its results to some arrays."""
        self.callbacks.append(primitive.name)
        self.run(Callback(partial(_called, primitive, settings), operands, outs))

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
            self.tasks.append(Task(Scalars(arrays, self.code, self._units)))
            self.code.clear()
            self._code_arrays.clear()

    def _address(self, place: int | Array) -> tuple[int, int]:
        if isinstance(place, int):
            return 0, 8 * place
        owner = owner_of(place)
        position, _ = self._code_arrays.setdefault(id(owner), (len(self._code_arrays) + 1, owner))
        return position, offset_in(place, owner)


def _called(primitive: Primitive, settings: Settings, *operands: Array) -> tuple[list[Any], bool]:
    before = alarm.latest
    with using(native, FLOAT64):
        result = primitive(*operands, **settings)
    return result if type(result) is list else [result], alarm.latest is not before


@lru_cache(256)
def _offsets(shape: Shape, strides: Shape) -> list[int]:
    steps = [[i * stride for i in range(n)] for n, stride in zip(shape, strides, strict=True)]
    return list(map(sum, itertools.product(*steps)))
