"""What could identify a patient is stored encrypted, and opens only with the site's key.

AES-SIV (RFC 5297) is authenticated and needs no nonce. So a resumed run writes the same bytes, and
a sealed subject still tells one patient from another where it cannot be opened.
"""

import base64
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.carried import ANONYMOUS
from proxedge.files.subjects import is_pseudonym, site_key

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_PREFIX = "sealed-"
_IDENTIFYING = ("dicom", "series", "bytes")
_PADDED_TO = 32  # bytes, so that a token does not give away a name's length


def sealed_subject(subject: str | None) -> str | None:
    """A subject is often a file's name, and files are often named after patients."""
    if not subject or is_pseudonym(subject) or subject.startswith(_PREFIX):
        return subject
    return _seal(subject)


def opened_subject(stored: str) -> str:
    return _open(stored) or stored


def sealed_source(source: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Positions stay in clear, and so do the tags that are the same for many patients."""
    if not source or "sealed" in source or not source.keys() & _IDENTIFYING:
        return dict(source or {}) or None
    secret = {key: source[key] for key in _IDENTIFYING if key in source}
    clear = {key: x for key, x in source.items() if key not in secret}
    tags = {key: x for key, x in source.get("dicom", {}).items() if key in ANONYMOUS}
    return clear | {"dicom": tags, "sealed": _seal(secret)}


def opened_source(stored: dict[str, Any]) -> dict[str, Any]:
    """Under another key it stays `sealed`, and can still be written out and opened later."""
    if not (secret := _open(str(stored.get("sealed")))):
        return stored
    return {key: x for key, x in stored.items() if key not in ("dicom", "sealed")} | secret


def _seal(value: object) -> str:
    text = json.dumps(value).encode()
    token = _cipher(site_key()).encrypt(text + b" " * (-len(text) % _PADDED_TO), None)
    return _PREFIX + base64.urlsafe_b64encode(token).decode()


def _open(token: str) -> Any:
    """`None` unless it was sealed with this site's key, and is unchanged."""
    if not token.startswith(_PREFIX):
        return None
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.urlsafe_b64decode(token.removeprefix(_PREFIX))
        return json.loads(_cipher(site_key(create=False)).decrypt(sealed, None))
    except (InvalidTag, ValueError, ProxedgeError):
        return None


def _cipher(key: bytes) -> "AESSIV":
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return AESSIV(HKDF(SHA256(), 64, salt=None, info=b"proxedge sealing 1").derive(key))
