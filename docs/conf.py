"""Sphinx's settings, for `make docs`."""

project = html_title = "robustvit"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The anchors that GitHub makes, so that a link works in both places.
myst_heading_anchors = 4
# A picture with a width is written as HTML.
myst_enable_extensions = ["html_image"]
# Docstrings mark code as Markdown does, and no flag's two hyphens may become a dash.
default_role = "literal"
smartquotes = False

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_use_ivar = True
python_maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_copy_source = False
