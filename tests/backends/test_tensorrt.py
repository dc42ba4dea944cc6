"""The TensorRT backend runs and builds engines on each release, or else names the fix."""

import contextlib
import dataclasses
import os
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper, load, save

from backends import tensorrt
from backends.contract import BackendError, NoRoomError, NotBuiltError, Options
from backends.tensorrt import builder
from backends.tensorrt.plan import read_plan
from tests.doubles.tensorrt import board
from tests.support.in_process import plugged_in
from tests.support.models import COLOURS, colour_detector, colour_picture

VERSIONS = ["8.5.2.2", "10.3.0", "11.0.0.114"]


@pytest.fixture
def plug(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **quirks: stack.enter_context(plugged_in(board.install(tmp_path, **quirks)))
        assert not any(board.leaks().values()), board.leaks()


@pytest.fixture
def onnx(tmp_path):
    return lambda **traits: colour_detector(tmp_path / "colours.onnx", **traits)


@pytest.fixture
def cached(tmp_path):
    return lambda **settings: Options(cache_dir=tmp_path / "cache", settings=settings)


def opened(file, options=None):
    return contextlib.closing(tensorrt.open(file, options or Options()))


def found(slot, *cells):
    slot.input[:] = colour_picture(*cells)[..., ::-1].transpose(2, 0, 1) / 255
    (table,) = slot.run()
    return [(COLOURS[label], *divmod(cell, 8)) for label, cell in np.argwhere(table[4:] > 0.5)]


def failures():
    return [f"{finding.detail}; {finding.fix}" for finding in tensorrt.diagnose() if not finding.ok]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_engine_runs(plug, onnx, tmp_path, version, header):
    plug(version=version)
    assert tensorrt.probe() is None
    with opened(board.convert(onnx(dtype=np.float16), tmp_path, header)) as session:
        assert session.input[:3] == ((3, 64, 64), "float16", "chw")
        assert session.metadata.get("task") == ("detect" if header else None)
        cells = [("red", 1, 2), ("blue", 7, 0)]
        assert found(session.slots[0], *cells) == cells


def test_slots_of_two_sessions_run_at_once_from_any_thread(plug, onnx, tmp_path):
    def keeps_its_own(slot, column):
        return all(found(slot, ("red", 0, column)) == [("red", 0, column)] for _ in range(50))

    plug()
    engine = board.convert(onnx(), tmp_path)
    with opened(engine) as old, opened(engine) as new, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(keeps_its_own, [*old.slots, *new.slots], range(4))) == [True] * 4


@pytest.mark.parametrize(("imgsz", "shape"), [(None, (3, 64, 64)), ([32, 128], (3, 32, 128))])
def test_a_dynamic_engine_takes_imgsz_or_else_its_best_size(plug, onnx, tmp_path, imgsz, shape):
    plug()
    engine = board.convert(onnx(size=None), tmp_path)
    with opened(engine, Options(metadata={"imgsz": imgsz})) as session:
        assert session.input.shape == shape
        assert session.slots[0].run()[0].shape == session.outputs[0].shape == (7, 64)
    with pytest.raises(BackendError, match=r"to \(4, 3, 640, 640\), not \(1, 3, 960, 960\)"):
        opened(engine, Options(metadata={"imgsz": 960}))


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"version": "8.6.2"}, "another version of TensorRT: build it on this device"),
        ({"gpu": "RTX 4090"}, "another GPU"),
        ({"layout": "CHW16"}, "plain float inputs"),
        ({"data_dependent": True}, "no fixed size"),
        ({"dla": 2}, "no DLA core 2: this device has 2"),
    ],
)
def test_an_unusable_engine_is_refused(plug, onnx, tmp_path, traits, message):
    plug()
    with pytest.raises(BackendError, match=message):
        opened(board.convert(onnx(), tmp_path, **traits))


def test_the_header_names_the_dla_core(plug, onnx, tmp_path):
    plug()
    with opened(board.convert(onnx(), tmp_path, dla=1)) as session:
        assert found(session.slots[0], ("red", 0, 0))


@pytest.mark.parametrize("limit", [{"engines": 1}, {"memory": 101_000}])
def test_no_memory_is_no_room(plug, onnx, tmp_path, limit):
    plug(**limit)
    engine = board.convert(onnx(), tmp_path)
    with opened(engine) as serving:
        with pytest.raises(NoRoomError):
            opened(engine)
        assert found(serving.slots[0], ("red", 0, 0))


def test_a_failed_job_raises_and_the_session_still_closes(plug, onnx, tmp_path):
    plug()
    with opened(board.convert(onnx(), tmp_path)) as session:
        (tmp_path / "fault").write_text("fail")
        with pytest.raises(BackendError, match=r"run a frame: Cuda Runtime \(an illegal"):
            session.slots[0].run()


def test_damaged_files_are_refused_in_words(plug, onnx, tmp_path):
    plug()
    engine, choose = board.convert(onnx(), tmp_path), random.Random(0)
    whole = engine.read_bytes()
    samples = [whole[: choose.randrange(len(whole))] for _ in range(50)]
    samples += [choose.randbytes(choose.randrange(40)) for _ in range(50)]
    for damaged in [*samples, (9999).to_bytes(4, "little") + b"[" * 9999]:
        engine.write_bytes(damaged)
        with pytest.raises(BackendError, match=r"damaged|truncated"):
            opened(engine)


def test_json_that_is_no_header_is_part_of_the_plan(tmp_path):
    (tmp_path / "a.engine").write_bytes(b"\x01\0\0\x007rest")
    assert read_plan(tmp_path / "a.engine") == (b"\x01\0\0\x007rest", {})


@pytest.mark.parametrize("size", [64, None])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_onnx_file_is_built_once(plug, onnx, cached, tmp_path, version, size):
    plug(version=version)
    model = onnx(size=size, imgsz=[64, 64])
    with pytest.raises(NotBuiltError):
        opened(model, cached())
    tensorrt.build(model, cached())
    with opened(model, cached()) as session:
        assert "green" in session.metadata["names"]
        assert found(session.slots[1], ("green", 3, 4)) == [("green", 3, 4)]
    (build,) = board.builds(tmp_path)
    assert build["flags"] == ([] if version.startswith("11") else ["FP16"])


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_second_input_is_told_the_size_of_the_first(plug, onnx, cached, batch):
    plug()
    file, options = onnx(size=None), dataclasses.replace(cached(), metadata={"imgsz": [32, 128]})
    model = load(file)
    for ends, name in [(model.graph.input, "orig_target_sizes"), (model.graph.output, "echo")]:
        ends.append(helper.make_tensor_value_info(name, TensorProto.INT64, [batch, 2]))
    model.graph.node.append(helper.make_node("Identity", ["orig_target_sizes"], ["echo"]))
    save(model, file)
    tensorrt.build(file, options)
    with opened(file, options) as session:
        assert [slot.run()[1].tolist() for slot in session.slots] == [[128, 32]] * 2


def test_whatever_changes_an_engine_needs_a_new_build(plug, onnx, cached):
    plug()
    tensorrt.build(onnx(), cached())
    for settings in ({"fp16": False}, {"dla": 0}):
        with pytest.raises(NotBuiltError, match="not built yet"):
            opened(onnx(), cached(**settings))
    with pytest.raises(NotBuiltError, match="not built yet"):
        opened(onnx(labels="rgb"), cached())
    for upgrade in ({"version": "10.7.0"}, {"gpu": "Thor"}):
        plug(**upgrade)
        with pytest.raises(NotBuiltError, match="not built yet"):
            opened(onnx(), cached())


def test_imgsz_counts_only_for_a_dynamic_input(plug, onnx, cached):
    plug()
    wide = dataclasses.replace(cached(), metadata={"imgsz": [32, 128]})
    tensorrt.build(onnx(), cached())
    with opened(onnx(), wide) as session:
        assert session.input.shape == (3, 64, 64)
    tensorrt.build(onnx(size=None, imgsz=64), wide)
    with opened(onnx(size=None, imgsz=64), wide) as session:
        assert session.input.shape == (3, 32, 128)
    with pytest.raises(NotBuiltError):
        opened(onnx(size=None, imgsz=64), cached())


def test_settings_reach_the_builder(plug, onnx, cached, tmp_path):
    plug()
    for settings in ({"fp16": False, "workspace_mb": 64}, {"fp16": False, "dla": 1}):
        tensorrt.build(onnx(), cached(**settings))
        opened(onnx(), cached(**settings)).thing.close()
    plain, dla = board.builds(tmp_path)
    assert (plain["flags"], plain["workspace"], plain["dla"]) == ([], 64 << 20, None)
    assert (dla["flags"], dla["dla"]) == (["FP16", "GPU_FALLBACK"], 1)
    with pytest.raises(BackendError, match="no DLA core 2"):
        tensorrt.build(onnx(), cached(dla=2))


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_cache_is_built_again(plug, onnx, cached, tmp_path, kept):
    plug()
    tensorrt.build(onnx(), cached())
    for file in (tmp_path / "cache/tensorrt").iterdir():
        file.write_bytes(file.read_bytes()[:kept][::-1])
    with pytest.raises(NotBuiltError, match="built again"):
        opened(onnx(), cached())
    tensorrt.build(onnx(), cached())
    with opened(onnx(), cached()) as session:
        assert found(session.slots[0], ("red", 0, 0))


def test_the_cache_is_bounded_and_keeps_what_is_in_use(plug, onnx, cached, tmp_path):
    plug()
    tensorrt.build(onnx(), cached())
    for release in range(builder.KEPT_FILES + 2):
        for file in (tmp_path / "cache/tensorrt").iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
        opened(onnx(), cached()).thing.close()
        tensorrt.build(onnx(release=release), cached())
    assert len(list((tmp_path / "cache/tensorrt").iterdir())) == builder.KEPT_FILES
    first, *later = board.builds(tmp_path)
    assert not first["warm"]
    assert all(build["warm"] for build in later)


def test_a_failed_build_says_why_and_leaves_nothing(plug, onnx, cached, tmp_path):
    plug()
    with pytest.raises(BackendError, match="fixed batch of 2"):
        tensorrt.build(onnx(batch=2), cached())
    model = onnx()
    model.write_bytes(model.read_bytes().replace(b"Sigmoid", b"Unknown"))
    with pytest.raises(BackendError, match="cannot read it: In node 0"):
        tensorrt.build(model, cached())
    (tmp_path / "fault").write_text("fail")
    with pytest.raises(BackendError, match="build an engine: Could not find any implementation"):
        tensorrt.build(onnx(), cached())
    assert not list((tmp_path / "cache/tensorrt").iterdir())


def test_with_nowhere_to_keep_an_engine_none_is_asked_for(plug, onnx):
    plug()
    for cache_dir in (None, onnx() / "under a file"):
        with pytest.raises(BackendError, match="no writable folder") as refusal:
            opened(onnx(), Options(cache_dir=cache_dir))
        assert not isinstance(refusal.value, NotBuiltError)


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"version": "8.2.1.8"}, "older than 8.5; upgrade JetPack"),
        ({"import_error": "libnvinfer.so.10: no such file"}, "apt install nvidia-jetpack"),
        ({"import_error": "libnvdla_compiler.so: no such file"}, "nvidia-l4t-dla-compiler"),
        ({"cuda_modules": []}, 'pip install "cuda-python==12.6.*"'),
        ({"driver": "old"}, "older than the bindings.*cuda-python==12.6.*"),
        ({"driver": "missing"}, "libcuda.*--runtime nvidia"),
    ],
)
def test_open_and_diagnose_name_a_broken_installation(plug, onnx, cached, quirks, message):
    plug(**quirks)
    assert tensorrt.probe() is None
    with pytest.raises(BackendError, match=message) as refusal:
        opened(onnx(), cached())
    assert failures() == [str(refusal.value)]


def test_a_sound_board_is_described(plug, monkeypatch):
    plug()
    assert failures() == []
    assert [finding.detail for finding in tensorrt.diagnose()] == [
        "NVIDIA Jetson Orin NX, L4T 36.4.3",
        "this user may open the GPU",
        "TensorRT 10.3.0",
        "Orin, compute capability 8.7",
    ]
    assert tensorrt.health() == {"load_percent": 42.5, "clock_mhz": 918, "temperature_c": 51.25}
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
    assert "may not open /dev/nvmap; run `sudo usermod" in failures()[0]


def test_a_venv_that_hides_the_systems_packages_is_named(tmp_path):
    with plugged_in(board.install(tmp_path) | {"PYTHONPATH": ""}):
        (tmp_path / "root/usr/lib/python3.10/dist-packages/tensorrt").mkdir(parents=True)
        assert "--system-site-packages" in failures()[0]


def test_a_desktop_needs_a_gpu_and_the_package(plug, tmp_path):
    with plugged_in({"EDGE_AGENT_HOST_ROOT": str(tmp_path / "desktop")}):
        assert "no NVIDIA GPU" in tensorrt.probe()
        (tmp_path / "desktop/dev").mkdir(parents=True)
        (tmp_path / "desktop/dev/nvidia0").touch()
        assert "pip install tensorrt" in tensorrt.probe()
        assert tensorrt.health() == {}
    plug()
    shutil.rmtree(tmp_path / "root")
    (tmp_path / "desktop").rename(tmp_path / "root")
    assert tensorrt.probe() is None
    sys.modules["pynvml"] = SimpleNamespace(
        NVML_TEMPERATURE_GPU=0,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: "gpu",
        nvmlDeviceGetUtilizationRates=lambda handle: SimpleNamespace(gpu=70),
        nvmlDeviceGetTemperature=lambda handle, sensor: 61,
    )
    assert tensorrt.health() == {"load_percent": 70, "temperature_c": 61}
