"""The two ways in which text enters the page. Any of it may have come from the job."""

from __future__ import annotations

import html
import json

from padbpy.views.terminal import printable


def text(value: str) -> str:
    """For an element's content or a quoted attribute. The result is ASCII."""
    return html.escape(printable(value)).encode("ascii", "xmlcharrefreplace").decode()


def data(value: object) -> str:
    """For the script, which shows its strings as they are: make them `printable` first."""
    # A browser finds `</script` and `<!--` before it knows that they are within a string.
    encoded = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json">{encoded}</script>'
