"""One self-contained HTML page that shows a scope. Needs the `viz` extra."""

from amem.viewer.page import write_page

__all__ = ["write_page"]
