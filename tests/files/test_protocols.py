import pytest

from proxedge.errors import ProxedgeError
from proxedge.files.native.protocols import read_protocol

TEXT = '[scanner]\nkind = "ct-parallel"\nviews = 60\n'


def test_a_protocol_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text(TEXT, "utf-8-sig", newline="\r\n")
    assert read_protocol(tmp_path / "a.toml").scanner.views == 60


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("= 60", "=\N{NO-BREAK SPACE}60", "line 3.*no-break space"),
        ('"ct-parallel"', "“ct-parallel”", "line 2.*left double quotation mark"),
        ("60", "60,5", "in 'views = 60,5'.*a point in numbers"),
        ("[scanner]", "```toml\n[scanner]", "in '```toml'"),
        ("60\n", "[60", "end of document"),
    ],
)
def test_what_is_not_toml_is_shown(tmp_path, clean, typed, message):
    (tmp_path / "a.toml").write_text(TEXT.replace(clean, typed), "utf-8")
    with pytest.raises(ProxedgeError, match=message):
        read_protocol(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (".".join("a" * 30000) + " = 1", "line 4 .* dots"),
        ("[" + ".".join(['"a"'] * 30000) + "]", "line 4 .* dots"),
        ("x = " + "[" * 2000 + "]" * 2000, "nest too deeply"),
        ("detectors = " + "9" * 5000, "too many digits"),
    ],
    ids=["key", "table", "brackets", "digits"],
)
def test_what_would_overwhelm_the_parser_is_refused(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(TEXT + line)
    with pytest.raises(ProxedgeError, match=message):
        read_protocol(tmp_path / "a.toml")


def test_dots_in_lists_and_comments_are_not_keys(tmp_path):
    (tmp_path / "a.toml").write_text(
        f"{TEXT}angles_deg = {[i + 0.5 for i in range(60)]} #{'.' * 99}"
    )
    assert read_protocol(tmp_path / "a.toml").scanner.angles_deg[-1] == 59.5
