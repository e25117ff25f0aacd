"""Sphinx directives that list what owl's tables cover."""

import importlib
import pkgutil
from collections import defaultdict

import numpy as np
import onnx
from docutils import nodes
from docutils.parsers.rst import Directive
from primitive_groups import elementwise_groups

import owl.scipy
from owl._handle.handle import FUNCTIONS, UFUNCS, TracedArray
from owl.numpy._masked import functions as masked
from owl.onnx._read.schemas import is_function
from owl.onnx._read.table import TRANSLATIONS
from owl.scipy._sparse import classes, construction, direct, iterative
from owl.scipy._stand_ins import VERSIONED
from owl.scipy._stats.laws import FAMILIES
from owl.scipy._stats.multivariate import MULTIVARIATE

# Each drop-in fills the tables when it is imported.
for found in pkgutil.walk_packages(owl.scipy.__path__, "owl.scipy."):
    importlib.import_module(found.name)


def listing(title, names):
    """Make a paragraph of names under a title."""
    paragraph = nodes.paragraph("", "", nodes.strong(text=title), nodes.Text(": "))
    for name in sorted(names):
        paragraph += [nodes.literal(text=name), nodes.Text(" ")]
    return paragraph


class Ufuncs(Directive):
    """The ufuncs of one module."""

    required_arguments = 1

    def run(self):
        members = vars(importlib.import_module(self.arguments[0])).items()
        names = [name for name, f in members if isinstance(f, np.ufunc) and f.__name__ in UFUNCS]
        return [listing(self.arguments[0], names)]


class Functions(Directive):
    """The other functions, by module."""

    def run(self):
        modules = defaultdict(list)
        for module, _, name in (path.rpartition(".") for path in FUNCTIONS):
            if name not in ("operator", "ufunc", "uncovered"):  # the handle's own hooks
                modules[module].append(name)
        for module, names in VERSIONED.items():
            modules[module] += names
        modules["scipy.stats"] += [*FAMILIES, *MULTIVARIATE]
        modules["scipy.sparse"] += [*classes.VERSIONS, *construction.VERSIONS]
        modules["scipy.sparse.linalg"] += [*direct.VERSIONS, *iterative.VERSIONS]
        modules["numpy.ma"] += masked.VERSIONS
        return [listing(module, names) for module, names in sorted(modules.items())]


class Members(Directive):
    """What a traced array has of an ndarray."""

    def run(self):
        names = [name for name in dir(np.ndarray) if name[0] != "_" and hasattr(TracedArray, name)]
        return [listing("ndarray", names)]


class Primitives(Directive):
    """One group of elementwise primitives."""

    required_arguments = 1
    final_argument_whitespace = True

    def run(self):
        return [listing(self.arguments[0], elementwise_groups()[self.arguments[0]])]


class OnnxOperators(Directive):
    """The operators that can be imported."""

    def run(self):
        schemas = (x for x in onnx.defs.get_all_schemas() if not x.domain and is_function(x))
        expanded = {x.name for x in schemas} - set(TRANSLATIONS)
        return [listing("Translated", TRANSLATIONS), listing("Run by their definition", expanded)]


def setup(app):
    """Register the directives."""
    app.add_directive("covered-ufuncs", Ufuncs)
    app.add_directive("covered-functions", Functions)
    app.add_directive("covered-members", Members)
    app.add_directive("onnx-operators", OnnxOperators)
    app.add_directive("primitives", Primitives)
