"""Protocol files: TOML."""

import re
import tomllib
import unicodedata
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol

MAX_BYTES = 2**20
_MAX_DOTS = 16
_TEXT_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#.*""")


def read_protocol(path: Path) -> Protocol:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProxedgeError(
                "it is over 1 MiB, which is too large for a protocol. Name a TOML file."
            )
        text = path.read_text("utf-8-sig")
        _refuse_deep_keys(text)
        return Protocol.from_tables(tomllib.loads(text))
    except OSError as error:
        cause = f"{error.strerror}. Check the path."
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        cause = (
            f"{error}{_place(error, text)}. Write TOML: straight quotes round text, a point in "
            "numbers, no units, and / in paths."
        )
    except ProxedgeError as error:
        cause = str(error)
    except RecursionError:
        cause = "its brackets nest too deeply. Write plain numbers and lists."
    except ValueError:  # Python converts no whole number of over 4,300 digits
        cause = "it has a number with too many digits. Correct it."
    raise ProxedgeError(f"Protocol {path}: {cause}")


def _refuse_deep_keys(text: str) -> None:
    """tomllib's time and memory grow as the square of the number of dots in a key."""
    for number, line in enumerate(text.split("\n"), 1):
        # Each piece is then at most one key or one value.
        pieces = re.split("[,=]", _TEXT_OR_COMMENT.sub("", line))
        if any(piece.count(".") > _MAX_DOTS for piece in pieces):
            raise ProxedgeError(
                f"line {number} has a key or a number with over {_MAX_DOTS} dots. Write plain "
                "keys, and commas between numbers."
            )


def _place(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The line at fault, and the character there if it only looks like one of TOML's."""
    if not (found := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    letter = line[int(found[2]) - 1 :][:1]
    name = "" if letter.isascii() else unicodedata.name(letter, "").lower()
    return f", in {line[:80]!r}" + (f", which has a {name}" if name else "")
