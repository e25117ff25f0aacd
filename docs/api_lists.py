"""A Sphinx directive for groups of functions, and a check that the reference is complete."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import owl


class Functions(SphinxDirective):
    """A table of some functions of the current module, and then each in full.

    With ``:rest-of:``, they are the public functions of a private module that the page's other
    tables leave out.
    """

    has_content = True
    option_spec: ClassVar = {"rest-of": str}

    def run(self):
        names = " ".join(self.content).split()
        if "rest-of" in self.options:
            names += self.rest_of(self.options["rest-of"])
        lines = [".. autosummary::", "   :nosignatures:", "", *(f"   {name}" for name in names), ""]
        lines += [f".. autofunction:: {name}" for name in names]
        return self.parse_text_to_nodes("\n".join(lines))

    def rest_of(self, module):
        """List a module's public functions that no table on this page names."""
        self.env.note_dependency(import_module(module).__file__)
        page = Path(self.env.doc2path(self.env.docname)).read_text()
        named = " ".join(re.findall(r"^\.\. functions::\n\n((?: .*\n)+)", page, re.MULTILINE))
        public = set(import_module(module.rpartition(".")[0]).__all__) - set(named.split())
        return [name for name in vars(import_module(module)) if name in public]


def link_to_short_name(app, env, node, text):
    """Lead ``owl.algodiff.grad`` and its like to the entry under the name that users type."""
    module, _, name = node["reftarget"].rpartition(".")
    if module in ("", "owl.algodiff") and name in owl.algodiff.__all__:
        domain = env.get_domain("py")
        return domain.resolve_xref(
            env, node.get("refdoc"), app.builder, "obj", f"owl.{name}", node, text
        )
    return None


def spell_dtypes(app, what, name, value, options, signature, result):
    """Show a default dtype as it is typed."""
    return signature and re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", signature), result


def warn_of_missing_entries(app, env):
    """Fail the build if a public name is not in the reference."""
    entries = env.get_domain("py").objects
    modules = [value for name in owl.__all__ if inspect.ismodule(value := getattr(owl, name))]
    for module in [owl, *modules]:
        for name in module.__all__:
            is_short = getattr(owl, name, None) is getattr(module, name)
            if f"{'owl' if is_short else module.__name__}.{name}" not in entries:
                logging.getLogger(__name__).warning(f"{module.__name__}.{name} has no entry")


def setup(app):
    """Register the directive and the hooks."""
    app.add_directive("functions", Functions)
    app.connect("missing-reference", link_to_short_name)
    app.connect("autodoc-process-signature", spell_dtypes)
    app.connect("env-check-consistency", warn_of_missing_entries)
