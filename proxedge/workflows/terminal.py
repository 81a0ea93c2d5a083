"""Text from users' files, made safe to print."""

import re

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_line(text: str) -> str:
    r"""With each character spelt out that would move the cursor or reorder the line.

    >>> print(as_line("Abdomen\n\x1b[2J, Tête"))
    Abdomen\n\x1b[2J, Tête
    """
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_lines(text: str) -> str:
    """As `as_line`, for a message that has lines of its own."""
    return "\n".join(map(as_line, text.split("\n")))
