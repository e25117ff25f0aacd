"""The groups of elementwise primitives that the page on backends lists."""

import owl.scipy  # noqa: F401  (it declares SciPy's)
from owl._primitives.elementwise import Elementwise, Predicate
from owl._tracing.dispatch import PRIMITIVES


def elementwise_groups():
    """Map each group's title to its names. A subclass has rules that the page must explain."""
    groups = {"Without a decomposition": [], "With a decomposition": [], "NumPy": [], "SciPy": []}
    for name, primitive in PRIMITIVES.items():
        if source := {"numpy": "NumPy", "scipy": "SciPy"}.get(name.partition("_")[0]):
            groups[source].append(name)
        elif type(primitive) in (Elementwise, Predicate):
            groups[f"{'With' if primitive._formula else 'Without'} a decomposition"].append(name)
    return groups
