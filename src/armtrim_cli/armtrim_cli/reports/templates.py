"""Fills the HTML templates. A page loads nothing, and all text in it is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from armtrim_cli.console import printable


def fill(template: str, title: str, source: str, **content: object) -> str:
    """Return the page that `template` makes of `content`.

    `source` is the line under the title, which says whether the data is simulated or recorded.
    """
    environment = Environment(
        loader=PackageLoader("armtrim_cli"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template(template).render(title=title, source=source, **content)
    return printable(page)
