"""Text from users' files stays text on a terminal."""

import sys
import warnings

import numpy as np
import pytest

from proxedge import cli
from tests.dicoms import ct_series

ESCAPES = "\x1b[2J\r"


@pytest.mark.parametrize("options", [[], ["--series", "head"], ["--series", "thorax"]])
def test_a_description_and_a_name_are_spelt_out(tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    for number, text in enumerate([f"Abdomen\nforged{ESCAPES}", "Head"]):
        tags = {"SeriesDescription": text, "SeriesInstanceUID": f"1.2.{number}"}
        ct_series(tmp_path / "archive" / f"{number}{ESCAPES}", np.ones((2, 32, 32)), **tags)
    (tmp_path / "p.toml").write_text(
        '[scanner]\nkind="ct-image"\nnoise_std=30\n[method]\nname="tv"\nsteps=2\n'
    )
    words = "proxedge calibrate archive --dry-run --protocol p.toml --epsilon 0.25 --delta 0.2"
    monkeypatch.setattr(sys, "argv", [*words.split(), "--out", "c.npz", *options])
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    with pytest.raises(SystemExit) as ended:
        cli.main()
    shown = "".join(capsys.readouterr()) + str(ended.value)
    assert r"Abdomen\nforged\x1b[2J" in shown
    assert set(ESCAPES[0] + "\r").isdisjoint(shown)
