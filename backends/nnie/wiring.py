"""Which outputs feed the later segments of a split model.

Names are cut to 31 characters and the host's layers are not in the file, so shapes decide.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from backends.contract import BackendError


@dataclass(frozen=True, eq=False)  # two nodes may agree in name and shape
class Node:
    name: str
    kind: int
    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def __str__(self) -> str:
        return f"{self.name} ({self.channels}x{self.height}x{self.width})"


@dataclass(frozen=True)
class Segment:
    inputs: Sequence[Node]
    outputs: Sequence[Node]


def wire(segments: Sequence[Segment]) -> dict[Node, tuple[Node, ...]]:
    """Find the earlier outputs that each later input joins. A smaller one is upsampled."""
    sources: dict[Node, tuple[Node, ...]] = {}
    earlier = list(segments[0].outputs)
    for segment in segments[1:]:
        for node in segment.inputs:
            used = set(itertools.chain(*sources.values()))
            sources[node] = _sources(node, earlier, [o for o in earlier if o not in used])
        earlier += segment.outputs
    return sources


def _sources(node: Node, earlier: list[Node], unused: list[Node]) -> tuple[Node, ...]:
    same_size = [o for o in unused if (o.height, o.width) == (node.height, node.width)]
    half_size = [o for o in unused if (2 * o.height, 2 * o.width) == (node.height, node.width)]
    readings: list[list[tuple[Node, ...]]] = [
        [(o,) for o in earlier if (o.name, o.shape) == (node.name, node.shape)],
        [(o,) for o in same_size],
        list(itertools.product(half_size, same_size)),  # Darknet's order: upsampled, then routed
        [(o,) for o in half_size],
    ]
    for reading in readings:
        fits = [parts for parts in reading if sum(o.channels for o in parts) == node.channels]
        if len(fits) == 1:
            return fits[0]
        if fits:
            raise BackendError(
                f"input {node} could come from several earlier outputs; "
                "convert the model as one segment"
            )
    raise BackendError(
        f"input {node} is not an upsample or concatenation of {', '.join(map(str, earlier))}; "
        "convert the model as one segment"
    )
