"""Straight-line code on single numbers, at a nanosecond or two for each operation."""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport strlen

from owl._core.runtime.job cimport DONE, SINGULAR, Job, Status
from owl._core.runtime.simd cimport Operation, operation_named

import numpy as np

cnp.import_array()

cdef extern from *:  # Cython's own hints to the compiler
    bint likely(bint) noexcept nogil
    bint unlikely(bint) noexcept nogil

# All but the last are done on the spot. The arithmetic is in float64. Choosing among kinds takes
# longer than the work, so sums and products are all stated as a * b + c, the first three kinds.
cdef enum Kind:
    MULTIPLY_ADD, CHAIN, SLOPE_PRODUCT,
    DIV, NEG, ABS, MAXIMUM, LESS, WHERE, AND, NOT, MOVE_1, MOVE_4, MOVE_8, CALL, END

cdef enum:  # what a, b or c is, after the operands 0, 1 and 2
    ONE = 3, MINUS_ONE, MINUS_ZERO

cdef dict ON_THE_SPOT = {
    "multiply_add": (MULTIPLY_ADD, 0, 1, 2),
    "add": (MULTIPLY_ADD, 0, ONE, 1),
    "sub": (MULTIPLY_ADD, 1, MINUS_ONE, 0),
    "mul": (MULTIPLY_ADD, 0, 1, MINUS_ZERO),
    "sqr": (MULTIPLY_ADD, 0, 0, MINUS_ZERO),
    "chain": (CHAIN, 0, 1, MINUS_ZERO),
    "slope_product": (SLOPE_PRODUCT, 0, 1, MINUS_ZERO),
    "chain_add": (CHAIN, 0, 1, 2),
    "slope_product_add": (SLOPE_PRODUCT, 0, 1, 2),
    "checked": (SLOPE_PRODUCT, 0, ONE, MINUS_ZERO),
    **{
        name: (kind, 0, 1, 2)
        for name, kind in [
            ("div", DIV), ("neg", NEG), ("abs", ABS), ("maximum", MAXIMUM), ("less", LESS),
            ("where", WHERE), ("logical_and", AND), ("logical_not", NOT),
        ]
    },
}
cdef tuple FUSED = ("multiply_add", "chain_add", "slope_product_add")
cdef tuple CALLED = (CALL, 0, 1, 2)
cdef dict MOVES = {1: MOVE_1, 4: MOVE_4, 8: MOVE_8}

cdef struct Instruction:
    Kind kind
    int32_t out, a, b, c  # offsets in the registers

# What the moves and the calls need besides. It lies apart, so that more instructions fit in L1.
cdef struct Detail:
    int32_t to_array, from_array
    Py_ssize_t to_offset, from_offset
    const Operation* operation


cdef class Scalars(Job):
    """Instructions on the registers, which are the first of `arrays`. Each is one of

        (name, itemsize, out, *operands)                  registers, by number
        ("multiply_add", 8, out, a, b, c)                 a * b + c; so too the others in FUSED
        ("move", itemsize, to, offset, source, offset)    arrays by position, offsets in bytes

    The registers `units` hold 1, -1 and -0.
    """

    cdef cnp.ndarray code, details

    def __init__(self, tuple arrays, list instructions, tuple units):
        self.arrays = arrays
        self.code = np.zeros((len(instructions) + 1) * sizeof(Instruction), np.uint8)
        self.details = np.zeros(len(instructions) * sizeof(Detail), np.uint8)
        self.nanoseconds = 2 * len(instructions)
        cdef Detail* detail = <Detail*>self.details.data
        cdef Instruction* instruction = <Instruction*>self.code.data
        cdef Py_ssize_t registers = min(self.bytes_in(0), 1 << 30) // 8, i, number
        cdef int32_t offsets[6]
        cdef int itemsize
        cdef tuple given, form
        for i in range(3):
            offsets[ONE + i] = offset_of(units[i], registers)
        for given in instructions:
            name, itemsize = given[0], given[1]
            if name == "move":
                instruction.kind = MOVES[itemsize]
                detail.to_array, detail.to_offset = given[2], given[3]
                detail.from_array, detail.from_offset = given[4], given[5]
                self.check_place(detail.to_array, detail.to_offset, itemsize)
                self.check_place(detail.from_array, detail.from_offset, itemsize)
            else:
                form = ON_THE_SPOT.get(name, CALLED) if itemsize == 8 else CALLED
                if itemsize == 8 and name in FUSED:
                    number = 4
                else:
                    detail.operation = operation_named(name, itemsize, 1)
                    number = strlen(detail.operation.types)
                if len(given) != 2 + number:
                    raise ValueError(f"{name} can't take {len(given) - 3} operands")
                for i in range(3):
                    offsets[i] = offset_of(given[3 + i], registers) if i < number - 1 else 0
                instruction.kind, instruction.out = form[0], offset_of(given[2], registers)
                for i in range(1, 4):
                    (&instruction.out)[i] = offsets[<int>form[i]]
            detail += instruction.kind >= MOVE_1
            instruction += 1
        instruction.kind = END
        self.details = self.details[:<char*>detail - self.details.data].copy()

    cdef Py_ssize_t bytes_in(self, int position) except -1:
        cdef cnp.ndarray array = <cnp.ndarray?>self.arrays[range(len(self.arrays))[position]]
        if not cnp.PyArray_ISONESEGMENT(array):
            raise ValueError("scalar code addresses only contiguous arrays")
        return cnp.PyArray_NBYTES(array)

    cdef int check_place(self, int position, Py_ssize_t offset, int itemsize) except -1:
        if position < 0 or not 0 <= offset <= self.bytes_in(position) - itemsize:
            raise ValueError("a move reaches outside its array")
        return 0

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef const Instruction* x = <const Instruction*>self.code.data
        cdef const Detail* detail = <const Detail*>self.details.data
        cdef char* registers = data[0]
        cdef const char* operands[3]
        cdef char* to
        cdef const char* source
        cdef double a, b, product
        cdef bint singular = False
        while True:
            while likely(x.kind <= SLOPE_PRODUCT):
                a, b = at(registers, x.a)[0], at(registers, x.b)[0]
                product = a * b
                if unlikely(not fabs(product) <= DBL_MAX):  # this use also keeps it rounded
                    singular |= x.kind == SLOPE_PRODUCT
                    if x.kind == CHAIN and (a == 0 or b == 0):
                        product = 0
                at(registers, x.out)[0] = product + at(registers, x.c)[0]
                x += 1
            while x.kind == MOVE_8:
                to = data[detail.to_array] + detail.to_offset
                (<uint64_t*>to)[0] = (<uint64_t*>(data[detail.from_array] + detail.from_offset))[0]
                x, detail = x + 1, detail + 1
            if x.kind <= SLOPE_PRODUCT:
                continue
            if x.kind < MOVE_1:
                on_the_spot(x, registers)
            elif x.kind == END:
                return SINGULAR if singular else DONE
            elif x.kind == CALL:
                operands[0], operands[1] = registers + x.a, registers + x.b
                operands[2] = registers + x.c
                singular |= detail.operation.loop(1, operands, registers + x.out)
                detail += 1
            else:
                to = data[detail.to_array] + detail.to_offset
                source = data[detail.from_array] + detail.from_offset
                if x.kind == MOVE_4:
                    (<uint32_t*>to)[0] = (<const uint32_t*>source)[0]
                else:
                    to[0] = source[0]
                detail += 1
            x += 1


cdef int32_t offset_of(Py_ssize_t register, Py_ssize_t count) except -1:
    if not 0 <= register < count:
        raise ValueError(f"there is no register {register}")
    return 8 * register


cdef inline double* at(char* registers, int32_t offset) noexcept nogil:
    return <double*>(registers + offset)


cdef inline void on_the_spot(const Instruction* x, char* registers) noexcept nogil:
    """Choose by halves, since a processor foresees those branches better than a table's jump."""
    cdef double* out = at(registers, x.out)
    cdef double a, b
    if x.kind >= WHERE:
        if x.kind == WHERE:
            (<uint64_t*>out)[0] = (<uint64_t*>(registers + (x.b if registers[x.a] else x.c)))[0]
        elif x.kind == AND:
            registers[x.out] = (registers[x.a] != 0) & (registers[x.b] != 0)
        else:
            registers[x.out] = registers[x.a] == 0
        return
    a, b = at(registers, x.a)[0], at(registers, x.b)[0]
    if x.kind > ABS:
        if x.kind == LESS:
            registers[x.out] = a < b
        else:
            out[0] = a if (a > b) | (a != a) else b
    elif x.kind == ABS:
        out[0] = fabs(a)
    else:
        out[0] = a / b if x.kind == DIV else -a
