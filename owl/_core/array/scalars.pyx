"""Straight-line code on single numbers, at a few nanoseconds for each operation."""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport strlen

from owl._core.runtime.job cimport DONE, SINGULAR, Job, Status
from owl._core.runtime.simd cimport Operation, operation_named

import numpy as np

cnp.import_array()

# All but the last are done on the spot, without a call. The arithmetic is in float64.
cdef enum Kind:
    ADD, SUB, MUL, DIV, NEG, SQR, CHAIN, CHECKED, SLOPE_PRODUCT, MULTIPLY_ADD,
    MOVE_1, MOVE_4, MOVE_8, CALL

cdef dict ARITHMETIC = {
    "add": ADD, "sub": SUB, "mul": MUL, "div": DIV, "neg": NEG, "sqr": SQR, "chain": CHAIN,
    "checked": CHECKED, "slope_product": SLOPE_PRODUCT, "multiply_add": MULTIPLY_ADD,
}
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
        ("multiply_add", 8, out, a, b, c)                 a * b + c
        ("move", itemsize, to, offset, source, offset)    arrays by position, offsets in bytes
    """

    cdef cnp.ndarray code, details
    cdef Py_ssize_t count

    def __init__(self, tuple arrays, list instructions):
        self.arrays, self.count = arrays, len(instructions)
        self.code = np.zeros(self.count * sizeof(Instruction), np.uint8)
        self.details = np.zeros(self.count * sizeof(Detail), np.uint8)
        self.nanoseconds = 3 * self.count
        cdef Detail* detail = <Detail*>self.details.data
        cdef Instruction* instruction = <Instruction*>self.code.data
        cdef Py_ssize_t registers = min(self.bytes_in(0), 1 << 30) // 8, i, number
        cdef int itemsize
        cdef tuple given
        for given in instructions:
            name, itemsize = given[0], given[1]
            if name == "move":
                instruction.kind = MOVES[itemsize]
                detail.to_array, detail.to_offset = given[2], given[3]
                detail.from_array, detail.from_offset = given[4], given[5]
                self.check_place(detail.to_array, detail.to_offset, itemsize)
                self.check_place(detail.from_array, detail.from_offset, itemsize)
            else:
                instruction.kind = ARITHMETIC.get(name, CALL) if itemsize == 8 else CALL
                if instruction.kind == MULTIPLY_ADD:
                    number = 4
                else:
                    detail.operation = operation_named(name, itemsize, 1)
                    number = strlen(detail.operation.types)
                if len(given) != 2 + number:
                    raise ValueError(f"{name} can't take {len(given) - 3} operands")
                for i in range(2, len(given)):
                    number = given[i]
                    if not 0 <= number < registers:
                        raise ValueError(f"there is no register {number}")
                    (&instruction.out)[i - 2] = 8 * number
            detail += instruction.kind >= MOVE_1
            instruction += 1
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
        cdef const Instruction* instruction = <const Instruction*>self.code.data
        cdef const Detail* detail = <const Detail*>self.details.data
        cdef char* registers = data[0]
        cdef const char* operands[3]
        cdef char* to
        cdef const char* source
        cdef double* out
        cdef double a, b
        cdef bint singular = False
        cdef Py_ssize_t _
        for _ in range(self.count):
            out = <double*>(registers + instruction.out)
            a = (<double*>(registers + instruction.a))[0]
            b = (<double*>(registers + instruction.b))[0]
            if instruction.kind == ADD:
                out[0] = a + b
            elif instruction.kind == SUB:
                out[0] = a - b
            elif instruction.kind == MUL:
                out[0] = a * b
            elif instruction.kind == DIV:
                out[0] = a / b
            elif instruction.kind == NEG:
                out[0] = -a
            elif instruction.kind == SQR:
                out[0] = a * a
            elif instruction.kind == CHECKED:
                out[0] = a
                singular |= a * 0 != 0
            elif instruction.kind == SLOPE_PRODUCT:
                out[0] = a * b
                singular |= a * b * 0 != 0
            elif instruction.kind == MULTIPLY_ADD:
                out[0] = a * b + (<double*>(registers + instruction.c))[0]
            elif instruction.kind == CHAIN:
                out[0] = a * b
                if out[0] != out[0] and (a == 0 or b == 0):
                    out[0] = 0
            elif instruction.kind == CALL:
                operands[0], operands[1] = registers + instruction.a, registers + instruction.b
                operands[2] = registers + instruction.c
                singular |= detail.operation.loop(1, operands, <char*>out)
                detail += 1
            else:
                to = data[detail.to_array] + detail.to_offset
                source = data[detail.from_array] + detail.from_offset
                detail += 1
                if instruction.kind == MOVE_8:
                    (<uint64_t*>to)[0] = (<const uint64_t*>source)[0]
                elif instruction.kind == MOVE_4:
                    (<uint32_t*>to)[0] = (<const uint32_t*>source)[0]
                else:
                    (<uint8_t*>to)[0] = (<const uint8_t*>source)[0]
            instruction += 1
        return SINGULAR if singular else DONE
