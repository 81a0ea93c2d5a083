"""Protocol files: TOML."""

import re
import tomllib
import unicodedata
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol

MAX_BYTES = 2**20


def read_protocol(path: Path) -> Protocol:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProxedgeError("it is over 1 MiB, so it is no protocol. Name a TOML file.")
        text = path.read_text("utf-8-sig")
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
    raise ProxedgeError(f"Protocol {path}: {cause}")


def _place(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The line at fault, and the character there if it only looks like one of TOML's."""
    if not (found := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    letter = line[int(found[2]) - 1 :][:1]
    name = "" if letter.isascii() else unicodedata.name(letter, "").lower()
    return f", in {line[:80]!r}" + (f", which has a {name}" if name else "")
