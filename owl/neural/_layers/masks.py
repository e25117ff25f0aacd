"""Masks, which tell a sequence's own steps from its padding, and how they follow the data."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from owl import maths
from owl._util.containers import flatten, map_leaves
from owl.optimise._dtypes import cast


def spread(mask: Any, x: Any) -> Any:
    """Give a mask, ``[batch, steps]``, as many axes as x."""
    return maths.reshape(mask, (*mask.shape, *[1] * (x.ndim - 2)))


def blanked(x: Any, mask: Any, filler: float = 0) -> Any:
    """Replace the padding, whatever it holds, by a number."""
    return x if mask is None else maths.where(spread(mask, x), x, filler)


def spatial_average(x: Any, mask: Any) -> Any:
    """Average over all axes but the first and the last. Nothing but padding gives 0."""
    mean = maths.average(blanked(x, mask), tuple(range(1, x.ndim - 1)))
    if mask is None:
        return mean
    share = maths.average(cast(mask, mean.dtype), 1, keepdims=True)
    return mean / maths.where(share > 0, share, 1)


def all_steps(other: Any, steps: int) -> Any:
    """Make a mask that leaves nothing out, given the same samples' mask or lengths.

    It is computed from those, as a constant would take memory even for a size that a file made up.
    """
    return np.broadcast_to(np.sum(other != 0, axis=1, keepdims=True) >= 0, (len(other), steps))


def places(mask: Any) -> Any:
    """Number each sequence's own steps from 0. The padding gets 0 too."""
    return np.where(mask, np.cumsum(mask, axis=1) - 1, 0)


class _Known(NamedTuple):
    array: Any
    mask: Any


class Trail:
    """The masks of the arrays that one layer is given, and that the layers within it return.

    An array that the layer computes itself takes the mask of those with the same steps.
    """

    def __init__(self, x: Any, masks: Any, is_stock: bool) -> None:
        self._is_stock, self._masks = is_stock, masks
        self._given = [] if masks is None else paired(x, masks)
        self._returned: list[_Known] = []
        # What came without a mask before there was any, and so must not inherit a later one.
        self._unmasked = _references(x) if masks is None else []
        self._since: int | None = None  # how many had been returned when the mask was set
        self._was_read = False

    @property
    def is_overlooked(self) -> bool:
        """Whether the layer was given a mask, and has neither read it nor set another."""
        return self._masks is not None and self._since is None and not self._was_read

    def read(self) -> Any:
        """Give the masks of the layer's input, or else the one that was set."""
        self._was_read = True
        return self._masks

    def read_for(self, x: Any) -> Any:
        """Like `masks_of`, for the layer's own use."""
        self._was_read = True
        return self.masks_of(x)

    def set(self, mask: Any) -> None:
        """Set the mask of what the layer computes from now on, and of an input that is alone."""
        if mask is not None and (getattr(mask, "ndim", 0) != 2 or mask.dtype != bool):
            raise TypeError("a mask must be None, or an array of bools of shape [batch, steps]")
        if len(self._given) == 1:
            self._given = []
        self._masks, self._since = mask, len(self._returned)

    def note(self, y: Any, masks: Any) -> None:
        """Remember what an inner layer has returned."""
        if masks is not None or self._masks is not None or self._given or self._returned:
            self._returned += paired(y, masks)
        else:
            self._unmasked += _references(y)

    def masks_of(self, x: Any, is_output: bool = False) -> Any:
        """Find the mask of an array, or the masks of nested ones. None stands for none at all."""
        if self._masks is None and not self._given and not self._returned:
            return None
        masks = map_leaves(lambda array: self._mask_of(array, is_output), x)
        return masks if flatten(masks)[0] else None

    def _mask_of(self, x: Any, is_output: bool) -> Any:
        recent = self._returned[self._since :]
        is_overruled = is_output and self._since is not None
        for known in reversed(recent if is_overruled else self._given + self._returned):
            if known.array is x:
                return known.mask
        shape = getattr(x, "shape", ())
        if self._since is None and any(reference() is x for reference in self._unmasked):
            return None
        if self._since is None:
            return self._inherited(shape, self._given, recent, is_output)
        if self._masks is None:
            return self._inherited(shape, [], recent, is_output)
        if shape[:2] == self._masks.shape:
            return self._masks
        return self._inherited(shape, [_Known(None, self._masks)], recent, is_output)

    def _inherited(
        self,
        shape: tuple[int, ...],
        given: list[_Known],
        returned: list[_Known],
        is_output: bool = False,
    ) -> Any:
        """Find the mask of an array that the layer has computed from known ones."""
        if self._is_stock:  # a block joins its branches, whose steps count where they all do
            masks = _fitting(shape, returned) or _fitting(shape, given)
            for mask in masks[1:]:
                masks[0] = masks[0] & mask
            del masks[1:]
        else:
            masks = _fitting(shape, given + returned)
        if len(masks) > 1:
            raise ValueError(
                f"several masks fit an array of shape {shape}; in a Layer, choose one with "
                "scope.mask = scope.mask_of(x)"
            )
        if masks:
            return masks[0]
        lost = [known.mask for known in given + returned if known.mask is not None]
        is_ended = any(
            known.mask is None and _steps(shape) == _steps(getattr(known.array, "shape", ()))
            for known in returned
        )
        is_heeded = self._was_read and (len(shape) < 3 or not is_output)
        if lost and not is_ended and not is_heeded:
            raise ValueError(
                f"the data has a mask of shape {lost[-1].shape}, which can't follow it to shape "
                f"{shape}; write a Layer that sets scope.mask, or put EndMask() before this layer "
                "if the padding does it no harm"
            )
        return None


def _references(x: Any) -> list[Callable[[], Any]]:
    """Refer to nested arrays, without keeping every layer's plain output in memory."""
    return [
        weakref.ref(array) if type(array) is np.ndarray else lambda array=array: array  # type: ignore[misc]
        for array in flatten(x)[0]
    ]


def _steps(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    return shape[:2] if len(shape) > 2 else None


def paired(x: Any, masks: Any) -> list[_Known]:
    """List nested arrays, each with its mask."""
    arrays, structure = flatten(x)
    found = [None] * len(arrays) if masks is None else structure.leaves_of(masks, "the masks")
    return list(map(_Known, arrays, found))


def _fitting(shape: tuple[int, ...], known: list[_Known]) -> list[Any]:
    """List the different masks that have the steps of an array."""
    masks = {id(mask): mask for _, mask in known if mask is not None}
    return [mask for mask in masks.values() if mask.shape == _steps(shape)]
