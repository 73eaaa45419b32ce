import polars as pl
import pytest

from editrules.errors import InputError
from editrules.rules.load import load_rules, load_upload


def get_rule_texts(ruleset):
    return [rule.text for rule in ruleset.rules]


def test_source_types(tmp_path):
    path = tmp_path / "mine.rules"
    path.write_text("a >= 0\n")
    ruleset = load_rules(path)
    assert ruleset.rules[0].origin == "mine.rules, line 1"
    assert load_rules(ruleset) is ruleset
    mixed = [path, "b >= 0", {"type": "range", "field": "c", "min": 0}, pl.DataFrame({"rule": ["d >= 0"]})]
    assert get_rule_texts(load_rules(mixed)) == ["a >= 0", "b >= 0", "c >= 0", "d >= 0"]
    assert load_rules({"floor": "a >= 0"}).rules[0].name == "floor"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_usual_encodings_and_line_ends(encoding):
    assert load_upload("coût >= 0\r\nâge < 9\r\n".encode(encoding)).fields == ("coût", "âge")


@pytest.mark.parametrize("source", ["", "# nothing", [], "[]", 5, b"\0\1\2"])
def test_empty_source_rejected(source):
    with pytest.raises(InputError):
        load_rules(source)


def test_file_name_string_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.txt").write_text("a >= 0")
    with pytest.raises(InputError, match="Path"):
        load_rules("rules.txt")
    with pytest.raises(InputError, match="cannot be read"):
        load_rules(tmp_path / "absent.txt")


def test_local_files_include_each_other_once(tmp_path):
    (tmp_path / "top.yaml").write_text("---\ninclude:\n  - child.R\n---\na > 0\n")
    (tmp_path / "child.R").write_text("---\ninclude: top.yaml\n---\nb > 0\n")
    assert [rule.origin for rule in load_rules(tmp_path / "top.yaml").rules] == ["child.R, line 4", "top.yaml, line 5"]


def test_text_and_uploads_never_include(tmp_path):
    (tmp_path / "child.R").write_text("b > 0")
    text = f"include:\n  - {tmp_path / 'child.R'}\n"
    for load in (lambda: load_rules(text), lambda: load_upload(text, str(tmp_path / "top.yaml"))):
        with pytest.raises(InputError, match="only in a local rule file"):
            load()
