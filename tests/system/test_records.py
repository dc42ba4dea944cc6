"""A record outlives any damage to one of its two files, and is never misread."""

import pytest
from pydantic import BaseModel

from agent.system import records


class Note(BaseModel):
    format: int = 1
    serial: int = 0
    path: str = ""


NOTE = Note(serial=1798368129649, path="caf\udce9")


@pytest.fixture
def file(tmp_path):
    records.write(tmp_path / "note.json", NOTE)
    return tmp_path / "note.json"


def test_no_changed_bit_changes_what_is_read(file):
    whole = file.read_bytes()
    for at in range(len(whole)):
        for bit in (1, 2, 16, 128):
            file.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
            assert records.read(file, Note) == NOTE


@pytest.mark.parametrize("suffix", [".json", ".copy"])
def test_a_lost_file_is_mended_from_the_other(file, suffix):
    file.with_suffix(suffix).unlink()
    records.mend(file, records.read(file, Note))
    assert file.read_bytes() == file.with_suffix(".copy").read_bytes()


def test_damage_to_both_is_told_from_having_no_record(file):
    file.write_text("[]")
    file.with_suffix(".copy").write_text("")
    with pytest.raises(records.DamagedRecordError):
        records.read(file, Note)
    records.set_aside(file)
    assert records.read(file, Note) is None
