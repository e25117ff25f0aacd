"""Sphinx's settings for the manual."""

import owl

project = "owl"
release = owl.__version__
copyright = "the owl-numerics developers"

extensions = ["sphinx.ext.autodoc", "numpydoc"]
default_role = "py:obj"
exclude_patterns = ["_build"]
html_theme = "pydata_sphinx_theme"
autodoc_typehints = "none"
numpydoc_show_class_members = False
