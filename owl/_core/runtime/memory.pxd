cimport numpy as cnp

cdef cnp.ndarray allocate(int ndim, cnp.npy_intp* shape, int type_number)
cdef cnp.ndarray aligned_bytes(Py_ssize_t size)
