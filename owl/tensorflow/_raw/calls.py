"""Calling the C API safely: statuses become exceptions, and each pointer has one owner."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from owl.tensorflow import capi

_CODES = """
    OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED
""".split()


class TensorFlowError(RuntimeError):
    """An error that TensorFlow reported.

    Attributes
    ----------
    code : str
        The name of its status, such as ``"INVALID_ARGUMENT"``.
    """

    __module__ = "owl.tensorflow"

    code = "UNKNOWN"


class _Threads:
    """TensorFlow's threads start with the first session, and a forked child waits for them."""

    have_started = are_lost = False

    def note_fork(self) -> None:
        # TensorFlow's Python API shares the threads, and starts them with its eager context.
        eager = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
        self.are_lost = self.have_started or getattr(eager, "_initialized", False)

    def require(self) -> None:
        if self.are_lost:
            raise RuntimeError(
                "TensorFlow would hang in a process that was forked after it had run something; "
                "use multiprocessing's 'spawn' or 'forkserver' method"
            )


threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=threads.note_fork)


class Owned:
    """A pointer that is deleted with its last reference, so never during a call that holds one."""

    __slots__ = ("_as_parameter_", "_delete", "address")

    def __init__(self, address: int | None, delete: Callable[[int], object]) -> None:
        self.address, self._delete = address or 0, delete
        if not address:
            raise MemoryError("TensorFlow could not allocate memory")
        self._as_parameter_ = ctypes.c_void_p(address)

    def __del__(self, threads: _Threads = threads) -> None:  # globals may be gone at exit
        # In a garbage cycle, another object's finaliser may still reach this one afterwards.
        address, self.address = self.address, 0
        if address and not threads.are_lost:
            del self._as_parameter_
            self._delete(address)

    def __reduce__(self) -> Any:
        raise TypeError("what TensorFlow holds can't be copied or pickled; use to_graph_def()")


def checked(function: Callable[..., Any], *arguments: Any, last: Sequence[Any] = ()) -> Any:
    """Call a function whose status follows the arguments, and raise what that reports."""
    status = capi.TF_NewStatus()
    try:
        result = function(*arguments, status, *last)
        if code := capi.TF_GetCode(status):
            error = TensorFlowError(capi.TF_Message(status).decode(errors="replace"))
            error.code = _CODES[code] if code < len(_CODES) else error.code
            raise error
    finally:
        capi.TF_DeleteStatus(status)
    return result


def buffer_of(data: bytes) -> Owned:
    """Copy bytes into a TF_Buffer."""
    return Owned(capi.TF_NewBufferFromString(data, len(data)), capi.TF_DeleteBuffer)


def contents(buffer: Owned) -> bytes:
    """Copy the bytes of a TF_Buffer."""
    fields = capi.TF_Buffer.from_address(buffer.address)
    return ctypes.string_at(fields.data, fields.length)


def written_by(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Call a function that ends with a buffer to fill and a status."""
    buffer = Owned(capi.TF_NewBuffer(), capi.TF_DeleteBuffer)
    checked(function, *arguments, buffer)
    return contents(buffer)


def c_array(kind: Any, items: Sequence[Any]) -> Any:
    """Make a C array."""
    return (kind * len(items))(*items)


def c_text(text: str, what: str) -> bytes:
    """Encode a name, which C would cut short at a null character."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} can't hold a null character, as {text!r} does")
    return text.encode()
