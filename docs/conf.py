"""Sphinx's settings for the manual."""

import sys
from pathlib import Path

from sphinx_gallery.sorting import ExplicitOrder

import owl

sys.path.append(str(Path(__file__).parent))

project = "owl"
release = owl.__version__
copyright = "the owl-numerics developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosectionlabel",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
    "api_lists",
    "covered_lists",
]
default_role = "py:obj"
exclude_patterns = ["_build", "examples"]

autodoc_typehints = "none"
autosectionlabel_prefix_document = True
autosectionlabel_maxdepth = 2
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

GALLERY_ORDER = """
    dose_response posterior predator_prey stiff_kinetics kalman_filter cluster deblurring
    registration volume poisson topology wave_inversion swing_up digits word_breaks
"""
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "generated/gallery",
    "within_subsection_order": ExplicitOrder(
        [f"{name}.py" for name in GALLERY_ORDER.split()] + ["*"]
    ),
    "filename_pattern": r"(?<!resnet)(?<!similarity)\.py$",  # those download a model
    "ignore_pattern": r"scipy_solvers\.py",  # numpy.rst shows it
    "backreferences_dir": "generated/uses",  # the minigallery directive needs one
    "image_srcset": ["2x"],
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
}
suppress_warnings = [
    "config.cache",  # Sphinx can't cache that order
    "autosectionlabel.*",  # a page may repeat a heading
]

html_theme = "pydata_sphinx_theme"
html_title = f"owl {release}"
html_static_path = ["_static"]
html_css_files = ["owl.css"]
html_show_sourcelink = False
html_sidebars = {"index": [], "start": [], "installing": [], "performance": []}
html_theme_options = {
    "navbar_align": "left",
    "header_links_before_dropdown": 6,
    "show_toc_level": 2,
    "secondary_sidebar_items": {"**": ["page-toc"], "index": []},
    "footer_start": ["copyright"],
    "footer_end": [],
}
