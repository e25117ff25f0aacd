"""How a function enters the handle's table, and the helpers with which entries are written.

Entries are in ordinary NumPy wherever they can be. They work on *operands*: handles, plain arrays
and numbers alike.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from owl._core.runtime.templates import repeatable
from owl._handle.cell import read
from owl._handle.foreign import holds_tracers
from owl._handle.handle import FUNCTIONS, Traced, TracedArray, hold, wrap
from owl._handle.object_arrays import plain
from owl._handle.operands import as_dtype, as_value
from owl._primitives import checks, layout, sequences
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import Tracer, Value, data_if_known, describe, dtype_of, to_numpy, tracing
from owl.numpy._covering.binding import Binding
from owl.numpy._covering.orders import in_numpy_order

F = TypeVar("F", bound=Callable[..., Any])

# A parameter with one of these annotations arrives as `operand` makes it, unless it is None.
Array: TypeAlias = Annotated[Any, "a handle, a plain array or a number"]
Arrays: TypeAlias = Annotated[Sequence[Any], "a list of them"]

Axes: TypeAlias = Any  # one axis, several, or None for all

NOT_GIVEN = np._NoValue

CALLING_BACK: set[str] = set()  # the covered functions that take a function


def operand(x: Any) -> Any:
    """Make a handle of a list or an object array that holds any, and else an array or a number."""
    return x if x is None or isinstance(x, Traced) else wrap(as_value(x))


def covers(
    *names: str,
    within: str = "numpy",
    hints: str = "",
    casting: Any = "same_kind",
    calls_back: bool = False,
) -> Callable[[F], F]:
    """Enter a function, or a partial one, as owl's version of the originals with these names.

    It gains their signatures, as `binding` describes, with ``out=``, and errors that name the
    call. `hints` lists the parameters that can't change the result, which it doesn't get.
    `casting` is the rule by which the original stores its result in ``out``. One that `calls_back`
    takes a function, which may capture traced values, so it gets every call under a transformation.
    """

    def enter(function: F) -> F:
        for path in (f"{within}.{name}" for name in names):
            entry = _entry(path, function, frozenset(hints.split()), casting)
            FUNCTIONS[path] = entry if calls_back else repeatable(entry, tracing)
            if calls_back:
                CALLING_BACK.add(path)
        return function

    return enter


def _entry(
    name: str, function: Callable[..., Any], hints: frozenset[str], casting: str
) -> Callable[..., Any]:
    inner, bound = getattr(function, "func", function), len(getattr(function, "args", ()))
    readers: dict[str, Callable[[Any], Any]] = {
        parameter: operand if kind is Array else lambda xs: [operand(x) for x in xs]
        for parameter, kind in inner.__annotations__.items()
        if kind is Array or kind is Arrays
    }
    code = inner.__code__
    parameters = enumerate(code.co_varnames[bound : code.co_argcount])
    positional = [(i, readers[p]) for i, p in parameters if p in readers]
    by_ufunc = casting == "same_kind"  # which is how the original then writes to `out`
    binding = None  # made on the first call, so that SciPy loads late

    def entry(*args: Any, **kwargs: Any) -> Any:
        nonlocal binding
        binding = binding or Binding(name, function, hints)
        try:
            taken, named = binding.restated(args, kwargs)
            out = named.pop("out", None) if named and binding.leaves_out else None
            for position, reader in positional:
                if position < len(taken):
                    taken[position] = reader(taken[position])
            for key in named:
                if key in readers:
                    named[key] = readers[key](named[key])
            result = function(*taken, **named)
            if type(result) is TracedArray and result.ndim > 1:
                result = in_numpy_order(name, result, taken, named)
            return result if out is None else stored(out, result, casting, broadcasts=by_ufunc)
        except EXPLAINABLE as error:
            raise explained(unsupported(error) or error, name, args) from None

    return entry


def unsupported(error: Exception) -> TypeError | None:
    """Restate Python's refusal of a keyword that was passed on to a function of ours."""
    _, found, keyword = str(error).partition("() got an unexpected keyword argument ")
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if not (found and trace and trace.tb_frame.f_globals["__name__"].startswith("owl.")):
        return None
    return TypeError(f"owl can't trace it with the argument {keyword}")


def stored(out: Any, result: Any, casting: str = "same_kind", *, broadcasts: bool = False) -> Any:
    """Write a result to the array that ``out=`` names, and return that."""
    if not isinstance(out, Traced | np.ndarray):
        raise TypeError(f"out must be an array, not a {type(out).__name__}")
    shape = np.shape(result)
    if (np.broadcast_shapes(shape, out.shape) if broadcasts else shape) != out.shape:
        raise ValueError(f"a result of shape {shape} doesn't fit {out.shape}")
    if dtype(out).kind != "O":
        result = castable(result, dtype(out), casting)
    require_writable(out, result)
    out[...] = result
    return out


def require_writable(target: Any, values: Any) -> None:
    """Refuse to write traced values to an array that can't hold them."""
    is_buffer = isinstance(target, Traced) and hasattr(type(target), "__setitem__")
    if is_traced(values) and not is_buffer and dtype(target).kind != "O":
        raise TypeError(
            "a plain array can't hold a traced result; write `a = a + x` in place of `a += x`, or "
            "make the array with `import owl.numpy as np` or np.zeros_like(x), or wrap the "
            "function in owl.adapt"
        )


def as_order(order: Any, default: str) -> str:
    """Read the letter of a memory order."""
    if order is not None and not isinstance(order, str):
        raise TypeError(f"order must be a letter, not a {type(order).__name__}")
    letter = default if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


def is_traced(x: Any) -> bool:
    """Tell whether x is a handle with more than plain data in it."""
    return isinstance(x, Traced) and isinstance(read(x), Tracer)


def holds_handles(items: Iterable[Any]) -> bool:
    """Look for a handle among some items, in their lists and in arrays that can hold one."""
    for item in items:
        if type(item) is float or type(item) is int:
            continue
        if isinstance(item, Traced) or holds_tracers(item):
            return True
        if isinstance(item, list | tuple) and holds_handles(item):
            return True
        if type(item) is np.ndarray and item.dtype == object and holds_handles(item.flat):
            return True
    return False


def dtype(x: Any) -> np.dtype[Any]:
    """Return the dtype of an operand, which a traced scalar doesn't show."""
    return dtype_of(x._value if isinstance(x, Traced) else x)


def is_complex(x: Any) -> bool:
    """Tell whether an operand has a complex dtype."""
    return dtype(x).kind == "c"


def is_matrix(x: Any) -> bool:
    """Tell whether x is a handle that stands for an ``np.matrix``, as sparse matrices give."""
    return hasattr(type(x), "A1") and isinstance(x, Traced)


def converted(x: Any, to: Any) -> Any:
    """Convert an operand to a dtype, unless that is None or its own."""
    if to is None or as_dtype(to) == dtype(x):
        return x
    return hold(layout.cast(as_value(x), as_dtype(to)))


def castable(x: Any, to: Any, casting: Any) -> Any:
    """Convert an operand to a dtype, if one of NumPy's casting rules allows that."""
    to = dtype(x) if to is None else as_dtype(to)
    if not np.can_cast(dtype(x), to, casting):
        raise TypeError(f"{dtype(x)} can't be cast to {to} by the rule {casting!r}")
    return converted(x, to)


def inexact(x: Any) -> Any:
    """Convert integers and booleans to float64. A Python number stays one."""
    if type(x) is int or type(x) is bool:
        return float(x)
    return x if dtype(x).kind in "fc" else converted(x, np.float64)


def is_weak(x: Any) -> bool:
    """Tell whether an operand is a Python number, or stands for one."""
    return describe(x._value if isinstance(x, Traced) else x)[2]


def firm(x: Any) -> Any:
    """Give a Python number a dtype of its own, as functions do that begin with ``np.asarray``."""
    return applied(layout.cast, x, dtype=dtype(x)) if is_weak(x) else x


def example(x: Any) -> Any:
    """Make a plain zero that NumPy promotes as it would an operand."""
    zero = dtype(x).type(0)
    return zero.item() if is_weak(x) else zero


def is_known_finite(x: Any) -> bool:
    """Tell whether an operand has one value, which is finite throughout."""
    data = data_if_known(as_value(x))
    return data is not None and bool(np.isfinite(data).all())


def by_parts(function: Callable[[Any], Any], z: Any) -> Any:
    """Apply a function to real numbers, or to each part of complex ones."""
    if not is_complex(z):
        return function(z)
    return applied(sequences.join_parts, function(np.real(z)), function(np.imag(z)))


def bilinear(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply a product of real arrays, such as a convolution, to arrays that may be complex."""
    if is_complex(a) and is_complex(b):
        return bilinear(function, a.real, b) + 1j * bilinear(function, a.imag, b)
    if is_complex(a):
        return by_parts(lambda part: function(part, b), a)
    return by_parts(lambda part: function(a, part), b)


def applied(function: Callable[..., Value], *operands: Any, **settings: Any) -> Any:
    """Call a function of values on operands."""
    return hold(function(*map(as_value, operands), **settings))


def require(x: Any, holds: Any, reason: str, error: type[Exception] = ValueError) -> Any:
    """Return x, to be used from then on, or raise an error unless a mask is all true."""
    value = as_value(x)
    checked = checks.require(value, as_value(holds), error, reason)
    return x if checked is value else hold(checked)


def fresh(x: Any) -> Any:
    """Copy an operand, so that a write to either leaves the other alone."""
    return hold(layout.detached(as_value(x)) if not isinstance(x, Traced) else read(x))


def constant(x: Any) -> Any:
    """Drop an operand's derivative."""
    return applied(layout.stop_gradient, x)


def _mapped(function: Callable[[Traced], Any], x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_mapped(function, item) for item in x)
    return function(x) if isinstance(x, Traced) else x


def on_data(
    function: Callable[..., Any], data: Callable[[Traced], Any], args: Any, kwargs: Any
) -> Any:
    """Call a function with `data` of each handle, read-only, in the handle's place."""

    def protected(handle: Traced) -> Any:
        view = data(handle).view()
        view.flags.writeable = False
        return view if view.ndim else view[()]

    named = {key: _mapped(protected, x) for key, x in kwargs.items()}
    return function(*_mapped(protected, tuple(args)), **named)


def from_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a query answer from the present values. Its result must have no derivative."""
    return lambda *args, **kwargs: on_data(function, lambda x: to_numpy(read(x)), args, kwargs)


def not_covered(name: str) -> TypeError:
    """Make the error for a function that has no entry, and was given a traced value."""
    return TypeError(
        f"owl can't trace {name}. Write it with the functions that the manual lists, give its "
        "derivative with owl.custom_op, or pass it owl.stop_gradient(x) if its derivative doesn't "
        "matter"
    )


def uncovered(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Run a function that has no entry, which can be done only on plain data."""

    def data(handle: Traced) -> Any:
        if is_traced(handle):
            raise not_covered(name)
        return plain(handle, name)

    return on_data(function, data, args, kwargs)
