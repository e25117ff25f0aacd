"""The books of a survey: what has been found, and what is still to be looked at."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from owl._core.runtime.guard import MISSING, attribute_of
from owl._reach.bytecode import ANY_ATTRIBUTE, Habit
from owl._reach.kinds import is_state
from owl._reach.libraries import OUTSIDE, is_arithmetic
from owl._reach.places import Attribute, Item, Place

# Stands among the attributes of code that may copy a dataclass, and so read unnamed fields.
COPYING = "__replace__"


class Container(NamedTuple):
    """A list, a set or a dict, of which the length, the items or the keys may change."""

    place: Place
    items: Any
    has_places: bool = False  # for each of its items, so that only its length is left to check


class Namespace:
    """Some attributes. Each is given to `add` once code is found that could name it."""

    def __init__(self, members: Mapping[str, Any], add: Callable[[str], Any], can_open: bool):
        self.members, self._add = members, add
        self._can_open = can_open  # whether code that computes a name is taken to use them all
        self._added: set[str] = set()
        self._names_seen = 0

    def take(self, names: Iterable[str]) -> None:
        """Add the attributes of these names."""
        for name in names:
            if name == ANY_ATTRIBUTE and self._can_open:
                self.take([x for x in self.members if is_state(x) and x != ANY_ATTRIBUTE])
            elif name in self.members and name not in self._added:
                self._added.add(name)
                self._add(name)

    def catch_up(self, names: list[str]) -> None:
        """Add those that a growing list of names has gained."""
        new, self._names_seen = names[self._names_seen :], len(names)
        self.take(new)


class Table:
    """A dict of which code may need only the keys that it spells out, as in ``config["rate"]``.

    So a script may count its steps in the dict that holds its model's settings.
    """

    def __init__(self, place: Place, take_all: Callable[[], None]) -> None:
        self.place, self.take_all = place, take_all
        self.names: set[str | None] = set()  # by which code can load it. None is for no name
        self.taken: set[str | None] = set()


class Walk:
    """What the visits to code and to data write to. `Survey` describes the public attributes."""

    def __init__(self, packages: Collection[str]) -> None:
        self.packages, self.installed_functions = packages, 0
        self.places: list[Place] = []
        self.arrays: list[Place] = []
        self.generators: list[Place] = []
        self.handles: list[Place] = []
        self.caches: list[Container] = []
        self.containers: list[Container] = []
        self.pickles: list[Place] = []
        self.modules: set[int] = set()
        self.obstacle: str | None = None
        self.habits: set[Habit] = set()
        self.has_opaque_callbacks = self.may_go_outside = False

        self.unvisited: deque[Place] = deque()
        self.first: dict[Any, Place] = {}  # by the id of an object, or by a global's address
        self.callbacks: list[Place] = []  # the functions in `custom_op`, which are visited last
        self.is_in_callback = False
        self._names: list[str] = []
        self.named: set[str] = set()
        self._lookups: dict[str, dict[str | None, None]] = defaultdict(dict)
        self.tables: dict[int, Table] = {}  # by the id of the dict
        self._namespaces: list[Namespace] = []

    def add(self, place: Place, is_sealed: bool = False) -> Place:
        """List a place, to be visited in its turn."""
        place.is_sealed |= is_sealed
        self.places.append(place)
        self.unvisited.append(place)
        return place

    def add_parts(self, parent: Place, parts: Iterable[Any]) -> None:
        """List what an object holds where no write can replace it."""
        for i, part in enumerate(parts):
            self.add(Place(parent, None, None, "{}", part)).path += i

    def add_attribute(self, parent: Place, holder: Any, key: str, label: str = "") -> Place:
        """List a slot, or the like."""
        value = attribute_of(holder, key)
        return self.add(Attribute(parent, holder, key, label or f"{{}}.{key}", value))

    def add_members(
        self, parent: Place, members: dict[str, Any], kind: type[Item] = Item, seals: bool = False
    ) -> Namespace:
        """List the named attributes in a dict of them, now and as more names are found."""

        def add(name: str) -> None:
            self.add(kind(parent, members, name, f"{{}}.{name}", members[name]), seals)

        self.containers.append(Container(parent, members))
        return self.add_namespace(members, add)

    def add_namespace(
        self, members: Mapping[str, Any], add: Callable[[str], Any], can_open: bool = True
    ) -> Namespace:
        """Have `add` called with each name among the members that any code uses."""
        self._namespaces.append(Namespace(members, add, can_open))
        self._namespaces[-1].catch_up(self._names)
        return self._namespaces[-1]

    def note_names(self, names: Iterable[str]) -> None:
        """Note attributes that some code uses."""
        for name in names:
            if name not in self.named:
                self.named.add(name)
                self._names.append(name)
                self.may_go_outside |= name in OUTSIDE or name == ANY_ATTRIBUTE

    def note_lookups(self, lookups: Iterable[tuple[str, str | None]]) -> None:
        """Note the keys that code looks up in what it loads by name. None is for any other use."""
        for name, key in lookups:
            self._lookups[name][key] = None

    def note_library(self, module: str, name: str = "") -> None:
        """Note that the code uses a library's module, or one name from it."""
        self.may_go_outside |= name in OUTSIDE or not is_arithmetic(module)
        if module in ("copy", "dataclasses") and name in ("", "copy", "deepcopy", "replace"):
            self.note_names([COPYING])

    def block(self, reason: str) -> None:
        """Note something whose state can't be known."""
        if self.is_in_callback:
            self.has_opaque_callbacks = self.may_go_outside = True
        else:
            self.obstacle = self.obstacle or reason

    def catch_up(self) -> None:
        """List the attributes that the latest code has named."""
        for namespace in self._namespaces:
            namespace.catch_up(self._names)
        for table in self.tables.values():
            if None not in table.taken:
                self._read(table)

    def _read(self, table: Table) -> None:
        keys = {key for name in table.names for key in (self._lookups[name] if name else [None])}
        if None in keys or ANY_ATTRIBUTE in self.named:
            table.take_all()
            table.taken.add(None)
            return
        items = table.place.value
        for key in sorted(str(key) for key in keys - table.taken):
            self.add(Item(table.place, items, key, f"{{}}[{key!r}]", items.get(key, MISSING)))
        table.taken |= keys

    def finish(self) -> None:
        """Drop the books, which point back here."""
        for book in (self._namespaces, self.first, self.unvisited, self.tables):
            book.clear()
