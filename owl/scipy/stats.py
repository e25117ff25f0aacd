"""A drop-in for ``scipy.stats``, whose common distributions and summaries take traced values."""

from typing import Any as _Any

from owl.scipy._stand_ins import offer as _offer
from owl.scipy._stats.descriptive import VERSIONS as _VERSIONS
from owl.scipy._stats.stand_ins import family as _family

_offer(globals(), _VERSIONS)
_original = globals()["__getattr__"]


def __getattr__(name: str) -> _Any:
    found = None if name.startswith("_") else _family(name)
    return _original(name) if found is None else globals().setdefault(name, found)
