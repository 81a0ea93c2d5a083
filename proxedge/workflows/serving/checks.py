"""Refusing at the start what would make every scan fail, or let anyone store."""

import ipaddress
import socket
from collections.abc import Iterator
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.subjects import subject_of
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.serving.peers import Archive

_HERE = ("", "0.0.0.0", "127.0.0.1", "localhost")
_RESOLVED = ("alpha", "planes", "start", "warm_up", "views")
"""Keys that may not stay as a protocol gives them."""


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, proto=socket.IPPROTO_TCP) if host else []
    except (OSError, UnicodeError):
        return False
    return bool(found) and all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)


def check_listener(host: str, port: int, archive: Archive | None, *, is_guarded: bool) -> None:
    if not is_guarded and not _is_loopback(host):
        raise ProxedgeError(
            f"--host {host} is not a loopback address, so anyone who reaches it could send it "
            "images. Name the callers with --allow, or their certificate authority with "
            "--tls-callers."
        )
    own = {host, "localhost", "127.0.0.1"} if host in _HERE else {host}
    if archive and archive.port == port and archive.host in own:
        raise ProxedgeError("--send names this server itself. Name the archive's host and port.")


def check_pipeline(pipeline: Pipeline, dicom_option: str | None) -> None:
    """`dicom_option` is one that was given, and makes sense only for DICOM images."""
    protocol = pipeline.protocol
    if dicom_option:
        if protocol.scanner.data_key != "measurements":
            raise ProxedgeError(
                f"{dicom_option} is for DICOM images, and a {protocol.scanner.kind} scanner takes "
                f"raw data. Leave {dicom_option} out, or use a scanner such as ct-image."
            )
        subject_of("")  # the site's key must be at hand
    if pipeline.calibration is not None:
        made_for = pipeline.calibration.certificate.get("protocol") or {}
        if differences := "; ".join(differences_from(made_for, protocol)):
            raise ProxedgeError(
                f"The calibration is for another protocol: {differences}. Use the calibration's "
                "protocol, or calibrate for this one."
            )


def differences_from(described: dict[str, Any], protocol: Protocol) -> Iterator[str]:
    """Those that no scan could remove. Whatever a scan may fill in or change is left for it."""
    scanner, method = protocol.scanner, protocol.method
    for name in ("scanner", "image", "method"):
        table = getattr(protocol, name)
        ours, theirs = table.described(), described.get(name, {})
        if table is method:
            keys = {*ours, *theirs} - ({"steps"} - method.model_fields_set)
        else:  # a cone beam's numbers change with its binning
            shared = () if scanner.volumetric else filter(table.gives, ours.keys() & theirs.keys())
            numbers = (key for key in shared if type(ours[key]) in (int, float) or key == "size")
            keys = {"kind", "revision", *numbers}
        for key in sorted(keys - {*_RESOLVED}):
            if ours.get(key) != theirs.get(key):
                own, other = (f"{x.get(key, 'unset')!s:.40}" for x in (ours, theirs))
                yield f"{name}.{key} is {own}, not {other}"
