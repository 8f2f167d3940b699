import errno
import os

import pytest

from gearstick.core import StorageError, file_name, write_atomically


def test_a_full_disk_leaves_the_old_file_and_no_debris(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_any_text_becomes_one_distinct_file_name(tmp_path):
    texts = ["../x", "..", ".", "", "a/b", "a\\b", "a%2Fb", "C:", "NUL", "con.txt", "x.", "x ", "x", "a\0b", "3D Ball"]
    for text in texts:
        (tmp_path / file_name(text)).write_text(text)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == sorted(texts)
    assert file_name("3D Ball") == "3D Ball"


def test_a_file_that_a_scanner_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = iter([True, True, True]), os.replace

    def held(source, target):
        if next(refusals, False):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    with pytest.raises(StorageError, match="used by another process"):
        write_atomically(tmp_path / "file", b"new", patience=0)
    write_atomically(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"new"}
