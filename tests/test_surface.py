"""The public names and their parameters, against the listing in surface.txt.

Run this file as a script to record additions there. It won't record a break.
"""

import dataclasses
import enum
import inspect
import re
from pathlib import Path

import pytest

import owl
import owl.scipy.fft  # these three, and owl.scipy, fill the tables
import owl.scipy.ndimage
import owl.scipy.signal
from owl._handle.handle import FUNCTIONS, UFUNCS, Traced, TracedArray
from owl.algodiff import DF, DR

LISTING = Path(__file__).with_name("surface.txt")
# The reference shows no constructor for these.
MADE_BY_OWL = {DF, DR, owl.backends.Backend, owl.graph.Node, owl.graph.Plan, owl.neural.Scope}
MADE_BY_OWL.add(owl.onnx.Model)
PROTOCOLS = {"__call__", "__enter__", "__exit__"}


def signature(function):
    """Write the parameters without annotations, and a default class or function by its name."""
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return re.sub(r"<(?:class|function) '?([\w.]+)[^>]*>", r"\1", str(inspect.Signature(bare)))


def members(kind, public):
    """List what a class adds to its public bases. A setting is already in the constructor."""
    names = {name for cls in kind.__mro__ if cls.__module__.startswith("owl") for name in vars(cls)}
    if dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)}
        names = names | fields if kind in MADE_BY_OWL else names - fields
    for base in {*public, Traced}.intersection(kind.__mro__[1:]):
        names -= set(dir(base))
    return [name for name in names if name[0] != "_" or name in PROTOCOLS]


def class_entries(path, kind, public):
    is_opaque = kind in MADE_BY_OWL or issubclass(kind, enum.Enum | Exception | dict)
    yield path, "" if is_opaque else signature(kind)
    for base in kind.__mro__[1:-1]:
        if base in public or (base in kind.__bases__ and base.__module__ == "builtins"):
            yield f"{path} < {base.__name__}", ""
    for name in [] if kind in (DF, DR) else members(kind, public):
        member = getattr(kind, name, None)
        yield (
            f"{path}.{name}",
            signature(member) if callable(member) and member not in MADE_BY_OWL else "",
        )


def module_entries(module):
    values = {name: getattr(module, name) for name in module.__all__}
    public = [value for value in values.values() if inspect.isclass(value)]
    for name, value in values.items():
        path = f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            # Asking the C API for a function would load TensorFlow.
            names = [(f"{path}.{name}", "") for name in value.__all__]
            yield from names if name == "capi" else module_entries(value)
        elif module is not owl and getattr(owl, name, None) is value:
            yield path, ""
        elif inspect.isclass(value):
            yield from class_entries(path, value, public)
        else:
            yield path, signature(value) if callable(value) else ""


def functor_entries():
    """List where an instance differs from the modules whose functions it binds."""
    ad = owl.Algodiff(owl.backends.native)
    spaces = {f".{name}": (getattr(ad, name), owl.maths) for name in ("maths", "arr", "mat")}
    for suffix, (space, module) in (spaces | {"": (ad, owl.algodiff)}).items():
        for name in {*dir(space), *module.__all__} - {"Algodiff"}:
            if name[0] != "_":
                value = getattr(space, name)
                if inspect.unwrap(value) is not inspect.unwrap(getattr(module, name, None)):
                    parameters = signature(value) if inspect.isfunction(value) else ""
                    yield f"Algodiff(){suffix}.{name}", parameters


def surface():
    """Map each public name to its parameters, or to nothing."""
    entries = dict([*module_entries(owl), *functor_entries()])
    entries["compile().graph"] = signature(owl.compile(abs).graph)
    hooks = {"scipy.sparse.operator"}
    covered = [*(FUNCTIONS.keys() - hooks), *(f"ufunc {name}" for name in UFUNCS)]
    covered += [f"ndarray.{name}" for name in dir(TracedArray) if name[0] != "_"]
    return entries | {f"traced {name}": "" for name in covered}


def recorded():
    lines = (line.partition(": ") for line in LISTING.read_text().splitlines())
    return {name: parameters for name, _, parameters in lines}


def keeps(old, new):
    """Tell whether new parameters are the old ones, but for optional ones that move none."""

    def split(parameters):
        items = parameters[1:-1].split(", ")
        count = next((i for i, item in enumerate(items) if item.startswith("*")), len(items))
        return [item for item in items[:count] if item], set(items[count:]) - {"*"}

    if not old or not new:
        return not old
    (positions, keywords), (new_positions, new_keywords) = split(old), split(new)
    further = new_positions[len(positions) :]
    return (
        len(new_positions) >= len(positions)
        # One that was required may have gained a default.
        and all(
            a in (b, b.partition("=")[0]) for a, b in zip(positions, new_positions, strict=False)
        )
        and keywords <= new_keywords
        and not (further and re.search(r"[ (]\*\w", old))  # they would shift *args
        and all("=" in item or item[0] == "*" for item in {*further, *new_keywords} - keywords)
    )


def breaks():
    present = surface()
    return [
        f"{name}{old} is now {present.get(name, 'missing')}"
        for name, old in recorded().items()
        if name not in present or not keeps(old, present[name])
    ]


def test_nothing_is_removed_or_changed():
    assert breaks() == []


def test_additions_are_recorded():
    assert dict(surface().items() - recorded().items()) == {}, "run python tests/test_surface.py"


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("(x, a=1, *, b=2)", True),
        ("(x, a=1, c=3, *, d=4, b=2)", True),
        ("(x=0, a=1, *, b=2)", True),
        ("(y, a=1, *, b=2)", False),
        ("(x, a=0, *, b=2)", False),
        ("(x, *, a=1, b=2)", False),
        ("(x, /, a=1, *, b=2)", False),
        ("(x, c=3, a=1, *, b=2)", False),
        ("(x, a=1, *, b=2, c)", False),
        ("(x, a=1)", False),
        ("", False),
    ],
)
def test_what_counts_as_a_break(new, is_kept):
    assert keeps("(x, a=1, *, b=2)", new) == is_kept


if __name__ == "__main__":
    if found := breaks():
        raise SystemExit("\n".join(found))
    lines = (f"{name}: {text}" if text else name for name, text in sorted(surface().items()))
    LISTING.write_text("\n".join(lines) + "\n")
