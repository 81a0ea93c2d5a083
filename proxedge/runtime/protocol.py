"""A protocol: the whole recipe for a reconstruction, and its fingerprint."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import ValidationError

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Acquisition, Geometry
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.methods import METHODS
from proxedge.runtime.methods.base import Iterative, Method
from proxedge.runtime.methods.direct import RefinedDirect
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.scanners import SCANNERS
from proxedge.runtime.settings import Settings, nearest
from proxedge.runtime.slabs import slabs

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
    given = str(table[key]).lower()
    if given not in by_name:
        raise ProxedgeError(f"[{name}] has no {key} '{given}'. {nearest(given, list(by_name))}")
    return _validated(by_name[given], name, table)


@contextmanager
def _values_of_a_scan() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = "".join(map(str, first["loc"][:1]))
        raise ProxedgeError(
            f"The scan cannot be used with this protocol ({key}: {first['msg']}). Correct the "
            "scan, or bin or crop it."
        ) from None


@dataclass(frozen=True)
class Protocol:
    scanner: Scanner
    image: ImageTable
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
        method = tables.get("method", {"name": "direct"})
        methods = METHODS
        if method.get("refiner") is not None:
            methods += (RefinedDirect,)  # the later of two with one name is chosen
        return cls(
            _chosen(SCANNERS, "scanner", "kind", tables.get("scanner", {})),
            _validated(ImageTable, "image", tables.get("image", {})),
            _chosen(methods, "method", "name", method),
        )

    @property
    def joins_slices(self) -> bool:
        """Whether a slice's result depends on its neighbours."""
        return self.scanner.volumetric or self.method.across_slices

    @property
    def in_slabs(self) -> bool:
        return self.method.across_slices and not self.scanner.volumetric

    def open(self, scan: Scan) -> Acquisition:
        if scan.key != self.scanner.data_key:
            raise ProxedgeError(
                f"The scan holds '{scan.key}', and the {self.scanner.kind} scanner takes "
                f"'{self.scanner.data_key}'. Use the protocol that matches the scan."
            )
        with _values_of_a_scan():
            runs = self.method.draws if isinstance(self.method, Iterative) else 0
            self.scanner.check_size(scan, self.image, runs)
            return self.scanner.open(scan, self.image)

    def check_held(self, scan: Scan) -> None:
        """As its scanner's. An iterative method holds more than its result, which `open` checks."""
        if scan.key == self.scanner.data_key and not isinstance(self.method, Iterative):
            with _values_of_a_scan():
                self.scanner.check_held(scan, self.image)

    def geometry(self) -> Geometry:
        """The geometry that it gives with no scan."""
        with _values_of_a_scan():
            return self.scanner.geometry(self.scanner.image_for(self.image))

    def on(self, geometry: Geometry) -> "Protocol":
        """This protocol with every value filled in."""
        method, scanner = self.method.resolved(geometry.tuning), geometry.scanner
        if scanner.earlier and not isinstance(method, Iterative):  # nothing improved for these
            scanner = scanner.replace(**scanner.earlier)
        return Protocol(scanner, geometry.grid.table, method)

    def blocks(self, acquisition: Acquisition) -> Iterator[Block]:
        """The units in which it solves a scan: slices, slabs or the whole volume."""
        acquisition = replace(acquisition, geometry=self.method.geometry(acquisition.geometry))
        return slabs(acquisition.blocks()) if self.in_slabs else acquisition.blocks()

    def as_before(self, described: Mapping[str, Any]) -> "Protocol":
        """With each improved default as it is in `described`, or else as it was before."""
        scanner, old = self.scanner, described.get("scanner", {})
        earlier = {
            key: old.get(key, x) for key, x in scanner.earlier.items() if not scanner.gives(key)
        }
        try:
            return replace(self, scanner=scanner.replace(**earlier))
        except ValidationError:  # it is another protocol, as its fingerprint will show
            return self

    def resolved(self, scan: Scan | None = None) -> "Protocol":
        """This protocol with every value that it leaves out, from the scan or by default."""
        return self.on(self.geometry() if scan is None else self.open(scan).geometry)

    def described(self) -> dict[str, Any]:
        """A resolved protocol as JSON values, with its model named by its weights."""
        tables = self
        if self.scanner.any_pixel:
            tables = replace(self, image=self.image.replace(pixel_mm=None))
        # This revision is that of the description. Each table adds its own, once that is not 1.
        return {**{name: getattr(tables, name).described() for name in _TABLES}, "revision": 1}


def fingerprint(described: Mapping[str, Any]) -> str:
    """The hash of `Protocol.described`."""
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
