"""The site's secret key, which turns a patient's ID into a subject that cannot be traced back."""

import hmac
import os
import secrets
import tempfile
from pathlib import Path

from platformdirs import user_config_path

from proxedge.errors import ProxedgeError

VARIABLE = "PROXEDGE_SUBJECT_KEY"


def subject_of(patient_id: str) -> str:
    """Patient IDs are few enough to try them all, so a hash without a key would hide nothing."""
    key = os.environ.get(VARIABLE, "").strip() or _stored_key()
    return hmac.new(key.encode(), patient_id.encode(), "sha256").hexdigest()[:20]


def _stored_key() -> str:
    path = user_config_path("proxedge", appauthor=False, roaming=True) / "subject-key" / "key.txt"
    try:
        if not path.exists():
            _create(path)
        if key := path.read_text("utf-8-sig").strip():
            return key
        cause = "it is empty"
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not text"
    raise ProxedgeError(
        f"Cannot use {path}, the key that hides patients' IDs: {cause}. Restore it, or set "
        f"{VARIABLE} to your site's key."
    )


def _create(path: Path) -> None:
    """Of two runs that race only one can rename its private folder, and both read that key."""
    path.parents[1].mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parents[1]) as scratch:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        (folder / path.name).write_text(secrets.token_hex(32) + "\n")
        try:
            folder.rename(path.parent)
        except OSError:
            if not path.exists():
                raise
