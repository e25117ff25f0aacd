"""Rewritten instructions, whose layout differs between versions of Python."""

import pytest

from owl._adapt.listing import Listing


def _compiled(body, padding=0):
    constants = "".join(f"    x = {i}.5\n" for i in range(padding))
    exec(f"def f(a, c=False):\n{constants}    {body}", namespace := {"g": str, "m": pytest})
    return namespace["f"]


def _index(listing, name):
    return next(i for i, step in enumerate(listing.steps) if step.argval == name)


def _rewritten(f, listing):
    f.__code__ = listing.rewritten(list(f.__code__.co_consts))
    return f


@pytest.mark.parametrize("padding", [0, 300])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [("g(a)", 2), ("g(*[a])", 2), ("a + g(\n a)", 0), ("sum(map(g, [a, a]))", 4)],
)
def test_a_called_global_is_replaced(expression, expected, padding):
    f = _compiled(f"return {expression}", padding)
    listing = Listing(f.__code__)
    i = _index(listing, "g")
    assert listing.is_called(i, i)
    listing.replace_global(i, abs)
    assert _rewritten(f, listing)(-2) == expected


@pytest.mark.parametrize(
    "expression",
    ["isinstance(a, g)", "g.__new__(*a)", "(abs if g is a else len)(a)", "{'map': g}", "a(g, a)"],
)
def test_other_uses_are_no_calls(expression):
    listing = Listing(_compiled(f"return {expression}").__code__)
    i = _index(listing, "g")
    assert not listing.is_called(i, i)


def test_a_method_is_replaced():
    f = _compiled("return (c or a).copy(1, k=2)")
    listing = Listing(f.__code__)
    i = _index(listing, "copy")
    assert listing.loads_a_method(i)
    listing.replace_method(i, lambda x, y, k: (x, y, k))
    assert _rewritten(f, listing)(7) == (7, 1, 2)


@pytest.mark.parametrize("body", ["return a is m.x", "return False if a is not m.x else True"])
def test_an_identity_test_is_replaced(body):
    f = _compiled(body)
    listing = Listing(f.__code__)
    i = _index(listing, "m")
    assert listing.is_tested_for_identity(i)
    listing.replace_identity_test(i, (1, 2))
    f = _rewritten(f, listing)
    assert [f(i % 3) for i in range(300)] == [False, True, True] * 100  # once specialised too


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("return h(a)", True),
        ("return max(a, h(a))", True),
        ("return [h(x) for x in a]", True),
        ("return lambda: h(a)", True),
        ("return max(h, a)", False),
        ("return max(a, h)", False),
        ("return h(a), lambda: h", False),
        ("return h.fromhex(*a)", False),
    ],
)
def test_a_variable_that_is_only_called(rest, expected):
    listing = Listing(_compiled(f"h = g; {rest}").__code__)
    assert listing.variable_after(_index(listing, "g")) == "h"
    assert listing.only_calls("h") is expected


@pytest.mark.parametrize(
    ("expression", "expected"), [("g(a) is c", True), ("g(a) in (c, a)", True), ("g(a)(c)", False)]
)
def test_a_call_that_is_compared(expression, expected):
    listing = Listing(_compiled(f"return {expression}").__code__)
    assert listing.is_compared_call(_index(listing, "g")) is expected
