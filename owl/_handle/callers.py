"""Recognise library code that honours no protocol, from a handle's method that it has called.

All that a handle does differently for different callers starts here.
"""

import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from opcode import opname
from types import FrameType, MethodType
from typing import Any

from owl._tracing.advice import SEARCH_ADVICE, insisting, is_search

# What may stand between a handle's method and the code that wanted it.
_GO_BETWEENS = ("owl._tracing.", "owl._primitives.", "owl._handle.", "owl.numpy.", "numpy.")

_TRANSFORMATIONS = ("owl.algodiff.", "owl.graph.", "owl._ir.", "owl._compiler.", "owl._jit.")
_ENTRANCES = {
    "owl.numpy._covering.table",
    *(f"owl.numpy._intercept.{name}" for name in ("drop_in", "methods", "protocols")),
}

_TRIMMING = (
    "poly1d and np.polynomial drop a leading coefficient that is 0, and its derivative with it. "
    "Work on the vectors of coefficients with np.polyval, np.polyadd and np.convolve, or combine "
    "the polynomials' values, as in p(x) * q(x)"
)


def module_of(frame: FrameType) -> str:
    """Name the module whose code a frame runs."""
    name = frame.f_globals.get("__name__")
    return name if type(name) is str else ""


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and those that called it, as far as the transformation that they run under."""
    while frame is not None and not module_of(frame).startswith(_TRANSFORMATIONS):
        yield frame
        frame = frame.f_back


def client(depth: int = 2) -> FrameType:
    """Find the nearest caller that is neither a handle's own code nor NumPy's."""
    frame = sys._getframe(depth)
    while str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS) and frame.f_back:
        frame = frame.f_back
    return frame


def direct_client(*homes: str) -> FrameType:
    """Find who called a covered function, whose own code is in the modules `homes`."""
    frame = sys._getframe(2)
    while ((name := module_of(frame)) in _ENTRANCES or name in homes) and frame.f_back:
        frame = frame.f_back
    return frame


def users_frames() -> Iterator[FrameType]:
    """Yield the running frames of the function that is being transformed, innermost first."""
    return (x for x in outwards(sys._getframe(1)) if not module_of(x).startswith(_GO_BETWEENS))


def variables() -> list[Any]:
    """List the local variables of those frames."""
    return [x for frame in users_frames() for x in frame.f_locals.values()]


def package() -> str:
    """Name the package that called the method that asks, or that used ``isinstance`` on it."""
    frame = sys._getframe(2)
    while frame.f_back is not None and module_of(frame) in ("abc", "functools", "typing"):
        frame = frame.f_back
    return module_of(frame).partition(".")[0]


def is_owl() -> bool:
    """Tell whether one of owl's own compositions called the method that asks.

    Those index with ``...`` to suit any rank, and must give a number where NumPy's function does.
    """
    return module_of(sys._getframe(2)).startswith("owl.")


def is_library() -> bool:
    """Tell whether owl, NumPy or SciPy called the method that asks."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith(("owl.", "numpy.", "scipy."))


def is_users_reshape() -> bool:
    """Tell whether the user asked for the view being made, and not one of owl's compositions."""
    caller = direct_client("owl._handle.handle", "owl.numpy._functions.shapes")
    return not module_of(caller).startswith("owl.")


def _serves_sparse_operator(frame: FrameType | None) -> bool:
    """Tell whether a frame is SciPy's, at work on an operator that could be left to a handle."""
    name = ""
    while frame is not None and module_of(frame).startswith("scipy.sparse._"):
        name, frame = frame.f_code.co_name, frame.f_back
    return name in ("__matmul__", "__mul__", "__truediv__", "dot")


def sparse_operator() -> str | None:
    """Name the method of a sparse matrix that is converting an operand only to look at it."""
    caller = sys._getframe(2)
    return caller.f_code.co_name if _serves_sparse_operator(caller) else None


def wants_truth_values() -> bool:
    """Tell whether ``np.ma.alltrue`` or the like is converting. On objects it would use ``and``."""
    nearest = client()
    for frame in takewhile(lambda x: x is not nearest, outwards(sys._getframe(1))):
        if module_of(frame) == "numpy.ma.core" and frame.f_code.co_name in ("accumulate", "reduce"):
            return getattr(frame.f_locals["self"], "__name__", "").startswith("logical_")
    return False


def may_take_for_a_number() -> bool:
    """Tell whether an abstract class is asking for a number's class, and should hear ``Number``.

    A sparse matrix must not, as it would multiply its entries by the number and couldn't hold them.
    """
    frame = sys._getframe(2)
    if module_of(frame) != "abc":
        return False
    outer = frame.f_back and frame.f_back.f_back  # beyond np.isscalar
    return not (outer and outer.f_code.co_name == "isscalarlike" and _serves_sparse_operator(outer))


def asker(package: str) -> FrameType | None:
    """Give the frame that called the method that asks, if it is in a package."""
    caller = sys._getframe(2)
    return caller if module_of(caller).startswith(f"{package}.") else None


def is_pandas_updating() -> bool:
    """Tell whether the asker is at work on an operator such as ``+=``, which it can't give up."""
    outer = sys._getframe(2).f_back
    return outer is not None and outer.f_code.co_name == "_inplace_method"


def before_masked_arrays(array_ufunc: Callable[..., Any]) -> Any:
    """Make an ``__array_ufunc__`` to whose class a masked array leaves its operators.

    It does so only if the operand's attribute is None. NumPy's ufuncs look at the class's.
    """

    def of_instance(self: Any) -> Any:
        return None if asker("numpy.ma") else MethodType(array_ufunc, self)

    return type("Protocol", (property,), {"__call__": staticmethod(array_ufunc)})(of_instance)


def is_comparing() -> bool:
    """Tell whether the caller is at a comparison of its own, and not in a compiled function."""
    return _instruction(sys._getframe(2)).startswith("COMPARE_OP")


def is_at_operator() -> bool:
    """Tell whether the caller is at an operator such as ``*``, and not at a call of its ufunc."""
    return _instruction(sys._getframe(2)).startswith("BINARY_OP")


def _instruction(frame: FrameType) -> str:
    return opname[frame.f_code.co_code[frame.f_lasti]]


def is_shuffle() -> bool:
    """Tell whether compiled code is assigning, as NumPy's shuffle does to swap two rows.

    It has no frame of its own. So the sign is a caller that is not at an assignment itself.
    """
    caller = sys._getframe(2)
    names_it = {"__setitem__", "setitem"}.intersection(caller.f_code.co_names)
    return not names_it and not _instruction(caller).startswith("STORE_")


def refuse_search(frame: FrameType) -> None:
    """Refuse to steer one of SciPy's searches by a traced value, if it runs above this frame.

    Its result would have the slope of its steps, which is often 0, and not that of the solution.
    """
    if searches := list(filter(is_search, outwards(frame))):
        name = f"{module_of(searches[-1]).partition('._')[0]}.{searches[-1].f_code.co_name}"
        refusal = TypeError(
            f"{name} iterates, and the derivative of its steps is not that of its answer. "
            + SEARCH_ADVICE
        )
        raise insisting(refusal)


def _is_zero(number: Any) -> bool:
    return bool(number == 0)


def refuse_hidden_trimming(zero: object = None) -> None:
    """Refuse to let poly1d or np.polynomial drop a traced coefficient for being zero."""
    frame = sys._getframe(1)
    while frame.f_back is not None and module_of(frame).startswith(_GO_BETWEENS):
        name = frame.f_code.co_qualname
        if name == "poly1d.__init__":  # of a list, NumPy tests each item, and not only the first
            given = frame.f_locals["c_or_r"]
            is_dropped = zero is None or any(x is zero for x in takewhile(_is_zero, given))
        else:  # the constant term always stays
            is_dropped = name == "trimseq" and frame.f_locals["seq"][0] is not zero
        if is_dropped:
            raise insisting(TypeError(_TRIMMING))
        frame = frame.f_back


def refuse_zero_polynomial() -> None:
    """Refuse the shortcut that np.polynomial takes if the only coefficient is 0."""
    frame = sys._getframe(2)
    is_polynomial = module_of(frame).startswith("numpy.polynomial")
    if is_polynomial and frame.f_code.co_name.endswith(("int", "mulx")):
        raise TypeError(_TRIMMING)
