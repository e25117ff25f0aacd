"""What NumPy gets when it converts a handle, as in ``np.asarray(x)`` and ``np.array([a, b])``.

Traced numbers go into an object array, *boxed*. That reports every imaginary part as 0, so nothing
in one may be or become complex.
"""

import sys
from functools import partial
from typing import Any, NoReturn

import numpy as np

from owl._handle import callers
from owl._handle.cell import make_view, read, read_slice, view_path, watch
from owl._handle.deciding import answer, any_of
from owl._handle.handle import (
    UFUNCS,
    Element,
    IndexableScalar,
    Traced,
    TracedArray,
    TracedScalar,
    hold,
)
from owl._handle.object_arrays import is_object_array, lent, plain, warn_if_large
from owl._handle.operands import as_value
from owl._handle.operators import (
    BinaryOperators,
    InPlaceOperators,
    Method,
    UnaryOperators,
    implement,
    names_in,
)
from owl._handle.views import ReadOnly
from owl._primitives import elementwise as ew
from owl._tracing.advice import BUILDING_ADVICE, INDEX_ADVICE, OBJECT_ARRAY_ADVICE, is_search
from owl._tracing.values import Tracer, Value, dtype_of, to_numpy
from owl.numpy._intercept import blind_spots

_LOSES_IMAGINARY_PARTS = (
    "NumPy keeps traced numbers in an object array, where the imaginary part of a complex one is "
    f"lost. {BUILDING_ADVICE}"
)


def as_ndarray(
    self: TracedArray, dtype: Any = None, copy: bool | None = None
) -> np.ndarray[Any, Any]:
    """Implement an array's ``__array__``."""
    if method := callers.sparse_operator():
        # An object without axes makes it defer to our reflected operator, but makes `dot` give up.
        return np.empty(0 if method == "dot" else (), object)
    if isinstance(self._value, Tracer):
        _check_converter(self)
        if not self.shape and not copy:
            _keep_out_of_object_arrays(self)
    convert = partial(_converted, self, dtype)
    return convert() if copy else lent(self, convert)


def _check_converter(handle: Traced) -> None:
    """Refuse a library that would make something wrong of an object array."""
    if is_search(frame := callers.client()):
        callers.refuse_search(frame)
    blind_spots.note_conversion(handle, frame)


def _keep_out_of_object_arrays(buffer: TracedArray) -> None:
    """NumPy puts an array without axes in as itself. On a write, leave its old value there."""
    value = read(buffer)

    def leave_old_value() -> None:
        nonlocal value
        for array in filter(is_object_array, callers.variables()):
            places = [i for i, item in enumerate(array.flat) if item is buffer]
            if places:
                array.flat[places] = _boxed(hold(value))
        value = read(buffer)

    if isinstance(value, Tracer) and not value.make_handle:
        stop = watch(buffer, leave_old_value)
        value.level.at_end(lambda _: stop())


def _converted(self: TracedArray, dtype: Any) -> np.ndarray[Any, Any]:
    value = read(self)
    if self.dtype.kind not in "fc":
        try:
            return np.array(to_numpy(value), dtype)
        except TypeError as error:
            if self.dtype.kind != "b":
                error.add_note(INDEX_ADVICE)
            raise
    if not isinstance(value, Tracer) or (dtype is not None and np.dtype(dtype) != object):
        what = "np.asarray(x, dtype), np.array(x, dtype) and storing x in a plain array"
        return np.array(plain(self, what), dtype)
    if callers.wants_truth_values():
        return np.array(answer(ew.not_equal(value, 0)))
    if self.dtype.kind == "c":
        raise TypeError(_LOSES_IMAGINARY_PARTS)
    if callers.module_of(callers.client()).startswith("pandas."):
        refuse_hidden_nan(value)
    warn_if_large(self.size)
    elements = np.empty(self.shape, object)
    for index in np.ndindex(self.shape):
        elements[index] = _boxed(hold(read_slice(self, index)))
    return elements


def refuse_hidden_nan(value: Value) -> None:
    """Refuse a NaN among numbers that pandas is about to keep as objects."""
    if _holds_nan(value):
        raise TypeError(
            "pandas would keep these traced numbers as objects, and not skip the NaN among them. "
            "Compute with NumPy's functions, and give pandas one array: pd.Series(x, labels)"
        )


def _holds_nan(value: Value) -> bool:
    try:
        return bool(answer(ew.is_nan(value), any_of).any())
    except TypeError:  # the comparison itself is about to fail
        return False


def on_conversion(self: TracedScalar) -> NoReturn:
    """Stand for ``__array_struct__``, which NumPy looks for as it puts a number in an array."""
    if not callers.sparse_operator():  # which only looks, and then defers to our operator
        _check_converter(self)
        _boxed(self)
    if type(self) is _Root:  # the user has put it here, beside whatever else
        self.__class__ = _Boxed  # type: ignore[assignment]
    raise AttributeError("a traced scalar has no attribute '__array_struct__'")


def ufunc_as_method(name: str) -> Method:
    """Make the method that a ufunc calls on each item of an object array."""
    return lambda *xs: _skippable(_boxed(hold(UFUNCS[name](*map(as_value, xs)))))


def _skippable(result: Any, is_nan: bool = False) -> Any:
    """Give pandas a plain NaN for a traced one, which it wouldn't skip in a column of objects."""
    if "pandas" not in sys.modules or not isinstance(result, _Boxed):
        return result
    is_for_pandas = callers.module_of(callers.client()).startswith("pandas.")
    return np.nan if is_for_pandas and (is_nan or _holds_nan(read(result))) else result


def _staying_real(name: str) -> Method:
    method = getattr(TracedScalar, name)
    spreads_nan = name.strip("_").removeprefix("r") in ("add", "mul", "sub", "truediv")

    def staying_real(self: _Boxed, *others: Any) -> Any:
        # Under vmap the result can't be asked, but missing data shows in the plain operand.
        is_nan = spreads_nan and type(others[0]) in (float, np.float64) and others[0] != others[0]
        result = _skippable(_boxed(method(self, *others)), is_nan)
        is_root = name == "__pow__" and type(others[0]) is float and others[0] % 1
        if (is_root or type(self) is _Root) and type(result) is _Boxed:
            result.__class__ = _Root
        return result

    return staying_real


class _Boxed(IndexableScalar):
    """A number that may be in an object array, as may its results. So none may turn complex."""

    __slots__ = ()

    def __bool__(self) -> bool:
        try:
            is_nonzero = super().__bool__()
        except TypeError as error:  # on object arrays, even np.maximum branches
            error.add_note(OBJECT_ARRAY_ADVICE)
            raise
        if not is_nonzero:
            callers.refuse_hidden_trimming(self)
        return is_nonzero

    def __ne__(self, other: object) -> Any:
        differs = _boxed(super().__ne__(other))
        if differs is np.False_ or differs is False:
            callers.refuse_hidden_trimming(self)
        return differs

    def __eq__(self, other: object) -> Any:
        is_equal = _boxed(super().__eq__(other))
        if is_equal is np.True_ or is_equal is True:
            callers.refuse_zero_polynomial()
        return is_equal


def _choosing(name: str) -> Method:
    """Make the comparison by which np.maximum or np.sort chooses, and so would drop a NaN."""
    method = _staying_real(name)

    def choosing(self: _Boxed, other: Any) -> Any:
        result = method(self, other)
        may_be_false = result is np.False_ or isinstance(result, Traced)
        is_doubtful = may_be_false and not callers.is_comparing()
        if is_doubtful and any(_holds_nan(as_value(x)) for x in (self, other)):
            raise TypeError(
                "ordering an object array, as max and sort do, overlooks a NaN. " + BUILDING_ADVICE
            )
        return result

    return choosing


for _name in ("__ge__", "__gt__", "__le__", "__lt__"):
    setattr(_Boxed, _name, _choosing(_name))
for _name in {*names_in(UnaryOperators), *names_in(BinaryOperators)} - vars(_Boxed).keys():
    setattr(_Boxed, _name, _staying_real(_name))


class _Root(_Boxed):
    """The result of a fractional power, which makes a negative plain number beside it complex."""

    __slots__ = ()

    is_root = True


class _BoxedView(_Boxed):
    """A view without axes that NumPy has put in an object array, where it should have a copy.

    One object can't be both, so it is the copy. It raises where it may be meant as the view.
    """

    __slots__ = ()


def _refuse_if_named(identity: int) -> None:
    if any(id(x) == identity for x in callers.variables()):
        raise TypeError(
            "np.array keeps a view without axes, such as a[..., i], in place of its number, so it "
            "can't go on being a view. Put a[i] in the array, or use owl.numpy.array or owl.adapt"
        )


def _unless_named(identity: int, value: Value, _: Value) -> Value:
    _refuse_if_named(identity)
    return value


def _in_place_unless_named(self: _BoxedView, other: Any) -> Any:
    _refuse_if_named(id(self))
    return NotImplemented


implement(_BoxedView, InPlaceOperators, lambda _: _in_place_unless_named)


def _boxed(number: Any) -> Any:
    if not isinstance(number, TracedScalar):
        return number
    if dtype_of(number._value).kind == "c":
        raise TypeError(_LOSES_IMAGINARY_PARTS)
    if type(number) is IndexableScalar:
        number.__class__ = _Boxed
    elif isinstance(number, Element):
        copy = ReadOnly("np.array", partial(_unless_named, id(number), read(number)))
        make_view(number, view_path(number)[0], copy)
        number.__class__ = _BoxedView  # type: ignore[assignment]
    if blind_spots.watches:
        blind_spots.note_number(number)
    return number
