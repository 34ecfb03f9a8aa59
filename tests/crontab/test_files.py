"""Folders, system crontabs, spools and `--env-file`."""

import os
from pathlib import Path

import pytest

from duly.crontab import Crontab, CrontabError, files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name, texts):
        Path(name).mkdir()
        for file, text in texts.items():
            Path(name, file).write_text(text)
        return name

    return make


def commands(path, **flags):
    crontab = Crontab(path, purpose="inspect", **flags)
    return [(entry.command.user, entry.command.text) for entry in crontab.entries.values()]


def test_each_file_of_a_folder_has_its_own_variables_and_backups_are_skipped(folder):
    texts = {"a": "A=1\n@daily a", "b": "@daily b", "b~": "@daily old", ".placeholder": ""}
    crontab = Crontab(folder("jobs", texts))
    found = [(entry.command.text, entry.command.variables.values()) for entry in crontab.entries.values()]
    assert found == [("a", {"A": "1"}), ("b", {})]
    assert ["b~: skipped" in warning for warning in crontab.warnings] == [True]


@pytest.mark.parametrize("path", ["cron.d", "cron.d/", "cron.d/nobody"])
def test_cron_d_names_users_with_no_flag(folder, path):
    folder("cron.d", {"nobody": "@daily root x"})
    assert commands(path) == [("root", "x")]
    assert commands(path, system=False, spool=False) == [(None, "root x")]


def test_etc_crontab_names_users_with_no_flag():
    [file] = files.find_files(Path("/etc/../etc/crontab"), files.Syntax(), [])
    assert file.syntax.system


def test_only_running_needs_the_user(load):
    [warning] = load("@daily no-such-user x", system=True, purpose="inspect").warnings
    assert "no user `no-such-user`" in warning


def test_root_does_not_run_users_files_as_root(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    folder("tabs", {"nobody": "@daily a", "root": "@daily nobody b", "tmp": "@daily c"})
    with pytest.raises(CrontabError, match=r"tabs/nobody: .* --spool"):
        commands("tabs")
    assert commands("tabs", spool=True) == [("nobody", "a"), ("root", "nobody b")]
    assert "tmp: skipped" in Crontab("tabs", spool=True).warnings[0]
    assert {user for user, _ in commands("tabs", spool=False, system=False)} == {None}


def test_crons_own_spool_needs_no_flag(folder, monkeypatch):
    monkeypatch.setattr(files, "_SPOOLS", {os.path.abspath(folder("tabs", {"nobody": "@daily a", "x": ""}))})
    assert commands("tabs") == commands("tabs/nobody") == [("nobody", "a")]
    with pytest.raises(CrontabError, match="named after its user"):
        commands("tabs/x")


def test_an_env_file_as_people_save_it(load):
    Path("env").write_bytes('\ufeffA=1\r\n\r\n# note\r\nexport B="two words"\r\nC = $A\'s\r\nD=\r\n'.encode())
    Path("later").write_text("A=3")
    crontab = load("@daily x", env_files=["env", "later"])
    assert crontab.shells.from_env_files == {"A": "3", "B": "two words", "C": "$A's", "D": ""}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"A=1\n\nhunter2\n", "env:3: this is not"),
        (b'A="hunter2\n', "env:1: this is not"),
        (b"A=hunter2\0", "env:1: this is not"),
        ("A=hunter2".encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_bad_env_file_is_refused_without_showing_it(load, data, expected):
    if data:
        Path("env").write_bytes(data)
    with pytest.raises(CrontabError, match=expected) as refusal:
        load("@daily x", env_files=["env"])
    assert "hunter2" not in str(refusal.value)


def test_an_env_file_does_not_give_duly_a_database(load):
    Path("env").write_text("DULY_DATABASE_URL=sqlite:///x.db")
    [warning] = load("@daily x", env_files=["env"]).warnings
    assert "only to the commands" in warning
