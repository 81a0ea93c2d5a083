"""The site's secret key, which turns a patient's ID into a subject that cannot be traced back."""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from proxedge.errors import ProxedgeError

VARIABLE = "PROXEDGE_SUBJECT_KEY"


def subject_of(patient_id: str) -> str:
    """Patient IDs are few enough to try them all, so a hash without a key would hide nothing."""
    return hmac.new(site_key(), patient_id.encode(errors="replace"), "sha256").hexdigest()[:20]


def is_pseudonym(subject: str) -> bool:
    """Whether it is what `subject_of` gives."""
    return bool(re.fullmatch("[0-9a-f]{20}", subject))


def pseudonym(subject: str) -> str:
    return subject if is_pseudonym(subject) else subject_of(subject)


def with_pseudonyms(run: Mapping[str, Any]) -> dict[str, Any]:
    """A training run, and those before it, with no subject listed by name."""
    hidden = dict(run)
    if "data" in run:
        lists = {key: x for key, x in run["data"].items() if key.endswith("_subjects")}
        hidden["data"] = run["data"] | {key: sorted(map(pseudonym, x)) for key, x in lists.items()}
    if "earlier" in run:
        hidden["earlier"] = [with_pseudonyms(each) for each in run["earlier"]]
    return hidden


def site_key(*, create: bool = True) -> bytes:
    return (os.environ.get(VARIABLE, "").strip() or _stored_key(create)).encode()


def _stored_key(create: bool) -> str:
    path = user_config_path("proxedge", appauthor=False, roaming=True) / "subject-key" / "key.txt"
    try:
        if create and not path.exists():
            _create(path)
        if key := path.read_text("utf-8-sig").strip():
            return key
        cause = "it is empty"
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not text"
    raise ProxedgeError(
        f"Cannot use {path}, the key that hides who patients are: {cause}. Restore it, or set "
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
