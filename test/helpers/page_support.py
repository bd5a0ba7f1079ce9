"""Reads reports as a browser would."""

import json
import re
from xml.sax.saxutils import quoteattr

from lxml import html

from support import edit

# Markup to HTML, to a script's JSON, to matplotlib's legends and mathtext, and to rich.
HOSTILE = r"_</script><img src=x><script>$\x$[/b]"
_TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "p", "div", "section"}
_TAGS |= {"table", "tbody", "tr", "th", "td", "img"}
_PLAYER_TAGS = {"script", "canvas", "nav", "button", "input", "output", "select", "option"}


def rename(urdf, name):
    """Call a joint, or the robot, HOSTILE."""
    edit(urdf, f'name="{name}"', f"name={quoteattr(HOSTILE)}")


def page_text(page, plots, player=False):
    """Return the text that a reader sees on a page.

    It asserts that the page has only its own elements and `plots` pictures, and refers to nothing
    outside itself. `player` allows the animation's one script.
    """
    root = html.document_fromstring(page if isinstance(page, str) else page.read_text())
    assert {element.tag for element in root.iter()} <= _TAGS | (_PLAYER_TAGS if player else set())
    links = [link[:22] for _, _, link, _ in root.iterlinks()]
    assert links == ["data:image/png;base64,"] * plots
    assert root.xpath("//meta[@http-equiv]/@content")[0].startswith("default-src 'none'")
    scripts = root.xpath("//script")
    assert len(scripts) == player
    if not player:
        return root.body.text_content()
    code = scripts[0].text
    assert not re.search(r"https?:|fetch\(|import\(", code)
    scripts[0].drop_tree()
    labels = json.loads(re.search(r"const data = (.*);", code)[1])["segments"]
    return "\n".join([root.body.text_content(), *labels])
