"""Tensors in MMZ, laid out as the NNIE reads and writes them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from backends import native
from backends.contract import Array, Spec
from backends.nnie import abi
from backends.nnie.wiring import Node
from backends.unblock import Copy, perform, unblock

ROW_ALIGNMENT = 32  # bytes; 16 is enough only with DDR3
BLOCK_SIZE = 16  # the C0 of NC1HWC0
FIXED_POINT = 1 / 4096


class Blob:
    """A tensor in MMZ. The host reads `values`, which `copies` refresh after the NNIE has run."""

    def __init__(
        self, node: Node, allocate: Callable[[int], abi.Memory], *, blocked: bool = False
    ) -> None:
        channels, height, width = node.shape
        dtype = np.dtype(np.int32 if node.kind in (abi.S32, abi.VEC_S32) else np.uint8)
        stride = _round_up(width * dtype.itemsize, ROW_ALIGNMENT)
        blocked = blocked and node.kind == abi.S32
        planes = _round_up(channels, BLOCK_SIZE) if blocked else channels
        self.memory = memory = allocate(planes * height * stride)
        self.struct = abi.Blob(
            node.kind, stride, memory.u64VirAddr, memory.u64PhyAddr, 1, 0, width, height, channels
        )
        flat = np.frombuffer(native.memory(memory.u64VirAddr, memory.u32Size), dtype)
        self.rows: Array = flat.reshape(planes * height, -1)[:, :width]
        self.values: Array = flat.reshape(planes, height, -1)[:, :, :width]
        self.copies: list[Copy] = []
        if blocked:
            blocks = flat[: planes * height * width].reshape(-1, height, width, BLOCK_SIZE)
            self.values, self.copies = unblock(blocks, channels)
        elif _is_vector(node):
            self.values = self.rows[0]


class YvuPicture:
    """Takes BGR pixels for a model that wants a plane of Y, then rows of V,U pairs."""

    def __init__(self, node: Node, blob: Blob) -> None:
        import cv2

        _, height, width = node.shape
        self.pixels = np.zeros((height, width, 3), np.uint8)
        planar = np.zeros((height * 3 // 2, width), np.uint8)
        self._to_planar = partial(cv2.cvtColor, self.pixels, cv2.COLOR_BGR2YUV_I420, planar)
        u, v = planar[height:].reshape(2, height // 2, width // 2)
        repeats = 2 if node.kind == abi.YVU422SP else 1
        chroma = blob.rows[height : height + repeats * height // 2]
        self._copies: list[Copy] = [(blob.rows[:height], planar[:height])]
        for row in range(repeats):
            self._copies += [(chroma[row::repeats, 0::2], v), (chroma[row::repeats, 1::2], u)]

    def convert(self) -> None:
        self._to_planar()
        perform(self._copies)


def input_spec(node: Node) -> Spec:
    if node.kind == abi.U8:
        return Spec(node.shape, "uint8", "chw", name=node.name)
    return Spec((node.height, node.width, 3), "uint8", "hwc", name=node.name)


def output_spec(node: Node) -> Spec:
    if _is_vector(node):
        return Spec((node.width,), "int32", None, FIXED_POINT, name=node.name)
    return Spec(node.shape, "int32", "chw", FIXED_POINT, name=node.name)


def concatenate(destination: Array, parts: list[Array]) -> list[Copy]:
    """Return the copies that stack `parts` by channel, enlarging any that is smaller."""
    copies, start = [], 0
    for part in parts:
        planes, factor = (
            destination[start : start + len(part)],
            destination.shape[1] // part.shape[1],
        )
        for y, x in np.ndindex(factor, factor):
            copies.append((planes[:, y::factor, x::factor], part))
        start += len(part)
    return copies


def _is_vector(node: Node) -> bool:
    return node.kind == abi.VEC_S32 and node.channels == node.height == 1


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
