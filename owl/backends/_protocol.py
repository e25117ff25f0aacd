"""What the functor asks of a backend."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Kernel: TypeAlias = Callable[..., Any]
# One entry per axis: a position in range, or a slice in range with a positive step.
Index: TypeAlias = tuple[int | slice, ...]


class BackendArray:
    """Stands in annotations for the array of a backend other than NumPy's.

    Those of other libraries arrive untyped, so only owl's own inherit from it.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def shape(self) -> Any: ...  # of the backend's own type, as is the dtype

        @property
        def dtype(self) -> Any: ...


@runtime_checkable
class Backend(Protocol):
    """An array type and the kernels that compute with it.

    A backend's arrays have a ``shape`` and a ``dtype``. The dtype is NumPy's, or anything
    whose ``str`` ends in NumPy's name for it, as ``torch.float32`` does.
    """

    def asarray(self, value: Any, dtype: DType, /) -> Any:
        """Convert a number, a NumPy array or one of this backend's arrays.

        Parameters
        ----------
        value : array_like
            What to convert. The result may share its memory.
        dtype : numpy.dtype
            The element type of the result.

        Returns
        -------
        array
            An array of this backend.
        """

    def owns(self, value: Any, /) -> bool:
        """Tell whether `value` is one of this backend's arrays."""

    def kernel(self, name: str, /) -> Kernel | None:
        """Look up the function that computes a primitive.

        Parameters
        ----------
        name : str
            The primitive's name.

        Returns
        -------
        callable or None
            A function of this backend's arrays, already checked and promoted to one dtype,
            and of the primitive's settings as keywords. It must not change its operands, and
            may return ``NotImplemented`` to decline them. Where there is no kernel, or it
            declines, the primitive is decomposed into others or refused by name.
        """
