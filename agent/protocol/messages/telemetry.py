"""On `telemetry`."""

from typing_extensions import NotRequired, TypedDict


class Memory(TypedDict):
    rss_bytes: int
    pss_bytes: int
    supervisor_pss_bytes: int
    available_bytes: int
    buffer_bytes: int
    budget_bytes: int
    trend_bytes_per_hour: NotRequired[int]


class Cpu(TypedDict):
    cores: int
    percent: float  # both processes, where 100 is one core
    system_percent: float  # the whole board, where 100 is every core
    under_voltage: NotRequired[bool]
    throttled: NotRequired[bool]
    under_voltage_since_boot: NotRequired[bool]
    throttled_since_boot: NotRequired[bool]


class Disk(TypedDict):
    free_bytes: int
    total_bytes: int


class SourceRate(TypedDict):
    fps: float
    frames: int
    dropped: int  # because the model was busy
    skipped: int  # by the motion gate
    tiles_run: NotRequired[int]
    tiles_skipped: NotRequired[int]  # as nothing moved in them
    crops_classified: NotRequired[int]
    crops_unfit: NotRequired[int]  # too small, or cut off
    crops_skipped: NotRequired[int]  # over `max_per_frame`, or while the classifier was away


class ModelRate(TypedDict):
    fps: float  # of all its sources together
    buffer_bytes: int
    latency_ms: NotRequired[float]  # the mean time that it works on a frame


class Telemetry(TypedDict):
    """This is sent on `telemetry` and answers `ping`. It omits what a board cannot read."""

    uptime: float
    restarts: int  # of the worker
    memory: Memory
    cpu: Cpu
    sources: dict[str, SourceRate]
    latency_ms: dict[str, float]  # the mean, by stage
    results_dropped: int  # because the broker was slow or away
    models: NotRequired[dict[str, ModelRate]]  # if the device has named ones
    temperature: NotRequired[dict[str, float]]  # degrees Celsius, by sensor
    disk: NotRequired[Disk]
    accelerator: NotRequired[dict[str, float]]
    outbox: NotRequired[dict[str, int]]
