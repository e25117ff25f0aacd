"""A Sphinx directive for groups of functions, and a check that the reference is complete."""

import inspect
import re

from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import owl


class Functions(SphinxDirective):
    """A table of some functions of the current module, and then each in full."""

    has_content = True

    def run(self):
        names = " ".join(self.content).split()
        lines = [".. autosummary::", "   :nosignatures:", "", *(f"   {name}" for name in names), ""]
        lines += [f".. autofunction:: {name}" for name in names]
        return self.parse_text_to_nodes("\n".join(lines))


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
