"""The lines of a commented protocol."""

import json
import tomllib
from collections.abc import Iterator
from typing import Any

import numpy as np

from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan

STATED = "from the scan"


def line(key: str, value: Any, remark: str = "", *, prefix: str = "") -> str:
    value = float(f"{value:.6g}") if isinstance(value, float) else value
    return (
        f"{f'{prefix}{key} = {json.dumps(value)}':<33} {remark and f'# {remark}'}".rstrip() + "\n"
    )


def offer(key: str, value: Any, remark: str) -> str:
    return line(key, value, remark, prefix="# ")


def stated_lines(scan: Scan) -> Iterator[str]:
    """As comments, so that the protocol also fits the same scanner's other scans."""
    for key, value in scan.scanner.items():
        if key != "kind" and np.ndim(value) == 0:
            yield offer(key, value, STATED)


def protocol_of(scanner: list[str]) -> Protocol:
    return Protocol.from_tables({"scanner": tomllib.loads("".join(scanner))})
