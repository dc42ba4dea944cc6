"""Results as the JSON of a message, written once and within a size limit."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from backends.contract import Array
from decoders.masks import resample, run_lengths
from decoders.results import Classes, Depth, Detections, Mask, Regions, Result

COARSENINGS = (1, 2, 4, 8)
DEPTH_GRID = (9, 16)
TRUNCATED = b',"truncated":true'


def render(result: Result, labels: Sequence[str], limit: int) -> bytes:
    """A JSON object of at most `limit` bytes. To fit, masks get coarser, then the weakest go."""
    if isinstance(result, Depth):
        whole = _depth(result.metres)
        return whole if len(whole) <= limit else b"{%s}" % TRUNCATED[1:]
    key = {Detections: b"detections", Classes: b"classes", Regions: b"regions"}[type(result)]
    fields, masks = _fields(result, labels), _masks(result)
    room = limit - len(b'{"%s":[]}' % key)
    for coarsening in COARSENINGS if masks else COARSENINGS[:1]:
        items = _fitting(_items(fields, masks, coarsening), room)
        if len(items) == len(fields) and coarsening == 1:
            return b'{"%s":[%s]}' % (key, b",".join(items))
        items = _fitting(iter(items), room - len(TRUNCATED))
        if len(items) == len(fields):
            break
    return b'{"%s":[%s]%s}' % (key, b",".join(items), TRUNCATED)


def count_labels(result: Result, labels: Sequence[str]) -> dict[str, int]:
    """What is present: each object, a classifier's top class, each attribute or region."""
    if isinstance(result, Depth):
        return {}
    only_top = isinstance(result, Classes) and not result.independent
    class_ids = result.class_ids[:1] if only_top else result.class_ids
    return dict(Counter(labels[class_id] for class_id in class_ids.tolist()))


def _fields(result: Detections | Classes | Regions, labels: Sequence[str]) -> list[bytes]:
    """Encode each item's fields as JSON, except for its mask."""
    if isinstance(result, Regions):
        form, columns = b'"fraction":%.6f', [result.fractions]
    else:
        form, columns = b'"score":%.4f', [result.scores]
    tracks = [0] * len(result.class_ids)
    if isinstance(result, Detections) and len(result):
        form += b',"box":[%.1f,%.1f,%.1f,%.1f]'
        columns.append(result.boxes)
        if result.obb is not None:
            form += b',"obb":[%.1f,%.1f,%.1f,%.1f,%.4f]'
            columns.append(result.obb)
        if result.keypoints is not None:
            points = b",".join([b"[%.1f,%.1f,%.3f]"] * result.keypoints.shape[1])
            form += b',"keypoints":[' + points + b"]"
            columns.append(result.keypoints.reshape(len(result), -1))
        if result.track_ids is not None:
            tracks = result.track_ids.tolist()
    form = b'"class_id":%d,"label":%s,' + form
    rows = zip(result.class_ids.tolist(), np.column_stack(columns).tolist(), tracks, strict=True)
    items = [
        form % (class_id, _quoted(labels[class_id]), *numbers)
        + (b',"track_id":%d' % track if track else b"")
        for class_id, numbers, track in rows
    ]
    if isinstance(result, Detections) and result.attributes is not None:
        for row in np.flatnonzero(result.attributes):
            text = json.dumps(result.attributes[row], separators=(",", ":"))
            items[row] += b',"attributes":%s' % text.encode()
    return items


def _masks(result: Detections | Classes | Regions) -> list[Mask]:
    if isinstance(result, Regions):
        return [result.mask(class_id) for class_id in result.class_ids.tolist()]
    return list(result.masks) if isinstance(result, Detections) and result.masks is not None else []


def _items(fields: list[bytes], masks: list[Mask], coarsening: int) -> Iterator[bytes]:
    if not masks:
        yield from (b"{%s}" % item for item in fields)
    for item, mask in zip(fields, masks, strict=False):
        if coarsening > 1:
            height, width = mask.grid
            mask = resample(mask, (-(-height // coarsening), -(-width // coarsening)))
        counts = run_lengths(mask).encode().replace(b"\\", b"\\\\")
        yield b'{%s,"mask":{"size":[%d,%d],"counts":"%s"}}' % (item, *mask.grid, counts)


def _fitting(items: Iterator[bytes], room: int) -> list[bytes]:
    """The first items that fit, with commas between. The rest are never made."""
    kept = []
    for item in items:
        if len(item) > room:
            break
        kept.append(item)
        room -= len(item) + 1
    return kept


@lru_cache(maxsize=1024)
def _quoted(label: str) -> bytes:
    return json.dumps(label, ensure_ascii=False).encode(errors="replace")


def _depth(metres: Array) -> bytes:
    means = metres.astype(np.float64)
    for axis, cells in enumerate(DEPTH_GRID):
        starts = np.arange(cells) * means.shape[axis] // cells
        sizes = np.maximum(np.diff(starts, append=means.shape[axis]), 1)
        means = np.add.reduceat(means, starts, axis) / np.expand_dims(sizes, 1 - axis)
    summary = {"min": metres.min(), "median": np.median(metres), "max": metres.max()}
    depth = {key: round(float(value), 3) for key, value in summary.items()}
    fields = {"depth": {**depth, "grid": means.round(3).tolist()}}
    return json.dumps(fields, separators=(",", ":")).encode()
