"""The stand-ins of `owl.adapt`, as code that saves and restores state must know them."""

from typing import Any
from weakref import WeakValueDictionary

from owl._core.runtime.rebinding import Swap
from owl._reach.places import Place

# A place has one swap, which all calls share. It is found by the id of the holder, and the key.
SWAPS: WeakValueDictionary[tuple[int, Any], Swap] = WeakValueDictionary()


def has_changed(place: Place) -> bool:
    """Tell whether a place holds another value by now, unless a stand-in has come or gone."""
    if not place.is_mutable or (now := place.read()) is place.value:
        return False
    swap = SWAPS.get((id(place.holder), place.key))
    return swap is None or {id(now), id(place.value)} != {id(swap.original), id(swap.stand_in)}
