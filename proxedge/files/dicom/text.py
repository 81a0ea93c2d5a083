"""Text in a source's character set.

An archive matches patients by bytes, and many sites write their own code page without declaring
it. So a derived series declares what its source did, copies its bytes, and adds only ASCII.
"""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydicom.charset import convert_encodings, encode_string
from pydicom.datadict import dictionary_VR
from pydicom.filereader import read_partial

from proxedge.files.dicom.carried import CARRIED, as_text

_UTF_8 = "ISO_IR 192"
TEXTS = [x for x in (*CARRIED, "SeriesDescription") if dictionary_VR(x) in ("PN", "LO", "SH")]
_LAST_GROUP = 0x0020
_SPELT = str.maketrans(
    {"ε": "epsilon", "δ": "delta", "λ": "lambda", "σ": "sigma", "±": "+/-", "−": "-", "–": "-"}
    | {"≤": "<=", "≥": ">=", "×": "x", "·": "*", "’": "'", "°": " degrees"}
)


def stored_bytes(file: Path) -> dict[str, Any]:
    """A source's `bytes`: its declared character set, and each text's bytes as Latin-1."""
    with file.open("rb") as stream:
        header = read_partial(stream, lambda tag, *_: tag.group > _LAST_GROUP, force=True)
    stored = {keyword: header.get_item(keyword).value for keyword in TEXTS if keyword in header}
    return {
        "character_set": as_text(header.get("SpecificCharacterSet") or ""),
        "of": {
            keyword: [as_text(header.get(keyword)), raw.decode("latin-1")]
            for keyword, raw in stored.items()
            if isinstance(raw, bytes)
        },
    }


def character_set(source: Mapping[str, Any]) -> str:
    """Empty if the source declares none."""
    return source.get("bytes", {}).get("character_set", _UTF_8)


def copied(source: Mapping[str, Any], keyword: str, text: str) -> bytes:
    """The bytes that this text was read from, unless it has been changed since."""
    read, raw = source.get("bytes", {}).get("of", {}).get(keyword, (None, ""))
    if read == text:
        return raw.encode("latin-1")
    return encode_string(text, convert_encodings(character_set(source).split("\\")))


def shortened(source: Mapping[str, Any], keyword: str, text: str, room: int) -> bytes:
    """So many bytes at most. It loses its middle, since series often differ in their last word.

    >>> shortened({}, "SeriesDescription", "Bauch 3.0 B30f, venös", 16)
    b'Bauch ...ven\\xc3\\xb6s'
    """
    if len(whole := copied(source, keyword, text).rstrip(b" \0")) <= room:
        return whole
    # In an undeclared set, only a space is sure to end a character.
    pattern = "." if character_set(source) else r"[^\x00-\x7f][^ ]*|."
    pieces = re.findall(pattern, text, re.DOTALL)
    for kept in range(min(len(pieces), room), 0, -1):
        start, end = pieces[: kept // 2], pieces[-((kept + 1) // 2) :]
        if len(short := copied(source, "", "".join([*start, "...", *end]))) <= room:
            return short
    return b""


def in_ascii(text: str) -> str:
    """Our own words, as every character set has them.

    >>> in_ascii("ε ≤ 10% of ±30 HU, in 5 mm²")
    'epsilon <= 10% of +/-30 HU, in 5 mm2'
    """
    letters = unicodedata.normalize("NFKD", text.translate(_SPELT))
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return bare.encode("ascii", "replace").decode()
