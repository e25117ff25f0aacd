"""A profile hook that spares Python the calls which it has already seen to be harmless."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyCFunctionObject:
        void* m_ml
    bint PyCFunction_Check(object thing)


cdef class Sieve:
    """Passes each call on to ``judge(frame, event, called)``, until that clears the callee.

    A loop of a million operations makes ten million calls, to only a few hundred functions.
    """

    cdef object judge
    cdef dict cleared  # by address; the values keep those addresses from being reused

    def __init__(self, judge):
        self.judge, self.cleared = judge, {}

    def hook(self, frame, str event, called):
        """Serve as the function for ``sys.setprofile``."""
        cdef size_t address
        if event == "call":
            callee = frame.f_code
            address = <size_t><PyObject*>callee
        elif event == "c_call" and PyCFunction_Check(called):
            callee, address = type(called.__self__), <size_t>(<PyCFunctionObject*>called).m_ml
        else:
            return
        key = address
        if key not in self.cleared and self.judge(frame, event, called):
            self.cleared[key] = callee
