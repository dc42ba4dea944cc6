"""Mending the stray time stamps of a recording, which would give a wrong dwell and pace."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from agent.vision.sources.pixels.ffmpeg import Packet

LOOK_AHEAD = 8  # packets, and so the longest run of stray stamps that is mended
NEAR = 20  # frame intervals; frames that are stored out of order lie closer than this
FAR = 1000  # frame intervals; at either end of a file, only a jump this long counts as stray


def without_strays(packets: Iterator[Packet], step: int) -> Iterator[Packet]:
    """A stamp is stray if it jumps, and the packets after it carry on from the one before it.

    A jump that they follow is real, as in a recording with pauses. `step` is a frame's length.
    """
    ahead, previous = deque(islice(packets, LOOK_AHEAD)), None
    while ahead:
        packet = ahead.popleft()
        ahead.extend(islice(packets, 1))
        if packet.pts is not None:
            later = [each.pts for each in ahead if each.pts is not None]
            if previous is not None and _is_stray(packet.pts, previous, later, step):
                packet.pts = packet.dts = previous + step
            previous = packet.pts
        yield packet


def mend_first(packets: list[Packet], step: int) -> int | None:
    """Of a file's first three packets, mend the first if it is stray, and return its new stamp."""
    match [packet.pts for packet in packets]:
        case [int(first), int(second), int(third)]:
            if abs(second - first) > FAR * step and abs(third - second) <= NEAR * step:
                packets[0].pts = packets[0].dts = min(second, third) - step
                return packets[0].pts
    return None


def _is_stray(stamp: int, previous: int, later: list[int], step: int) -> bool:
    jump = abs(stamp - previous)
    if not later:
        return jump > FAR * step
    return jump > NEAR * step and any(0 < each - previous <= NEAR * step for each in later)
