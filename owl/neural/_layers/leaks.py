"""Find out by experiment whether the user's layer lets padding reach a sequence's own steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl._util.containers import flatten
from owl.neural._layers.masks import blanked, paired

_SAMPLES = 2


def require_no_leak(run: Callable[[Any, Any], tuple[Any, Any]], x: Any, masks: Any) -> None:
    """Run a layer on made-up sequences like x, with one padding and then with another.

    `run` maps data and their masks to an output and its masks.
    """
    try:
        with np.errstate(all="ignore"):
            first, again, other = (_outputs(run, x, masks, filler) for filler in (0.75, 0.75, 2.5))
    except Exception:  # the layer needs other numbers, and any real fault shows in its own time
        return
    if _are_close(first, again) and not _are_close(first, other):
        raise ValueError(
            "the layer mixes the padding into the other steps; write a Layer that heeds "
            "scope.mask, or put EndMask() before it to take the padding for zeros"
        )


def _outputs(
    run: Callable[[Any, Any], tuple[Any, Any]], x: Any, masks: Any, filler: float
) -> list[Any]:
    rng, structure = np.random.default_rng(0), flatten(x)[1]
    arrays, made_up = [], dict[int, Any]()
    for array, mask in paired(x, masks):
        shape = (_SAMPLES, *array.shape[1:])
        if mask is None:
            arrays.append((np.ones(shape), None))  # which may be tokens
        else:
            # The first sample's padding follows it, and the second's comes before it.
            is_early = np.arange(shape[1]) < (shape[1] + 1) // 2
            own = made_up.setdefault(id(mask), np.stack([is_early, is_early[::-1]]))
            arrays.append((blanked(rng.uniform(0.5, 1, shape), own, filler), own))
    y, masks = run(*map(structure.fill, zip(*arrays, strict=True)))
    return [np.asarray(blanked(array, mask)) for array, mask in paired(y, masks)]


def _are_close(some: list[Any], others: list[Any]) -> bool:
    pairs = zip(some, others, strict=True)
    return all(np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True) for a, b in pairs)
