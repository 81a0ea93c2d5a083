"""A protocol: the whole recipe for a reconstruction, and its fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from proxedge.errors import ProxedgeError
from proxedge.runtime.methods.base import Learned, Method, PlugAndPlay, TotalVariation
from proxedge.runtime.models.model import Model
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner
from proxedge.runtime.scanners.ct import beams as ct
from proxedge.runtime.scanners.ct.mistakes import refuse_volumetric
from proxedge.runtime.scanners.imaging import base as imaging
from proxedge.runtime.scanners.mri import cartesian as mri
from proxedge.runtime.settings import Grid, Settings, nearest

REVISION = 1
"""Raised whenever a change to the algorithms alters the distribution of results."""

_SCANNERS = (*ct.SCANNERS, mri.Mri, *imaging.SCANNERS)
_TABLES = ["scanner", "image", "method"]

S = TypeVar("S", bound=Settings)


def _validated(settings: type[S], name: str, table: Mapping[str, Any]) -> S:
    try:
        return settings.model_validate(dict(table))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            raise ProxedgeError(f"[{name}] {first['ctx']['error']}") from None
        key = first["loc"][0]
        if first["type"] == "missing" and key not in table:
            hint = ': an .onnx file, or a bundled name such as "ct-lpn"' if key == "model" else ""
            raise ProxedgeError(f"[{name}] has no {key}. Add one{hint}.") from None
        cause = first["msg"].replace("Input", "It")
        raise ProxedgeError(
            f"[{name}] {key} = {table[str(key)]!r:.60} is wrong. {cause}."
        ) from None


def _chosen(choices: tuple[type[S], ...], name: str, key: str, table: Mapping[str, Any]) -> S:
    by_name = {choice.model_fields[key].default: choice for choice in choices}
    if key not in table:
        raise ProxedgeError(f"[{name}] has no {key}. Add one of {', '.join(by_name)}.")
    given = str(table[key])
    if given not in by_name:
        refuse_volumetric(given)
        raise ProxedgeError(f"[{name}] has no {key} '{given}'. {nearest(given, list(by_name))}")
    return _validated(by_name[given], name, table)


@dataclass(frozen=True)
class Protocol:
    scanner: Scanner
    image: Grid
    method: Method

    @classmethod
    def from_tables(cls, tables: Mapping[str, Any]) -> "Protocol":
        """Validate the tables of a protocol file. Without `[method]`, it is direct."""
        for name, table in tables.items():
            if not isinstance(table, Mapping):
                raise ProxedgeError(
                    f"'{name}' is in no table. Put it under [{'], ['.join(_TABLES)}]."
                )
            if name not in _TABLES:
                raise ProxedgeError(f"There is no table [{name}]. {nearest(name, _TABLES)}")
        return cls(
            _chosen(_SCANNERS, "scanner", "kind", tables.get("scanner", {})),
            _validated(Grid, "image", tables.get("image", {})),
            _chosen(get_args(Method), "method", "name", tables.get("method", {"name": "direct"})),
        )

    def prepared(self, scan: Scan) -> Scan:
        """The scan with its raw data turned into what the scanner's operator takes."""
        return (
            self.scanner.prepared(scan, self.image) if scan.key == self.scanner.data_key else scan
        )

    def resolved(self, scan: Scan | None = None) -> "Protocol":
        """This protocol with every value that it leaves out, from the scan or by default."""
        if scan is not None and scan.key != self.scanner.data_key:
            raise ProxedgeError(
                f"The scan holds '{scan.key}', and the {self.scanner.kind} scanner takes "
                f"'{self.scanner.data_key}'. Use the protocol that matches the scan."
            )
        given = self.image.model_dump(exclude_none=True)
        try:
            grid = Grid.model_validate({**(scan.image if scan else {}), **given})
            if grid.channels == 3 and not self.scanner.colour:
                raise ProxedgeError(
                    f"A {self.scanner.kind} scanner takes grey images, and these are in colour. "
                    "Convert them, and leave channels out of the protocol."
                )
            scanner, grid = self.scanner.resolved(grid, scan)
        except ValidationError as error:
            first = error.errors()[0]
            key = "".join(map(str, first["loc"][:1]))
            raise ProxedgeError(
                f"The scan cannot be used with this protocol ({key}: {first['msg']}). Correct the "
                "scan, or bin or crop it."
            ) from None
        if grid.channels == 1:
            grid = grid.replace(channels=None)
        return replace(self, scanner=scanner, image=grid, method=self._resolved_method(scanner))

    def _resolved_method(self, scanner: Scanner) -> Method:
        method, tuning = self.method, scanner.tuning
        steps = tuning.tv_steps if isinstance(method, TotalVariation) else tuning.steps
        iterates = isinstance(method, PlugAndPlay | TotalVariation)
        if iterates and steps and "steps" not in method.model_fields_set:
            method = method.replace(steps=steps)
        if isinstance(method, PlugAndPlay):
            method = method.replace(warm_up=method.warm_up_steps)
        return method

    def described(self, model: Model | None) -> dict[str, Any]:
        """A resolved protocol as JSON values, with the model named by its weights."""
        tables = {name: getattr(self, name) for name in _TABLES}
        described = {n: t.model_dump(mode="json", exclude_none=True) for n, t in tables.items()}
        if isinstance(self.method, Learned):
            assert model is not None
            described["method"]["model"] = model.digest()
        return {**described, "revision": REVISION}


def fingerprint(described: Mapping[str, Any]) -> str:
    """The hash of `Protocol.described`. Values that are `None` are no part of it, so a setting
    added later must default to `None` if stored calibrations are to go on matching."""
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
