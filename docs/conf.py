"""Sphinx's settings for the manual."""

import sys
from pathlib import Path

import owl

sys.path.append(str(Path(__file__).parent))

project = "owl"
release = owl.__version__
copyright = "the owl-numerics developers"

extensions = ["sphinx.ext.autodoc", "numpydoc", "covered_lists"]
default_role = "py:obj"
exclude_patterns = ["_build"]
html_theme = "pydata_sphinx_theme"
autodoc_typehints = "none"
numpydoc_show_class_members = False
