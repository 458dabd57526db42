"""Builds the manual as a site: `sphinx-build -W docs docs/_build`. It needs no network."""

import gpusel

project = "gpusel"
release = gpusel.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

html_theme = "furo"
html_title = f"gpusel {release}"
html_show_copyright = False
html_copy_source = False
smartquotes_action = "D"  # Only dashes, since values such as "auto" must keep their plain quotes.

# Headings get the anchors that GitHub gives them, and a link to a missing one is a warning.
myst_heading_anchors = 4

default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_default_options = {
    "members": True,
    # Members of these classes are left out. reference/scikit-learn.md names scikit-learn's.
    "inherited-members": "SelectorMixin, BaseEstimator, BaseException, Comparison",
    "exclude-members": (
        "get_metadata_routing, set_fit_request, set_output, set_transform_request, "  # Likewise.
        "by_output_, by_period_, selected"  # These are under "Attributes" already.
    ),
}
napoleon_use_param = False
napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"
