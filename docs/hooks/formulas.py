"""Formulas become MathML when the site is built, so a browser needs no script to show them."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.S)


def _mathml(found: re.Match[str]) -> str:
    return convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline")


def on_page_content(content: str, **_: Any) -> str:
    return _FORMULA.sub(_mathml, content)
