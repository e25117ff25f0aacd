"""Recognise library code that honours no protocol, from a handle's method that it has called."""

import sys
from opcode import opname


def is_sparse_operator() -> bool:
    """Tell whether one of SciPy's sparse matrices is converting the other factor of a product."""
    caller = sys._getframe(2)
    return caller.f_globals.get("__name__", "").startswith("scipy.sparse") and (
        caller.f_code.co_name == "_matmul_dispatch"
    )


def is_shuffle() -> bool:
    """Tell whether NumPy's shuffle is assigning. It has no frame, so its caller's must tell."""
    caller = sys._getframe(2)
    code = caller.f_code
    return "shuffle" in code.co_names and "CALL" in opname[code.co_code[caller.f_lasti]]


def is_trimming() -> bool:
    """Tell whether the call into owl came from NumPy's search for a polynomial's zero terms."""
    caller = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("owl."):
        caller = caller.f_back
    return caller.f_code.co_qualname in ("trimseq", "poly1d.__init__")


def is_owl() -> bool:
    """Tell whether one of owl's own compositions called the method that asks.

    Those index with ``...`` to suit any rank, and must give a number where NumPy's function does.
    """
    return bool(sys._getframe(2).f_globals.get("__name__", "").startswith("owl."))
