"""Describe the user's code, and all that it reads, in words that any process would find again."""

import dis
import enum
import functools
import numbers
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from owl._core.runtime.guard import MISSING
from owl._handle.handle import Traced
from owl._jit import Compiled
from owl._reach import Survey, kinds
from owl._reach.generators import is_generator, set_state, state_of
from owl._reach.libraries import is_library_class
from owl._reach.places import Place
from owl.neural._fit.rows import as_rows, pieces
from owl.neural._model import Model, Weights

ABSENT, EMPTY_LIST = "absent", "[]"

_PLAIN = (type(None), bool, int, float, str)  # what JSON holds
_LONGEST_TEXT = 60
_MOST_KEPT = 100_000  # elements of a list or an array that a checkpoint puts back
_CALLED_BY_OWL = frozenset({"forward", "_advance", "_moments"})
# Code that has one of these words may read what it doesn't name.
_WHOLE_DICT = frozenset({"items", "values", "format", "str", "**"})
_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})


class Facts(dict[str, str]):
    """A short text for each place that some named roots lead to, by the way to it.

    The network that is being trained, whose model is `trained`, is left out.
    """

    def __init__(self, roots: Mapping[str, Any], trained: Model) -> None:
        code = [vars(x)["__wrapped__"] if isinstance(x, Compiled) else x for x in roots.values()]
        survey = Survey(code)
        for place, name in zip(survey.places, roots, strict=False):  # the roots come first
            place.label = name
        self.places = dict(_places_read(survey, trained))
        super().__init__((way, _fact(place.value)) for way, place in self.places.items())

    def kept(self, way: str) -> list[Any] | None:
        """Copy what a place holds into JSON's types, if it is data or a generator."""
        value = self.places[way].value
        if is_generator(value):
            return ["state", _listed(state_of(value))]
        if isinstance(value, np.ndarray | np.generic):
            fits = value.dtype.char in "?bBhHiIlLqQefd" and value.size <= _MOST_KEPT
            return [value.dtype.name, value.tolist()] if fits else None
        items = value if type(value) is list else [value]
        fits = len(items) <= _MOST_KEPT and all(isinstance(x, _PLAIN) for x in items)
        return ["plain", items.copy() if items is value else value] if fits else None

    def put_back(self, way: str, kind: str, content: Any) -> None:
        """Give a place what `kept` returned."""
        place = self.places[way]
        if kind == "state":
            set_state(place.value, content if isinstance(content, dict) else _tuples(content))
            return
        value = content if kind == "plain" else np.array(content, kind)[()]
        is_list = type(place.value) is type(value) is list
        if is_list or (
            isinstance(place.value, np.ndarray) and place.value.shape == np.shape(value)
        ):
            place.value[slice(None) if is_list else ...] = value  # others may hold it too
        elif place.anchor is not None:
            place.write(value)


def seed_of(generator: Any) -> str | None:
    """Name the seed of a NumPy Generator, unless the operating system chose it."""
    sequence: Any = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    entropy = getattr(sequence, "entropy", 2**128)
    is_chosen = not isinstance(entropy, int) or entropy < 2**96  # nobody types a longer one
    return f"{entropy}{sequence.spawn_key or ''}" if is_chosen else None


def is_comparable(fact: str, other: str) -> bool:
    """Tell whether two facts could be equal. Each version of Python has its own bytecode."""
    (*first, _), (*second, _) = fact.split(" "), other.split(" ")
    return first == second or not (first[:1] == second[:1] == ["bytecode"])


def _places_read(survey: Survey, trained: Model) -> Iterator[tuple[str, Place]]:
    """Narrow a survey, which errs towards too much, to what may belong to an experiment."""
    networks = {place.parent for place in survey.places if place.value is trained}
    words, count = set(_CALLED_BY_OWL), 0
    while len(words) > count:  # what is read may be code, which names more
        count = len(words)
        read: set[Place] = set()
        for place in survey.places:
            parent = place.parent
            if parent is None or (
                parent in read and parent not in networks and _is_read(place, parent, words)
            ):
                read.add(place)
                if isinstance(place.value, CodeType):
                    words.update(_words_in(place.value))
                elif isinstance(place.value, str):
                    words.add(place.value)
    ways: dict[Place | None, str] = {None: ""}
    counts: Counter[str] = Counter()
    for place in filter(read.__contains__, survey.places):
        parent = place.parent
        label = place.label
        way = ways[parent] + (
            label[2:] if label[:2] == "{}" else f" > {label}" if parent else label
        )
        counts[way] += 1
        ways[place] = way
        if not place.is_sealed or _is_setting(place):
            yield way + "'" * (counts[way] - 1), place


def _is_setting(place: Place) -> bool:
    """Tell what the user may have given a library's object from its handles and process ids."""
    value = place.value
    is_item = place.label.startswith("{}[") and isinstance(value, int | str)
    return is_item or isinstance(value, float) or _is_array(value) or _is_flat(value)


def _is_read(place: Place, parent: Place, words: set[str]) -> bool:
    whole, key = parent.value, place.key
    if key == "__dict__" or _is_array(whole) or _is_flat(whole) or _package_of(whole) == "tqdm":
        return False
    if isinstance(whole, Weights):  # of another network, whose seed changes no prediction
        return isinstance(place.value, dict)
    if isinstance(whole, FunctionType) and place.holder is whole.__globals__:
        return "-packages" + os.sep not in whole.__code__.co_filename  # caches, handles and so on
    if isinstance(whole, dict) and isinstance(key, str) and words.isdisjoint(_WHOLE_DICT):
        # One dict often holds all of a script's settings, the number of epochs among them.
        return key in words or words.isdisjoint(whole)
    is_users = kinds.is_bag(type(whole)) or not is_library_class(
        whole if isinstance(whole, type) else type(whole)
    )
    if is_users and kinds.is_state(key) and not isinstance(whole, dict | tuple):
        return key in words or not words.isdisjoint(_ANY_ATTRIBUTE)
    return True


@functools.lru_cache(256)
def _words_in(code: CodeType) -> frozenset[str]:
    """List the strings and the names in some code."""
    inner = (_words_in(x) for x in code.co_consts if isinstance(x, CodeType))
    listed = (y for x in code.co_consts for y in (x if isinstance(x, tuple) else [x]))
    operations = (step.opname for step in dis.get_instructions(code))
    is_blind = any(x.startswith(("DICT_MERGE", "FORMAT_")) for x in operations)
    unpacks = ["**"] * (is_blind or any(type(x) is str and "%" in x for x in code.co_consts))
    return frozenset(x for x in listed if isinstance(x, str)).union(code.co_names, unpacks, *inner)


def _package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_array(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic | Traced)


def _is_flat(value: Any) -> bool:
    atoms = (*_PLAIN, numbers.Number, np.generic)
    return type(value) in (list, tuple, set, frozenset) and all(isinstance(x, atoms) for x in value)


def _fact(value: Any) -> str:
    """Describe a value, apart from the places in it."""
    if value is MISSING:
        return ABSENT
    if isinstance(value, CodeType):
        return f"bytecode {sys.implementation.cache_tag} {_checksum([_spelled(value).encode()])}"
    if is_generator(value):
        return f"a generator with the seed {seed_of(value)}"
    if _is_array(value):
        with suppress(Exception):  # such as a closed file's dataset, which nothing can read
            array = as_rows(value)
            rows = pieces(array if array.shape else array[None])
            return f"an array {array.shape} ({_checksum(map(_bytes_of, rows))})"
    if _is_flat(value) or isinstance(
        value, (*_PLAIN, numbers.Number, np.generic, enum.Enum, range)
    ):
        text = _spelled(value)
        if len(text) <= _LONGEST_TEXT:
            return text
        return f"{text[:_LONGEST_TEXT]}... ({_checksum([text.encode()])})"
    if isinstance(value, slice | np.dtype | bytes):
        return f"a {type(value).__name__} ({_checksum([repr(value).encode()])})"
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)}"
    if isinstance(value, type | ModuleType | np.ufunc) or hasattr(type(value), "__get__"):
        return str(getattr(value, "__name__", type(value).__name__))
    return str(getattr(value, "__name__", "")) if _is_builtin(value) else type(value).__name__


def _is_builtin(value: Any) -> bool:
    return callable(value) and _package_of(value) in ("builtins", "numpy")


def _spelled(value: Any) -> str:
    """Write out a constant, without line numbers, and without a set's arbitrary order."""
    if isinstance(value, CodeType):
        return f"{value.co_code.hex()} {value.co_names} {_spelled(value.co_consts)}"
    if isinstance(value, list | tuple | set | frozenset):
        items = map(_spelled, value)
        return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    return hex(value) if type(value) is int and abs(value) > 2**64 else ascii(value)


def _bytes_of(rows: Any) -> Any:
    if rows.dtype.hasobject:
        return " ".join(map(_fact, rows.flat)).encode()
    return rows.tobytes()


def _checksum(parts: Iterable[Any]) -> str:
    return f"{functools.reduce(lambda total, part: zlib.crc32(part, total), parts, 0):08x}"


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _listed(part) for name, part in state.items()}
    if isinstance(state, tuple):
        return list(map(_listed, state))
    return state.tolist() if isinstance(state, np.ndarray) else state


def _tuples(state: Any) -> Any:
    return tuple(map(_tuples, state)) if isinstance(state, list) else state
