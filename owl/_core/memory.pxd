cimport numpy as cnp

cdef cnp.ndarray allocate(int ndim, cnp.npy_intp* shape, int type_number)
cdef cnp.ndarray scratch(Py_ssize_t size)
