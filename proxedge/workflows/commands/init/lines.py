"""The lines of a commented protocol."""

import json
import tomllib
from collections.abc import Iterator
from typing import Any

import numpy as np

from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan

STATED = "from the scan"
_NEEDED = "NEEDED"


def line(key: str, value: Any, remark: str = "", *, prefix: str = "") -> str:
    value = float(f"{value:.6g}") if isinstance(value, float) else value
    return (
        f"{f'{prefix}{key} = {json.dumps(value)}':<33} {remark and f'# {remark}'}".rstrip() + "\n"
    )


def offer(key: str, value: Any, remark: str) -> str:
    return line(key, value, remark, prefix="# ")


def needed(key: str, stand_in: float, remark: str) -> str:
    """A value that only the user can give. The stand-in serves `init`, and is never written."""
    return line(key, stand_in, f"{_NEEDED}: {remark}")


def is_needed(text: str) -> bool:
    return f"# {_NEEDED}: " in text


def as_written(text: str) -> str:
    if not is_needed(text):
        return text
    key, remark = text.lstrip("# ").split()[0], text[text.index(f"# {_NEEDED}: ") :]
    return f"{f'# {key} =':<33} {remark}"


def stated_lines(scan: Scan) -> Iterator[str]:
    """As comments, so that the protocol also fits the same scanner's other scans."""
    for key, value in {**scan.scanner, **scan.defaults}.items():
        if key != "kind" and np.ndim(value) == 0 and value != "auto":
            yield offer(key, value, STATED)


def protocol_of(scanner: list[str]) -> Protocol:
    return Protocol.from_tables({"scanner": tomllib.loads("".join(scanner))})
