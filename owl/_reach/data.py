"""Visits to arrays, containers and other objects."""

import gc
import pickle
import weakref
from collections import OrderedDict
from functools import partial
from types import BuiltinFunctionType, MemberDescriptorType, MethodType, MethodWrapperType

import numpy as np

from owl._core.runtime.guard import attribute_of
from owl._handle.cell import Cell, view_path
from owl._reach import frames, kinds
from owl._reach.bytecode import ANY_ATTRIBUTE
from owl._reach.code import add_class
from owl._reach.libraries import is_library, is_library_class
from owl._reach.places import Attribute, Item, Place, TupleItem
from owl._reach.walk import COPYING, Container, Table, Walk

_MOST_SINGLE_ITEMS = 256  # a longer list of numbers counts as one value


def visit_array(walk: Walk, place: Place) -> None:
    """Describe an array, and follow any objects in it."""
    array = place.value
    place.token = type(array), array.shape, array.strides, array.dtype
    if array.dtype == object:
        walk.add_parts(place, np.asarray(array).flat)
    elif array.dtype.hasobject:
        _pickle(walk, place)
    if type(array) not in (np.ndarray, np.memmap):
        _visit_attributes(walk, place)


def visit_dict(walk: Walk, place: Place) -> None:
    """Note one more place of a plain dict, whose items are followed as code names them."""
    if id(place.value) not in walk.tables:
        walk.tables[id(place.value)] = Table(place, partial(visit_container, walk, place))
    walk.tables[id(place.value)].names.add(None if place.is_sealed else place.variable)


def visit_container(walk: Walk, place: Place) -> None:
    """Follow the items of one of Python's containers."""
    container = place.value
    kind, is_dict = type(container), isinstance(container, dict)
    is_plain_dict = is_dict and not isinstance(container, OrderedDict)
    keys = list(dict.keys(container) if is_plain_dict else container)
    items = [dict.__getitem__(container, key) for key in keys] if is_dict else keys
    place.token, has_places = (kind, len(items)), False
    if len(items) > _MOST_SINGLE_ITEMS and {*map(type, keys), *map(type, items)} <= kinds.PLAIN:
        place.token = kind, pickle.dumps((keys, items))
        if is_dict:
            walk.containers.append(Container(place, dict.values(container)))
    elif is_dict:
        for i, (key, item) in enumerate(zip(keys, items, strict=True)):
            label = f"{{}}[{key!r}]" if type(key) in kinds.PLAIN else f"{{}}[<key {i}>]"
            walk.add(Item(place, container, key, label, item))
        walk.add_parts(place, (key for key in keys if type(key) not in kinds.PLAIN))
    elif isinstance(container, list) or kind is tuple or hasattr(kind, "_make"):
        has_places, item_type = True, Item if isinstance(container, list) else TupleItem
        for i, item in enumerate(items):
            label = f"{{}}.{kind._fields[i]}" if hasattr(kind, "_make") else f"{{}}[{i}]"
            walk.add(item_type(place, container, i, label, item))
    else:
        walk.add_parts(place, items)
    if not isinstance(container, tuple | frozenset):
        walk.containers.append(Container(place, container, has_places))
    if kind not in kinds.CONTAINERS:
        walk.add_parts(place, [attribute_of(container, "default_factory")])
        _visit_attributes(walk, place)


def visit_object(walk: Walk, place: Place) -> None:
    """Follow what any other object holds.

    One of owl's own may have a method ``_owl_reads``, which lists (object, attribute) pairs.
    """
    value = place.value
    kind: type = type(value)
    if hasattr(kind, "_owl_reads"):
        place.token = kinds.Identity(value)
        for holder, key in value._owl_reads():
            walk.add_attribute(place, holder, key, "{}").is_sealed = True
    elif issubclass(kind, Cell):
        place.token = kinds.Identity(value)
        walk.handles.append(place)
        walk.add_attribute(place, view_path(value)[0], "_version", "{}")
    elif kinds.is_inert(value):
        place.token = kinds.Identity(value)
    elif kind is MethodType:
        walk.add_parts(place, [value.__func__])
        walk.add(Place(place, None, None, "self", value.__self__))
    elif kind in (BuiltinFunctionType, MethodWrapperType) and kinds.is_bound(value):
        place.token = value.__name__
        walk.note_names([value.__name__])
        walk.add_parts(place, [value.__self__])
    elif issubclass(kind, partial):
        walk.add_parts(place, [value.func, value.keywords])
        walk.add_attribute(place, value, "args")
        add_class(walk, place, kind)
    elif issubclass(kind, property):
        walk.add_parts(place, [value.fget, value.fset, value.fdel])
    elif kind in (staticmethod, classmethod):
        walk.add_parts(place, [value.__func__])
    elif issubclass(kind, weakref.ref):
        walk.add_parts(place, [value()])
    elif kind is kinds.CachedFunction:
        _visit_cache(walk, place)
    elif frames.is_storage(value):
        _visit_storage(walk, place)
    elif kinds.shows_its_state(kind):
        _visit_attributes(walk, place)
    else:
        _visit_extension(walk, place)


def _visit_attributes(walk: Walk, place: Place) -> None:
    value = place.value
    kind: type = type(value)
    is_foreign = is_library_class(kind) and not kinds.is_bag(kind)
    seals = is_foreign and not kind.__module__.startswith("owl.")
    if is_foreign:
        walk.note_library(kind.__module__)
    elif not is_library_class(kind):
        walk.add(Attribute(place, value, "__class__", kind.__name__, kind))

    namespaces = []
    if isinstance(members := attribute_of(value, "__dict__"), dict):
        walk.places.append(Attribute(place, value, "__dict__", "{}.__dict__", members))
        namespaces.append(walk.add_members(place, members, seals=seals))
    if slots := _slots_of(kind):

        def add(name: str) -> None:
            walk.add_attribute(place, value, name).is_sealed |= seals

        namespaces.append(walk.add_namespace(slots, add))

    # A library's code may use any attribute of its own objects, and of the user's that they hold.
    is_held = place.parent and kinds.is_library_object(place.parent.value) and not callable(value)
    if is_held and not is_foreign:
        walk.note_names(name for name in dir(kind) if not name.startswith("_"))

    def take_all(_: object = None) -> None:
        for namespace in namespaces:
            namespace.take([ANY_ATTRIBUTE])
            walk.note_lookups((name, None) for name in namespace.members)

    if is_foreign or is_held or kinds.serves_a_library(kind):
        take_all()
    elif hasattr(kind, "__dataclass_fields__"):
        walk.add_namespace({COPYING: None}, take_all)


def _slots_of(kind: type) -> dict[str, MemberDescriptorType]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return {name: x for items in members for name, x in items if type(x) is MemberDescriptorType}


def _visit_cache(walk: Walk, place: Place) -> None:
    """Follow a cached function, and the objects that it has handed out."""
    cached = place.value
    place.token = kinds.Identity(cached)
    if not is_library(cached.__module__):
        held = [x for x in gc.get_referents(cached) if x is not vars(cached)]
        table = [x for x in held if type(x) is dict][-1]  # which comes after any results
        walk.caches.append(Container(place, table))
        held = [x for x in (*held, *table.values()) if x is not table and not isinstance(x, type)]
        walk.add_parts(place, (x for x in held if not kinds.is_atom(x) and not kinds.is_inert(x)))


def _visit_extension(walk: Walk, place: Place) -> None:
    value = place.value
    kind: type = type(value)
    if kinds.is_routine(value):
        place.token = kinds.Identity(value)
        if kind is np.ufunc:  # np.frompyfunc's holds a function
            walk.add_parts(place, filter(callable, gc.get_referents(value)))
        elif is_library(home := kinds.home_of(value)):
            walk.note_library(home, getattr(value, "__name__", ""))
        else:
            walk.block(f"calls `{place.name}`, which is compiled code")
    elif hasattr(kind, "__next__"):
        walk.block(f"uses `{place.name}`, a file or an iterator")
    elif not is_library_class(kinds.extension_base(kind)):
        walk.block(f"uses `{place.name}`, a {kind.__name__}, which hides its state")
    else:
        if kind.__name__ in ("attrgetter", "methodcaller"):
            walk.note_names([ANY_ATTRIBUTE])
        _pickle(walk, place)
        _visit_attributes(walk, place)


def _visit_storage(walk: Walk, place: Place) -> None:
    """Follow what holds a table's data. Its other attributes are caches, which reading fills."""
    if kinds.shows_its_state(type(place.value)):  # a Series' manager
        for key in ("axes", "blocks"):
            walk.add_attribute(place, place.value, key).is_sealed = True
        return
    arrays = (block.values for block in frames.blocks_of(place.value))
    if columns := [x for x in arrays if hasattr(x, "_owl_reads")]:
        walk.add_parts(place, columns)
        walk.block(f"uses `{place.name}`, in which traced values have been stored")
    _pickle(walk, place)


def _pickle(walk: Walk, place: Place) -> None:
    try:
        place.token = pickle.dumps(place.value)
    except Exception:
        walk.block(f"uses `{place.name}`, a {type(place.value).__name__}, which hides its state")
    else:
        walk.pickles.append(place)
