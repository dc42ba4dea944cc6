"""Channel-blocked tensors, which Rockchip calls NC1HWC2 and HiSilicon NC1HWC0."""

import numpy as np

from backends.contract import Array

Copy = tuple[Array, Array]  # destination, source


def unblock(blocked: Array, channels: int) -> tuple[Array, list[Copy]]:
    """Return a (channels, H, W) view of (blocks, H, W, size), and the copies that refresh it.

    The view's memory is pixel by pixel, so that whole blocks move at once, not single values.
    """
    _, height, width, block_size = blocked.shape
    blocked = blocked[: -(-channels // block_size)]  # an NPU may add blocks of pure padding
    if len(blocked) == 1:
        return blocked[0, :, :, :channels].transpose(2, 0, 1), []
    pixels = np.zeros((height, width, len(blocked) * block_size), blocked.dtype)
    block = np.dtype((np.void, block_size * blocked.itemsize))
    copy = pixels.view(block), blocked.view(block)[..., 0].transpose(1, 2, 0)
    return pixels[:, :, :channels].transpose(2, 0, 1), [copy]


def perform(copies: list[Copy]) -> None:
    for destination, source in copies:
        np.copyto(destination, source)
