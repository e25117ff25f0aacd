"""What stands for the ``np.matrix`` that the ``*_matrix`` classes give, as from ``A.sum(1)``."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.cell import make_view, read
from owl._handle.handle import Traced, TracedArray, hold
from owl._handle.operands import is_sparse
from owl._handle.operators import BinaryOperators, UnaryOperators, names_in
from owl._handle.views import Reshaped
from owl._primitives import layout
from owl._tracing.values import Tracer, Value, shape_of
from owl.numpy._intercept.drop_in import KEEPING_CLASS

_DISCRETE = "all any argmax argmin".split()  # whose results may be plain arrays
_REDUCTIONS = [*_DISCRETE, *"max mean min prod std sum var".split()]
_METHODS = """__getitem__ astype clip copy cumprod cumsum diagonal dot flatten ravel repeat reshape
    round squeeze take transpose""".split()
# NumPy's functions that answer a matrix with a matrix: further reductions, and the others.
_OTHER_REDUCTIONS = "amax amin average median nanmax nanmean nanmin nansum".split()
_FUNCTIONS = """around atleast_2d clip column_stack concatenate cumprod cumsum delete diff dot
    empty_like flip fliplr flipud full_like hstack imag inner insert kron nan_to_num ones_like ptp
    real repeat reshape roll round sort squeeze take tile transpose vstack zeros_like
    linalg.cholesky linalg.eig linalg.eigh linalg.inv linalg.lstsq linalg.matrix_power linalg.pinv
    linalg.qr linalg.solve linalg.svd""".split()


def dense_result(x: Value, is_matrix: bool) -> Any:
    """Give the user a dense result, of the kind that goes with a sparse class."""
    if not is_matrix or not shape_of(x):
        return hold(x)
    x = layout.reshape(x, (1, *shape_of(x))[-2:])
    return DenseMatrix(x) if isinstance(x, Tracer) else np.asarray(x).view(np.matrix)


def as_array(x: Any) -> Any:
    """Take a dense matrix of either kind as an array, and leave anything else as it is."""
    if type(x) is DenseMatrix:
        make_view(array := TracedArray(read(x)), x, Reshaped(x.shape))
        return array
    return np.asarray(x) if isinstance(x, np.matrix) else x


def _as_matrix(x: Any, is_column: bool = False) -> Any:
    if not isinstance(x, Traced) or x.ndim not in (1, 2):
        return x
    shape = x.shape if x.ndim == 2 else (x.size, 1) if is_column else (1, x.size)
    make_view(matrix := DenseMatrix(layout.reshape(read(x), shape)), x, Reshaped(shape))
    return matrix


def _result_of(name: str, x: Any, is_column: bool) -> Any:
    if name in _DISCRETE and type(x) is np.ndarray:
        return np.atleast_2d(x[:, None] if is_column and x.ndim == 1 else x).view(np.matrix)
    return _as_matrix(x, is_column)


class DenseMatrix(TracedArray):
    """A traced array that keeps two axes, and whose ``*`` and ``**`` are those of matrices.

    owl's own compositions see an ordinary array, and so give one.
    """

    __slots__ = ()

    A = property(as_array)
    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: _as_matrix(self.A.T))
    H = property(lambda self: _as_matrix(self.A.T.conj()))
    I = property(lambda self: _as_matrix(_inverse(self.A)))  # noqa: E741

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = list(map(as_array, inputs))
        if ufunc is np.multiply and not options and callers.is_at_operator():
            return _as_matrix(_times(*arrays))
        result = getattr(ufunc, method)(*arrays, **options)
        is_owls = callers.module_of(callers.direct_client()).startswith("owl.")
        return result if is_owls else _as_matrix(result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        keep = KEEPING_CLASS.get(f"{function.__module__}.{function.__name__}")
        return result if keep is None or callers.is_owl() else keep(result, args, kwargs)


def _inverse(a: Any) -> Any:
    return np.linalg.inv(a) if a.shape[0] == a.shape[1] else np.linalg.pinv(a)


def _times(a: Any, b: Any) -> Any:
    if np.isscalar(a) or np.isscalar(b):
        return a * b
    return operator.matmul(*(x if is_sparse(x) else np.atleast_2d(x) for x in (a, b)))


def _override(name: str, function: Callable[..., Any] | None = None) -> None:
    inherited = getattr(TracedArray, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        array, *others = map(as_array, args)
        if callers.is_owl():
            return inherited(array, *others, **kwargs)
        which = others[0] if others else kwargs.get("axis")
        if name == "__getitem__":
            is_column = type(which) is tuple and len(which) == 2 and np.isscalar(which[1])
        else:
            is_column = name in _REDUCTIONS and which in (1, -1)
        return _result_of(name, (function or inherited)(array, *others, **kwargs), is_column)

    setattr(DenseMatrix, name, method)


def _kept(name: str, result: Any, args: Any, kwargs: Any) -> Any:
    """Make a function's result a matrix if NumPy would, as its shape and ``*`` depend on that."""
    given = args[1:2] if name in ("linalg.lstsq", "linalg.solve") else args[:2]
    items = given[0] if given and type(given[0]) in (list, tuple) else given
    if DenseMatrix not in map(type, items):
        return result
    if isinstance(result, tuple):
        parts = (_as_matrix(x) if np.ndim(x) == 2 else x for x in result)
        return getattr(result, "_make", tuple)(parts)
    if name == "linalg.svd":  # which has given only the singular values
        return result
    axis = args[1] if len(args) > 1 else kwargs.get("axis")
    return _result_of(name, result, name not in _FUNCTIONS and axis in (1, -1))


for _name in (*_REDUCTIONS, *_OTHER_REDUCTIONS, *_FUNCTIONS):
    KEEPING_CLASS[f"numpy.{_name}"] = partial(_kept, _name)
for _name in (*names_in(UnaryOperators), *names_in(BinaryOperators), *_REDUCTIONS, *_METHODS):
    _override(_name)
for _name, _function in [("mul", _times), ("pow", np.linalg.matrix_power)]:
    _override(f"__{_name}__", _function)
    _override(f"__i{_name}__", _function)
_override("__rmul__", lambda a, b: _times(b, a))
