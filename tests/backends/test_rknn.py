"""The RKNN backend computes what the network does on every core, or else names the fix."""

import contextlib
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest

from backends import rknn
from backends.contract import BackendError, NoRoomError, Options
from tests.doubles.chip.build import write_files
from tests.doubles.rknn import board
from tests.support import kit_answers
from tests.support.networks import exact_outputs, two_heads
from tests.support.on_board import on_board
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def plug(tmp_path):
    return partial(on_board, board, tmp_path)


@pytest.fixture
def model(tmp_path):
    return lambda **style: board.convert(two_heads(tmp_path / "net.onnx"), tmp_path, **style)


def opened(file, **settings):
    return contextlib.closing(rknn.open(file, Options(settings=settings)))


def failures():
    return [f"{finding.detail}; {finding.fix}" for finding in rknn.diagnose() if not finding.ok]


@pytest.mark.parametrize(
    ("soc", "style", "channels"),
    [
        ("rk3588", "int8", 21),
        ("rk3588", "int8", 7),
        ("rk3576", "float", 80),
        ("rk3566", "int8", 21),
    ],
)
def test_each_slot_gives_the_networks_outputs(plug, tmp_path, soc, style, channels):
    onnx = two_heads(tmp_path / "net.onnx", 80, 112, channels)  # rows are padded to 128
    pictures = np.random.default_rng(0).integers(0, 256, (4, 80, 112, 3), np.uint8)
    file = board.convert(onnx, tmp_path, style, soc, pictures)

    @plug(soc=soc)
    def _():
        with opened(file) as session:
            assert session.input[:3] == ((80, 112, 3), "uint8", "hwc")
            assert not session.slots[0].input.flags.c_contiguous
            assert len(session.slots) == board.CORES[soc]
            for slot, rgb in zip(session.slots * 4, pictures[..., ::-1], strict=False):
                slot.input[:] = rgb
                outputs = zip(session.outputs, slot.run(), exact_outputs(onnx, rgb), strict=True)
                for spec, raw, exact in outputs:
                    real = (raw.astype(float) - spec.zero) * spec.scale
                    error = spec.scale if style == "int8" else 2e-3
                    np.testing.assert_allclose(real, exact, atol=error)


@pytest.mark.parametrize(
    ("style", "pixels"),
    [("zoo", 3), ("float", 1.5), ("normalised", 5)],  # eight bits over 640 px are 2.5 px a step
)
def test_predict_finds_the_kits_objects(kit, twins, edge_agent, tmp_path, style, pixels):
    pictures, answers = kit_answers.expected(kit, "yolov8n", count=2)
    onnx = kit / "models/yolov8n/yolov8n.onnx"
    if style == "zoo":
        onnx = twins / "yolov8n-raw/model.onnx"
    calibration = [cv2.imread(str(picture)) for picture in pictures]
    file = board.convert(onnx, tmp_path / "model", style, "rk3568", calibration)
    (file.parent / "metadata.yaml").write_text("names: coco")
    run = edge_agent("predict", file.parent, *pictures, env=board.install(tmp_path, "rk3568"))
    assert run.returncode == 0, run.stderr
    assert run.stdout.count('"rknn"') == len(pictures)
    kit_answers.assert_within_quantisation(kit, run.stdout, answers, pixels)


def test_no_model_waits_behind_another_while_a_core_is_idle(plug, model, tmp_path):
    large = board.convert(two_heads(tmp_path / "large.onnx"), tmp_path)

    @plug()
    def _():
        with opened(large) as slow, opened(model()) as quick, ThreadPoolExecutor() as pool:
            (tmp_path / "fault").write_text("hang:large")
            try:
                pool.map(lambda slot: slot.run(), slow.slots[:2])
                wait_for(lambda: board.leaks()["jobs"] == 2)
                assert all(pool.submit(slot.run).result(PATIENCE) for slot in quick.slots)
            finally:
                (tmp_path / "fault").write_text("")


def test_a_failed_job_raises(plug, model, tmp_path):
    @plug()
    def _():
        with opened(model()) as session:
            (tmp_path / "fault").write_text("fail")
            with pytest.raises(BackendError, match=r"dmesg.*rknn_run: -1"):
                session.slots[0].run()


@pytest.mark.parametrize("short_of", ["weights", "buffers"])
def test_what_does_not_fit_is_refused_and_fits_once_another_is_closed(
    plug, model, tmp_path, short_of
):
    file = model()

    def outputs(session):
        session.slots[0].input[:] = 200
        return [array.tolist() for array in session.slots[0].run()]

    @plug(free_mb=0.5)
    def _():
        with opened(file) as first, opened(file) as second:
            before, held = outputs(second), board.leaks()
            if short_of == "weights":
                (tmp_path / "free-bytes").write_text("0")
            with pytest.raises(NoRoomError, match="close other models"):
                opened(file)
            assert (outputs(first), board.leaks()) == (before, held)
            (tmp_path / "free-bytes").write_text(str(2**19))
            first.close()
            with opened(file) as third:
                assert outputs(second) == outputs(third) == before


def test_files_that_cannot_run_are_refused_in_words(plug, model):
    other, file, choose = model(soc="rk3566"), model(), random.Random(0)
    whole = file.read_bytes()
    ends = [0, 10, 24, 63, 64, *(choose.randrange(len(whole) - 150) for _ in range(30))]
    ends.append(whole.rindex(b'{"target_platform"') - 9)  # all but the payload's last byte

    @plug()
    def _():
        with pytest.raises(BackendError, match="for the rk3566, and this is a rk3588; convert it"):
            opened(other)
        for content in [choose.randbytes(999), *(whole[:end] for end in ends)]:
            file.write_bytes(content)
            with pytest.raises(BackendError, match=r"damaged|truncated"):
                opened(file)


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"library": "1.4.0"}, "version 1.4.0, too old for today's converters; copy rknpu2/"),
        ({"driver": None}, "has no device node; boot Rockchip's own"),
    ],
)
def test_open_and_diagnose_name_a_broken_installation(plug, model, hardware, message):
    @plug(**hardware)
    def _():
        assert rknn.probe() is None
        with pytest.raises(BackendError, match=message) as refusal:
            opened(model())
        assert [f"{failure} (rknn_init: " in str(refusal.value) for failure in failures()] == [True]


def test_a_library_older_than_the_converter_is_blamed_for_a_refusal(plug, model, tmp_path):
    @plug(library="2.0.0")
    def _():
        (tmp_path / "fault").write_text("refuse")
        with pytest.raises(BackendError, match=r"2\.0\.0 is older than the model's converter"):
            opened(model())


def test_a_missing_library_is_named(plug, model, tmp_path):
    @plug(leak_free=False)
    def _():
        (tmp_path / "root/usr/lib/librknnrt.so").unlink()
        with pytest.raises(BackendError, match=r"cannot be loaded.*into /usr/lib") as refusal:
            opened(model())
        assert failures() == [str(refusal.value)]


def test_a_board_is_described(plug, tmp_path):
    root = tmp_path / "root"

    @plug()
    def _():
        assert failures() == []
        assert rknn.diagnose()[0].detail == "RK3588, NPU cores: 3"
        assert rknn.health() == {"load_percent": 40, "temperature_c": 51.5, "clock_mhz": 1000}
        write_files(root, {"/sys/kernel/debug/rknpu/version": "RKNPU driver: v0.8.2"})
        assert "0.8.2 is older than 0.9.2" in failures()[0]
        os.access = lambda *_: False  # root may open anything
        assert "usermod -aG render" in failures()[0]
        shutil.rmtree(root / "sys")
        assert rknn.health() == {}
        write_files(root, {"/sys/bus/platform/drivers/rocket/bind": ""})
        assert "mainline's `rocket` driver" in failures()[0]
        write_files(root, {"/proc/device-tree/compatible": "rockchip,rv1106\0"})
        assert "RV1106 does not work with librknnrt" in rknn.probe()
        write_files(root, {"/proc/device-tree/compatible": "rockchip,rk3328\0"})
        assert rknn.probe() == "no Rockchip NPU"
