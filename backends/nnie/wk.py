"""The header of a .wk file. It is not a documented format, so the library has the last word."""

import struct
import zlib

HEADER_BYTES = 192
HEADER = struct.Struct("<I4xI36xB3xII")  # checksum, header size, run mode, and what is summed
SIMULATOR = "the file was built for the simulator; convert it again with `[is_simulation] 0`"


def why_refused(content: bytes) -> str:
    """Return the likeliest reason that the library would not load this file."""
    if len(content) < HEADER_BYTES:
        return "the file is too short to be a .wk model; copy or download it again"
    checksum, header_bytes, run_mode, offset, length = HEADER.unpack_from(content)
    if header_bytes != HEADER_BYTES:
        return "the file is not a .wk model"
    if offset + length > len(content):
        return "the file is truncated; copy or download it again"
    if checksum != zlib.crc32(content[4 : offset + length], 0xFFFFFFFF):
        return "the file is damaged (its checksum is wrong); copy or download it again"
    if run_mode:
        return SIMULATOR
    return (
        "the file is for another chip, or its end is missing; "
        "convert it with the nnie_mapper (1.1 or 1.2) that this chip's SDK names"
    )
