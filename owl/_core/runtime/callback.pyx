"""The job that hands a call to Python."""

cimport numpy as cnp

from owl._core.runtime.job cimport Job, check_signals

import numpy as np

cnp.import_array()


cdef class Callback(Job):
    """Calls ``function(*operands)``, and copies the arrays that it lists to `outs`.

    The function also tells whether the chain rule gave an inf or a NaN. It gets copies, as it may
    keep them for longer than the program's memory lasts.
    """

    cdef object function
    cdef list forms
    cdef Py_ssize_t operand_count

    def __init__(self, function, list operands, list outs):
        self.function, self.operand_count = function, len(operands)
        self.arrays = (*operands, *outs)
        self.forms = [
            (np.array(x.shape, np.intp), np.array(x.strides, np.intp), x.dtype) for x in self.arrays
        ]

    cdef int perform(
        self, char** data, char* scratch, int threads, double* unchecked
    ) except -1 nogil:
        check_signals()
        with gil:
            return self.call(data)

    cdef int call(self, char** data) except -1:
        operands = [self.view(data, i).copy("K") for i in range(self.operand_count)]
        results, is_singular = self.function(*operands)
        for i, y in zip(range(self.operand_count, len(self.forms)), results, strict=True):
            shape = tuple(self.forms[i][0].tolist())
            if np.shape(y) != shape:
                raise ValueError(
                    f"a compiled step gave shape {np.shape(y)}, but gave {shape} when traced"
                )
            np.copyto(self.view(data, i), np.asarray(y))
        return is_singular is True

    cdef cnp.ndarray view(self, char** data, Py_ssize_t i):
        cdef cnp.ndarray shape, strides
        cdef cnp.dtype dtype
        shape, strides, dtype = self.forms[i]
        return cnp.PyArray_New(
            np.ndarray, shape.shape[0], <cnp.npy_intp*>shape.data, dtype.type_num,
            <cnp.npy_intp*>strides.data, data[i], 0, cnp.NPY_ARRAY_WRITEABLE, None,
        )
