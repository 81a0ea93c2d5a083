"""Protocol files: TOML."""

import tomllib
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol

MAX_BYTES = 2**20


def read_protocol(path: Path) -> Protocol:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProxedgeError("it is over 1 MiB, so it is no protocol. Name a TOML file.")
        return Protocol.from_tables(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        cause = f"{error.strerror}. Check the path."
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        cause = (
            f"{error}. Write TOML: straight quotes round text, a point in numbers, no units, and "
            "/ in paths."
        )
    except ProxedgeError as error:
        cause = str(error)
    raise ProxedgeError(f"Protocol {path}: {cause}")
