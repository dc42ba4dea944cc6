"""Building an engine from an ONNX file, into a cache."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from backends import onnx_file, onnx_inputs, size_inputs
from backends.contract import BackendError, NoRoomError, NotBuiltError, Options
from backends.shapes import picture_spec
from backends.tensorrt import library
from backends.tensorrt.cuda import Cuda
from backends.tensorrt.plan import UnreadablePlanError, read_plan
from backends.tensorrt.session import Session, check_dla_core

WORKSPACE_MB = 1024
KEPT_FILES = 6  # the most recently used engines and timings


class Recipe:
    """All that an engine depends on, which therefore names it in the cache."""

    def __init__(self, file: Path, options: Options) -> None:
        self.library = library.load()
        platform = (self.library.version, Cuda().gpu())
        folder = _cache_folder(options.cache_dir)
        try:
            self.metadata = onnx_file.read_metadata(file)
            inputs = {input.name: input.dims for input in onnx_inputs.read_inputs(file)}
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
        except OSError as error:
            raise BackendError(f"the file cannot be read: {error.strerror}") from error
        name = size_inputs.picture_name(inputs)
        self.input = picture_spec(name, inputs[name], "", {**self.metadata, **options.metadata})
        self.dla = options.settings.get("dla")
        self.fp16 = options.settings.get("fp16", True) or self.dla is not None
        key = _key(platform, digest, self.input.shape, self.dla, self.fp16)
        self.engine_file = folder / f"{key}.engine"
        self.timings_file = folder / f"{_key(platform)}.timings"


def open_built(file: Path, options: Options) -> Session:
    recipe = Recipe(file, options)
    if not recipe.engine_file.is_file():
        raise NotBuiltError("its TensorRT engine is not built yet")
    try:
        session = Session(read_plan(recipe.engine_file)[0], recipe.metadata, options)
    except UnreadablePlanError as error:
        # `build` keeps only engines that load, so this one is damaged, and a rebuild cannot loop.
        recipe.engine_file.unlink(missing_ok=True)
        raise NotBuiltError(f"its TensorRT engine must be built again: {error}") from error
    with contextlib.suppress(OSError):
        recipe.engine_file.touch()
    return session


def build(file: Path, options: Options) -> None:
    recipe = Recipe(file, options)
    with recipe.library.failures("build an engine"):
        plan, timings = _compile(file, recipe, options.settings)
    # The serving model holds memory now, which will be free when this one loads.
    with contextlib.suppress(NoRoomError):
        Session(plan, recipe.metadata, options).close()
    try:
        _write(recipe.engine_file, plan)
        _write(recipe.timings_file, timings)
        _prune(recipe.engine_file.parent)
    except OSError as error:
        raise BackendError(f"cannot write to {recipe.engine_file.parent}: {error}") from error


def _compile(file: Path, recipe: Recipe, settings: Mapping[str, Any]) -> tuple[bytes, bytes]:
    trt, logger = recipe.library.trt, recipe.library.logger
    builder = trt.Builder(logger)
    older = recipe.library.release < (10,)
    network = builder.create_network(
        1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if older else 0
    )
    parser = trt.OnnxParser(network, logger)  # holds the weights, so it outlives the build
    if not parser.parse_from_file(str(file)):
        reasons = " ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
        if "shiftIsAllZeros" in reasons:
            reasons = (
                "its 8 bits have zero points other than 0; deploy the model in floats, or the "
                "result of `edge-agent model optimise --backend tensorrt`"
            )
        raise BackendError(f"TensorRT {recipe.library.version} cannot read it: {reasons[:400]}")
    config = builder.create_builder_config()
    megabytes = settings.get("workspace_mb") or WORKSPACE_MB
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, megabytes << 20)
    if recipe.fp16 and hasattr(trt.BuilderFlag, "FP16"):  # from 11 on, the file's types decide
        config.set_flag(trt.BuilderFlag.FP16)
    if recipe.dla is not None:
        config.DLA_core = check_dla_core(recipe.dla, builder.num_DLA_cores)
        config.default_device_type = trt.DeviceType.DLA
        config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    inputs = map(network.get_input, range(network.num_inputs))
    if dynamic := [input.name for input in inputs if -1 in tuple(input.shape)]:
        profile = builder.create_optimization_profile()
        for name in dynamic:
            shape = (1, *recipe.input.shape) if name == recipe.input.name else size_inputs.SHAPE
            profile.set_shape(name, shape, shape, shape)
        config.add_optimization_profile(profile)
    timings = _timings(config, recipe.timings_file)
    recipe.library.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise recipe.library.failure("build an engine")
    return bytes(plan), bytes(timings.serialize())


def _timings(config: Any, file: Path) -> Any:
    """Return what earlier builds measured, which spares most of the work for a retrained model."""
    with contextlib.suppress(OSError):
        timings = config.create_timing_cache(file.read_bytes())
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    timings = config.create_timing_cache(b"")
    config.set_timing_cache(timings, False)
    return timings


def _cache_folder(cache_dir: Path | None) -> Path:
    if cache_dir is not None:
        folder = cache_dir / "tensorrt"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    raise BackendError(
        "there is no writable folder for a TensorRT engine; run the daemon with a writable "
        "state_dir, or supply an .engine file"
    )


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _write(file: Path, content: bytes) -> None:
    partial = file.with_suffix(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    for file in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime)[:-KEPT_FILES]:
        file.unlink(missing_ok=True)
