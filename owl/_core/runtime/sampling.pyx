"""Run a program as a function of one number, as quadrature does, at nanoseconds for each call."""

cimport numpy as cnp
from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memcpy

from owl._core.runtime.executor cimport Program
from owl._core.runtime.fence cimport allow
from owl._core.runtime.job cimport in_lines, note_time
from owl._core.runtime.memory cimport aligned_bytes
from owl._core.runtime.parallel cimport threads_allowed

import numpy as np

cnp.import_array()

cdef extern from "Python.h":
    void raise_if_set "PyErr_Occurred"() except *

cdef enum:
    CALL_NANOSECONDS = 10  # beside the program's own


cdef class Sampler:
    """A program of one output, with values for all its inputs but the last, which is a float."""

    cdef Program program
    cdef list arguments
    cdef cnp.ndarray memory, result
    cdef char* space
    cdef Py_ssize_t space_bytes
    cdef double t, unchecked
    cdef int threads
    cdef bint is_double

    def __init__(self, Program program not None, list arguments, tuple shape, cnp.dtype dtype):
        self.program, self.threads = program, threads_allowed(program.longest)
        self.arguments = [cnp.PyArray_FROM_OF(x, cnp.NPY_ARRAY_IN_ARRAY) for x in arguments]
        self.result, self.is_double = np.empty(shape, dtype), dtype.type_num == cnp.NPY_DOUBLE
        sizes = [cnp.PyArray_NBYTES(x) for x in self.arguments]
        sizes += [sizeof(double), cnp.PyArray_NBYTES(self.result)]
        if len(program.outputs) != 1 or sizes != program.sizes[1:len(program.inputs) + 2]:
            raise ValueError("the arguments or the result don't fit the program")

        cdef Py_ssize_t arena_at = in_lines(program.pointer_count * sizeof(char*)), i
        cdef Py_ssize_t space_at = arena_at + in_lines(program.arena_bytes)
        self.space_bytes = program.scratch_bytes(self.threads)
        self.memory = aligned_bytes(space_at + self.space_bytes)
        self.space = self.memory.data + space_at
        cdef char** starts = <char**>self.memory.data
        program.prepare(starts, self.memory.data + arena_at)
        for i in range(len(arguments)):
            starts[1 + i] = (<cnp.ndarray>self.arguments[i]).data
        starts[len(arguments) + 1], starts[len(arguments) + 2] = <char*>&self.t, self.result.data

    def __dealloc__(self):
        allow(self.space, self.space_bytes)  # as NumPy may use the memory again

    cdef const double* at(self, double t) except NULL:
        """Fill `result`."""
        if self.space == NULL:
            raise ValueError("the sampler has no program")
        self.t = t
        note_time(&self.unchecked, CALL_NANOSECONDS)
        cdef char** starts = <char**>self.memory.data
        cdef bint singular = self.program.run(starts, self.space, self.threads, &self.unchecked)
        raise_if_set()
        if singular and self.program.on_singular is not None:
            self.result[...] = self.program.on_singular(*self.arguments, t)[0]
        return <const double*>self.result.data

    def __call__(self, double t):
        """Return a number, or a new array."""
        cdef const double* y = self.at(t)
        if self.result.ndim:
            return cnp.PyArray_Copy(self.result)
        return y[0] if self.is_double else self.result[()]

    cdef Py_ssize_t length(self) except -1:
        if not self.is_double or self.result.ndim != 1:
            raise ValueError("the program must give a vector of float64")
        return self.result.shape[0]

    def rows(self, const double[:] ts):
        """Return the program's vector for each of some numbers."""
        cdef Py_ssize_t size = self.length() * sizeof(double), i
        cdef cnp.ndarray out = np.empty((ts.shape[0], self.length()))
        for i in range(ts.shape[0]):
            memcpy(out.data + i * size, self.at(ts[i]), size)
        return out


def moments(list segments, const double[:, :] spans, const double[:, ::1] rule, Py_ssize_t count):
    """Apply a rule of quadrature to some intervals of v, where t is ``origin + width * v**power``.

    A segment is a sampler of `count` functions, an origin, a width and a power of 1, 2 or -1. A row
    of `spans` has a segment's number, and an interval's start and width. The rows of `rule` are the
    nodes and then weights: for the integral, two measures of its error, and the values at the ends.
    For each interval, give the integrals, their errors, those of the absolute values, and the ends.
    """
    if spans.shape[1] != 3 or rule.shape[0] != 6:
        raise ValueError("a span has three numbers, and a rule has six rows")
    found = np.zeros((spans.shape[0], 5, count))
    cdef double[:, :, ::1] sums = found
    cdef double[::1] errors = np.zeros(count)
    cdef Sampler sampler
    cdef const double* values
    cdef double origin, width, v, t, stretch, y
    cdef int power
    cdef Py_ssize_t i, node, j
    for i in range(spans.shape[0]):
        segment = segments[range(len(segments))[<Py_ssize_t>spans[i, 0]]]
        sampler, origin, width, power = <Sampler?>segment[0], segment[1], segment[2], segment[3]
        if sampler.length() != count:
            raise ValueError(f"each sampler must give {count} numbers")
        for node in range(rule.shape[1]):
            v = spans[i, 1] + spans[i, 2] * rule[0, node]
            if power == 2:  # by t as it is rounded, which matters beside a singularity
                t = origin + width * v * v
                stretch = 2 * sqrt(fabs(t - origin)) * sqrt(fabs(width))
            elif power == 1:
                t, stretch = origin + width * v, fabs(width)
            else:
                t, stretch = origin + width / v, fabs(width) / (v * v)
            values = sampler.at(t)
            for j in range(count):
                y = values[j] * stretch
                sums[i, 0, j] += rule[1, node] * y
                sums[i, 1, j] += rule[2, node] * y
                errors[j] += rule[3, node] * y
                sums[i, 2, j] += rule[1, node] * fabs(y)
                sums[i, 3, j] += rule[4, node] * y
                sums[i, 4, j] += rule[5, node] * y
        for j in range(count):
            sums[i, 0, j] *= spans[i, 2]
            sums[i, 1, j] = hypot(sums[i, 1, j], errors[j]) * spans[i, 2]
            sums[i, 2, j] *= spans[i, 2]
            errors[j] = 0
    return found
