"""The settings of the documentation site, which `make docs` builds."""

from histoquorum import __version__

project, release, author = "histoquorum", __version__, "The histoquorum developers"
copyright = f"2027, {author}"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# scikit-learn adds these, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
napoleon_use_rtype = False
napoleon_use_ivar = True
html_theme = "furo"
html_title = f"histoquorum {release}"
suppress_warnings = ["misc.highlighting_failure"]  # there is no lexer for CSV
