"""Arrays that repeat their elements by a stride of 0."""

from typing import Any


def distinct(array: Any) -> Any:
    """Keep one element along each axis over which an array is broadcast."""
    if array.ndim and all(array.strides):
        return array
    return array[*(slice(None if stride else 1) for stride in array.strides), ...]
