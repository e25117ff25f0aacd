"""Arrays with one item for each step or each event, whose number is known only after solving."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from owl._handle.cell import Cell
from owl._handle.handle import TracedArray
from owl._handle.operands import as_value

_STORED: Any = vars(Cell)["_value"]
_ALL = slice(None)


class Ragged(TracedArray):
    """An array that is computed when it is first read.

    Reading ``y[:, -1]`` needs neither the other items nor their number. So it is cheap, it works
    under `vmap`, and a compiled function needn't be traced again when the number changes.
    """

    __slots__ = ("_item", "_lengths", "_whole")

    def __init__(
        self, lengths: tuple[int | None, ...], whole: Callable[[], Any], item: Callable[[int], Any]
    ) -> None:
        """Take the shape with None for the unknown length. `item` gives None if it needs all."""
        self._link, self._order, self._version = None, None, 0
        self._lengths, self._item = lengths, item
        self._whole: Callable[[], Any] | None = whole

    @property
    def _value(self) -> Any:
        if self._whole is not None:
            self._value = as_value(self._whole())
        return _STORED.__get__(self)

    @_value.setter
    def _value(self, value: Any) -> None:
        self._whole = None
        _STORED.__set__(self, value)

    @property
    def T(self) -> Any:
        """The transpose."""
        if (whole := self._whole) is None or len(self._lengths) == 1:
            return self.transpose()
        return Ragged(self._lengths[::-1], lambda: whole().T, self._item)

    def __len__(self) -> int:
        return self._lengths[0] or super().__len__()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parts, rank = list(key) if type(key) is tuple else [key], len(self._lengths)
        if parts and parts[0] is Ellipsis:
            parts[:1] = [_ALL] * (rank + 1 - len(parts))
        parts += [_ALL] * (rank - len(parts))
        if self._whole is None or len(parts) > rank or not all(map(_is_basic, parts)):
            return super().__getitem__(key)
        position = parts.pop(axis := self._lengths.index(None))
        if not isinstance(position, slice):
            if (item := self._item(operator.index(position))) is not None:
                return item[parts[0]] if parts else item
        elif position == _ALL and parts and not isinstance(parts[0], slice):
            index = range(self._lengths[1 - axis] or 0)[parts[0]]

            def element(position: int) -> Any:
                return None if (item := self._item(position)) is None else item[index]

            return Ragged((None,), lambda: TracedArray.__getitem__(self, key), element)
        return super().__getitem__(key)


def _is_basic(part: Any) -> bool:
    return type(part) in (int, slice)
