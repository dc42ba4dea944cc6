"""Reading the rows that are left in a damaged SQLite file.

SQLite itself gives up at a bad header or at a bad page above the rows, so this looks at every page
for itself. The format is described at https://www.sqlite.org/fileformat.html.
"""

import contextlib
import os
import struct
from collections.abc import Iterator

PAGE_BYTES = 4096
TABLE_LEAF = 13
LOG_HEADER, FRAME_HEADER, LOG_MAGIC = 32, 24, b"\x37\x7f\x06"
MAX_ROW_BYTES = 16_000_000
INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # by serial type

Value = int | str | bytes | None


class Pages:
    """Of a database and its write-ahead log, given as descriptors, which outlive a deletion."""

    def __init__(self, database: int, log: int | None) -> None:
        self._database, self._log = database, log
        self._logged: dict[int, int] = {}  # where each page's newest copy lies in the log
        self.commits: list[int] = []  # the numbers of the log's frames that end a transaction
        if log is not None:
            self._read_log(log)
        self._count = -(-os.fstat(database).st_size // PAGE_BYTES)

    def rows(self) -> Iterator[tuple[int, list[Value]]]:
        """Each row's id and values, whatever its table. They may hold damage."""
        for number in sorted({*range(2, self._count + 1), *self._logged} - self._free() - {1}):
            page = self._page(number)
            if page[0] == TABLE_LEAF:
                cells = min(int.from_bytes(page[3:5], "big"), PAGE_BYTES // 6)
                for at in struct.unpack_from(f">{cells}H", page, 8):
                    with contextlib.suppress(ValueError, IndexError):
                        yield self._row(page, at)

    def _page(self, number: int) -> bytes:
        if self._log is not None and number in self._logged:
            return _read(self._log, self._logged[number], PAGE_BYTES)
        return _read(self._database, (number - 1) * PAGE_BYTES, PAGE_BYTES)

    def _read_log(self, log: int) -> None:
        """Frames with another salt are left over from before the log was last begun anew."""
        step = FRAME_HEADER + PAGE_BYTES
        has_header = _read(log, 0, len(LOG_MAGIC)) == LOG_MAGIC
        pending, salt = {}, _read(log, 16 if has_header else LOG_HEADER + step + 8, 8)
        for frame, at in enumerate(range(LOG_HEADER, os.fstat(log).st_size - step + 1, step), 1):
            number, commits, its_salt = struct.unpack(">II8s", _read(log, at, 16))
            if its_salt == salt and number:
                pending[number] = at + FRAME_HEADER
                if commits:
                    self._logged |= pending
                    self.commits.append(frame)
                    pending = {}

    def _free(self) -> set[int]:
        """Pages that may still hold rows which were delivered long ago."""
        free: set[int] = set()
        trunk = int.from_bytes(self._page(1)[32:36], "big")
        while trunk and trunk not in free:
            following, count, *leaves = struct.unpack(f">{PAGE_BYTES // 4}I", self._page(trunk))
            if count > len(leaves):
                break
            free |= {trunk, *leaves[:count]}
            trunk = following
        return free

    def _row(self, page: bytes, at: int) -> tuple[int, list[Value]]:
        size, at = _varint(page, at)
        row_id, at = _varint(page, at)
        if size > MAX_ROW_BYTES:
            raise ValueError
        most, least = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (PAGE_BYTES - 4)
        local = local if local <= most else least
        record, link = bytearray(page[at : at + local]), page[at + local : at + local + 4]
        while len(record) < size:
            if not (number := int.from_bytes(link, "big")):
                raise ValueError
            overflow = self._page(number)
            link = overflow[:4]
            record += overflow[4:]
        return row_id, _values(bytes(record[:size]))


def _values(record: bytes) -> list[Value]:
    values: list[Value] = []
    header_end, at = _varint(record, 0)
    start = header_end
    while at < header_end:
        kind, at = _varint(record, at)
        size = (kind - 12) // 2 if kind >= 12 else INTEGER_BYTES.get(kind, 0)
        content, start = record[start : start + size], start + size
        if kind >= 12:
            values.append(content.decode() if kind % 2 else content)
        elif kind in INTEGER_BYTES:
            values.append(int.from_bytes(content, "big", signed=True))
        else:
            values.append({8: 0, 9: 1}.get(kind))
    if start != len(record):
        raise ValueError
    return values


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 7):  # no number of ours takes more
        value = value << 7 | content[end] & 127
        if content[end] < 128:
            return value, end + 1
    raise ValueError


def _read(descriptor: int, at: int, size: int) -> bytes:
    """What is missing or cannot be read comes as zeros."""
    try:
        return os.pread(descriptor, size, at).ljust(size, b"\0")
    except OSError:
        return bytes(size)
