"""The writer loses nothing."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest

from jlc.files.writing import check_destination, save_columns, to_json
from jlc.runtime.drafts import replacing


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.csv").write_text("old")
    return Path("old.csv")


@pytest.mark.parametrize("name", ["new/../old.csv", "link.csv", "hard.csv", "./old.csv"])
def test_the_input_is_recognised_under_any_name(old, name):
    Path("link.csv").symlink_to(old)
    Path("hard.csv").hardlink_to(old)
    with pytest.raises(ValueError, match="would overwrite the input"):
        check_destination("--output", Path(name), (".csv",), None, old)


@pytest.mark.parametrize("name", ["old.csv/new.csv", f"new/{'long' * 99}.csv", "dangling.csv", "pipe.csv"])
def test_a_destination_that_cannot_be_written_is_refused(old, name):
    Path("dangling.csv").symlink_to("old.csv/new.csv")
    os.mkfifo("pipe.csv")
    with pytest.raises(ValueError, match=r"^--output (cannot be written|must be a file)"):
        check_destination("--output", Path(name), (".csv",))


def test_trying_a_destination_leaves_nothing(old):
    check_destination("--output", Path("a/b/new.csv"), (".csv",), old)
    assert os.listdir() == ["old.csv"]


def test_a_replaced_file_keeps_its_mode_and_the_links_to_it(old):
    old.chmod(0o640)
    Path("link.csv").symlink_to(old)
    save_columns(Path("link.csv"), {"a": [1, 2], "b": [0.1, np.inf]})
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("a,b\n1,0.1\n2,inf\n", 0o640)
    assert Path("link.csv").is_symlink()


def test_a_failure_leaves_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (old.read_text(), os.listdir()) == ("old", ["old.csv"])


def test_a_draft_takes_its_rights_from_the_destinations_folder(old):
    """On Windows a file keeps those of the folder that it was made in."""
    Path("plain.csv").touch()
    with replacing(Path("new.csv")) as draft:
        assert draft.parent == Path.cwd() and draft.suffix == ".csv"
        draft.write_text("new")
    assert Path("new.csv").stat().st_mode == Path("plain.csv").stat().st_mode


def test_the_draft_of_a_private_file_is_private(old):
    old.chmod(0o600)
    with replacing(old) as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_json_has_one_spelling_for_each_special_value(old):
    values, expected = np.array([np.nan, np.inf, -np.inf, 0.1]), [None, "Infinity", "-Infinity", 0.1]
    assert json.loads(to_json({"a": {"b": values}, "n": np.int8(3)})) == {"a": {"b": expected}, "n": 3}
    save_columns(Path("new.json"), {"b": values})
    assert [row["b"] for row in json.loads(Path("new.json").read_text())] == expected
