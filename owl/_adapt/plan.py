"""Walk from a function to the places that need a stand-in, and notice when those have changed.

Unlike a survey for ``compile``, this ignores data and reads installed packages too.
"""

import dis
import gc
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from owl._adapt import conversions
from owl._adapt.flows import note_mentions
from owl._adapt.scope import is_adapted, is_scipys, may_stand_in
from owl._adapt.stand_ins import class_standing_in, stand_in
from owl._core.runtime.guard import MISSING, Guard, attribute_of
from owl._core.runtime.rebinding import Swap
from owl._handle.cell import Cell
from owl._reach import kinds
from owl._reach.bytecode import CONSTRUCTORS, names_in
from owl._reach.libraries import is_installed
from owl._reach.places import Attribute, ClassMember, Item, Place
from owl._reach.swaps import SWAPS

LOCK = threading.RLock()  # held while any swap is made or taken back, and never over an import

_MOST_ITEMS = 1000  # of one container, beyond which it is taken for data
_DESCRIBING = frozenset({"__dir__", "__format__", "__str__"})
_COMPUTING_NAMES = frozenset({"eval", "exec", "globals", "getattr", "vars"})


def is_data(value: object) -> bool:
    """Tell whether a value surely leads to no code."""
    kind: type = type(value)
    return kind in kinds.PLAIN or issubclass(kind, (Cell, np.ndarray, np.generic))


@lru_cache(8192)
def _names_in(code: CodeType) -> frozenset[str]:
    """Collect the globals and attributes that some code may use, and its strings that could be."""
    inner = [_names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    texts = [x for x in code.co_consts if type(x) is str and x.isidentifier()]
    return frozenset(part for x in (*code.co_names, *texts) for part in x.split(".")).union(*inner)


def swap_at(place: Place, replacement: Callable[[Any], Any]) -> Swap | None:
    """Find or make the swap for a place, unless its value needs no `replacement`.

    The place is left with its own value, even while another call has a stand-in there.
    """
    address = id(place.holder), place.key
    with LOCK:
        swap, place.value = SWAPS.get(address), place.read()
        if swap is not None and swap.is_current():
            place.value = swap.original
            return swap
    if (new := replacement(place.value)) is place.value:
        return None
    with LOCK:
        if (swap := SWAPS.get(address)) is None or not swap.is_current():
            swap = SWAPS[address] = Swap(
                place, new, type(place) is Item and type(place.holder) is dict
            )
        return swap


class Plan:
    """The swaps that a call needs, given the objects that it starts from.

    Attributes
    ----------
    swaps : list of Swap
    guard : Guard
        It fails once a place that was followed leads to other code.
    named : set of str
        The attributes that the code may use.
    imported : dict
        The plans for the modules that the code has imported as it ran.
    """

    def __init__(self, roots: Iterable[Any], named: Iterable[str] = ()) -> None:
        self.swaps: list[Swap] = []
        self.named = set(named)
        self.imported: dict[Any, Plan] = {}
        self.has_imports = False
        self.kept: list[Any] = []  # objects whose ids find this plan
        self._changing = self._pending = deque(roots)  # the latter is the queue being served
        self._settled: deque[Any] = deque()  # what installed code holds, which isn't watched
        self._seen: dict[Any, Any] = {}  # objects by their ids, and places by their addresses
        self._unnamed: dict[str, list[Place]] = defaultdict(list)
        self._same: list[Any] = []
        self._alike: list[Any] = []
        self._walk()
        self.guard = Guard(self._same, [], [], [], self._alike)
        del self._seen, self._unnamed

    def _walk(self) -> None:
        """Visit what may change first, so that nothing of it is taken for settled."""
        while self._changing or self._settled:
            self._pending = self._changing or self._settled
            self._visit(self._pending.popleft())

    def _visit(self, value: Any) -> None:
        if is_data(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind: type = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, ModuleType):
            self._visit_module(vars(value))
        elif issubclass(kind, type):
            self._visit_class(value)
        elif kind is MethodType:
            self._pending += value.__func__, value.__self__
        elif issubclass(kind, partial):
            self._pending += value.func, value.args, tuple(value.keywords.values())
        elif issubclass(kind, property):
            self._pending += value.fget, value.fset
        elif kind in (staticmethod, classmethod):
            self._pending.append(value.__func__)
        elif not kinds.is_inert(value):
            self._visit_items(value)
            self._visit_attributes(value)

    def _follow(
        self,
        place: Place,
        is_watched: bool | None = None,
        replacement: Callable[[Any], Any] = stand_in,
    ) -> None:
        """Put a stand-in in a place if it needs one, and go on to what it holds.

        Unless told, it is watched for changes if the object that is being visited is.
        """
        if (address := (id(place.holder), place.key)) in self._seen:
            return
        self._seen[address] = place
        if is_data(place.value) and place.value is not None:
            return
        swap = swap_at(place, replacement)
        value = place.value
        is_watched = self._pending is self._changing if is_watched is None else is_watched
        (self._changing if is_watched else self._settled).append(value)
        if swap:
            self.swaps.append(swap)
        elif is_watched:
            is_code = callable(value) or value is MISSING or isinstance(value, ModuleType)
            check = place.holder, place.key, place.is_attribute, value
            (self._same if is_code else self._alike).append(check)

    def _follow_if_named(self, place: Place) -> None:
        if place.key in self.named:
            self._follow(place, _is_users(place.holder))
        else:
            self._unnamed[place.key].append(place)

    def _visit_function(self, function: FunctionType) -> None:
        variables = function.__globals__
        cells = function.__closure__ or ()
        self._pending += vars(function).values()  # such as what it wraps
        if not is_adapted(variables.get("__name__")):  # it may still be a wrapper of the user's
            self._pending += filter(callable, (attribute_of(x, "cell_contents") for x in cells))
            return
        is_users = not is_installed(function.__code__.co_filename)
        code = _own_code(function)
        parts: list[tuple[Any, str, Callable[[Any], Any]]] = [
            (function, "__defaults__", partial(conversions.converting_defaults, code)),
            (function, "__kwdefaults__", stand_in),
            *((cell, "cell_contents", stand_in) for cell in cells),
        ]
        for holder, key, replacement in parts:
            place: Place = Attribute(None, holder, key, key, attribute_of(holder, key))
            self._follow(place, is_users or None, replacement)
        self._convert(function, code)
        self.has_imports |= _imports(code)

        names = _names_in(code)
        note_mentions(code.co_filename, names)
        reads_any = is_users and not _COMPUTING_NAMES.isdisjoint(names)
        if reads_any:
            names |= {x for x, y in list(variables.items()) if type(y) is FunctionType}
        for name in names:
            if name in variables or (is_users and name in names_in(code).variables):
                place = Item(None, variables, name, name, variables.get(name, MISSING))
                self._follow(place, is_users)
        for name in names - self.named:
            self.named.add(name)
            for place in self._unnamed.pop(name, ()):
                self._follow_if_named(place)

    def _convert(self, function: FunctionType, code: CodeType) -> None:
        converted = conversions.converting(code, function.__globals__)
        if converted is code:
            return
        with LOCK:
            earlier = SWAPS.get((id(function), "__code__"))
            if earlier and earlier.stand_in is not converted:  # for other values of the globals
                earlier.retire()
        if swap := swap_at(Attribute(None, function, "__code__", "", None), lambda _: converted):
            self.swaps.append(swap)

    def _visit_module(self, variables: dict[str, Any]) -> None:
        if is_adapted(variables.get("__name__")):
            for name, value in list(variables.items()):
                self._follow_if_named(Item(None, variables, name, name, value))

    def _visit_class(self, kind: type) -> None:
        self._pending += *kind.__bases__, type(kind)
        if not is_adapted(kind.__module__):
            return
        parent, members = Place(None, None, None, kind.__name__, kind), _members_of(kind)
        for name, value in list(members.items()):
            place = ClassMember(parent, members, name, name, value)
            if (
                _is_users(members)
                or (name not in _DESCRIBING and kinds.is_called_unnamed(name, value))
                or name in CONSTRUCTORS
            ):
                self._follow(place, _is_users(members))
            else:
                self._follow_if_named(place)

    def _visit_items(self, container: Any) -> None:
        if not issubclass(type(container), kinds.CONTAINERS):
            return
        base: Any = next(x for x in kinds.CONTAINERS if issubclass(type(container), x))
        pairs = dict.items(container) if base is dict else enumerate(base.__iter__(container))
        for key, item in list(islice(pairs, _MOST_ITEMS)):
            if base in (dict, list) and (may_stand_in(item) or type(item) is tuple):
                self._follow(Item(None, container, key, "", item))
            else:
                self._pending.append(item)

    def _visit_attributes(self, value: Any) -> None:
        kind: type = type(value)
        members = attribute_of(value, "__dict__")
        members = members if isinstance(members, dict) else {}
        if not is_adapted(kind.__module__) and not kinds.is_bag(kind):
            self._pending += filter(callable, list(members.values()))
            place = Attribute(None, value, "__class__", "", kind)
            if is_scipys(kind) and (swap := swap_at(place, class_standing_in)):
                self.swaps.append(swap)
            return
        self._pending.append(kind)
        for name, member in list(members.items()):
            self._follow(Item(None, members, name, name, member))
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if type(slot) is MemberDescriptorType:
                    self._follow(Attribute(None, value, name, name, attribute_of(value, name)))


def _own_code(function: FunctionType) -> CodeType:
    """Find a function's code, even while another call has put a converted copy in its place."""
    with LOCK:
        swap = SWAPS.get((id(function), "__code__"))
        code: CodeType = swap.original if swap and swap.is_current() else function.__code__
        return code


def _members_of(kind: type) -> dict[str, Any]:
    (members,) = gc.get_referents(vars(kind))
    return members  # type: ignore[no-any-return]


def _is_users(members: dict[str, Any]) -> bool:
    """Tell whether a module's or a class's names are from no installed package, and may change."""
    module = sys.modules.get(members.get("__module__", ""))
    return not is_installed(getattr(module, "__dict__", members).get("__file__") or "")


@lru_cache(8192)
def _imports(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return dis.opmap["IMPORT_NAME"] in code.co_code[::2] or any(map(_imports, inner))
