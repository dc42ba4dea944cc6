"""The Hailo backend drives HailoRT as it must be driven, and names the fix when it cannot."""

import contextlib
import os
import random
import shutil
import struct
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from agent.errors import AgentError
from agent.vision.inference.loading import load_best
from agent.vision.sources.frames import BgrPicture
from backends import hailo
from backends.contract import BackendError, NoRoomError, Options
from backends.hailo import hef, nms
from decoders.results import Thresholds
from tests.doubles.hailo import board
from tests.support.in_process import plugged_in
from tests.support.models import colour_detector, colour_picture
from tests.support.waiting import wait_for

SCORE = pytest.approx(0.982, abs=0.001)
BOARDS = [
    {"chip": "hailo8l", "version": "4.20.0"},
    {"chip": "hailo8", "version": "4.23.0"},
    {"chip": "hailo10h", "version": "5.2.0", "node": "h1x-0"},
]


@pytest.fixture
def plug(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **quirks: stack.enter_context(plugged_in(board.install(tmp_path, **quirks)))
        assert not any(board.leaks().values()), board.leaks()
        assert board.deadlocks() == []


@pytest.fixture
def compile_hef(tmp_path):
    source = colour_detector(tmp_path / "colours.onnx")
    return lambda folder="out", **style: board.convert(source, tmp_path / folder, **style)


def opened(file, **options):
    return contextlib.closing(hailo.open(file, Options(**options)))


def found(slot, *cells):
    slot.input[:] = colour_picture(*cells)[..., ::-1]
    (rows,) = slot.run()
    return sorted(rows[rows.any(1)].tolist())


def failures():
    return [f"{finding.detail}; {finding.fix}" for finding in hailo.diagnose() if not finding.ok]


@pytest.mark.parametrize("setup", BOARDS, ids=lambda setup: setup["version"])
def test_nms_comes_as_rows_in_pixels(plug, compile_hef, setup):
    plug(**setup)
    assert hailo.probe() is None
    with opened(compile_hef(arch=setup["chip"])) as session:
        slot = session.slots[0]
        assert session.metadata == {"head": "rows", "nc": 3}
        assert found(slot, ("red", 1, 2), ("blue", 5, 0), ("blue", 7, 7)) == [
            [0, 40, 8, 48, SCORE, 2],
            [16, 8, 24, 16, SCORE, 0],
            [56, 56, 64, 64, SCORE, 2],
        ]
        assert found(slot, ("green", 0, 0)) == [[0, 0, 8, 8, SCORE, 1]]
        assert found(slot) == []
        assert hailo.health() == {"temperature_c": 48.5}
    assert hailo.health() == {}


def test_the_users_threshold_replaces_the_compiled_one(plug, compile_hef):
    plug()
    with opened(compile_hef(), conf=0.1) as low, opened(compile_hef(), conf=0.25) as usual:
        for session in (low, usual):
            session.slots[0].input[:] = 0
            session.slots[0].input[:8, :8, 0] = 115  # scores 0.18
        assert low.slots[0].run()[0][0, 4] == pytest.approx(0.18, abs=0.01)
        assert not usual.slots[0].run()[0].any()


def test_the_models_own_conf_reaches_hailorts_nms(plug, compile_hef):
    plug()
    file, faint = compile_hef(), np.zeros((64, 64, 3), np.uint8)
    faint[:8, :8, 2] = 115  # scores 0.18
    file.with_name("metadata.yaml").write_text("conf: 0.1")
    with contextlib.closing(load_best(file)) as model:
        assert len(model.lanes[0].infer(BgrPicture(faint), Thresholds(model.conf))) == 1


def test_the_best_rows_are_kept_when_there_are_too_many():
    scores = np.random.default_rng(0).permutation(400).reshape(4, 100) / 400
    buffer = np.concatenate(
        [[100, *np.ravel([[0.1, 0.2, 0.3, 0.4, score] for score in row])] for row in scores]
    ).astype(np.float32)
    rows = nms.Rows(buffer, classes=4, height=100, width=200)
    rows.unpack()
    assert rows.array[:, 4] == pytest.approx(np.arange(399, 99, -1) / 400)
    assert rows.array[0] == pytest.approx([40, 10, 80, 30, 399 / 400, scores.max(1).argmax()])


@pytest.mark.parametrize("count", [-1, 0.5, 101, np.nan, np.inf])
def test_a_corrupt_count_is_a_failed_frame(count):
    buffer = np.zeros(2 * 501, np.float32)
    buffer[1] = count
    with pytest.raises(BackendError, match="boxes of one class"):
        nms.Rows(buffer, 2, 64, 64).unpack()


def test_outputs_keep_their_native_type_and_the_compilers_order(plug, compile_hef):
    def three_outputs(description):
        (output,) = description["outputs"]
        description["outputs"] = [
            {**output, "name": "b", "type": "uint8", "scale": 0.5, "zero": 10.0},
            {**output, "name": "c", "type": "uint16", "scale": 0.001, "zero": 0.0},
            {**output, "name": "a"},  # quantised by channel
        ]

    plug(version="4.20.0")
    with opened(board.edit(compile_hef(nms=False), three_outputs)) as session:
        arrays = session.slots[0].run()
        assert [spec.name for spec in session.outputs] == ["b", "c", "a"]
        assert [array.dtype.name for array in arrays] == ["uint8", "uint16", "float32"]
        for spec, array in zip(session.outputs, arrays, strict=True):
            assert spec.dtype == array.dtype
            assert (array[0, :3] - spec.zero) * spec.scale == pytest.approx([4, 12, 20])


@pytest.mark.parametrize(("queue", "asked", "slots"), [(8, None, 3), (2, None, 2), (8, 5, 5)])
def test_slots_run_at_once_within_the_queue(plug, compile_hef, queue, asked, slots):
    def keeps_its_own(column):
        slot = session.slots[column]
        return all(found(slot, ("red", 0, column))[0][0] == 8 * column for _ in range(20))

    plug(queue=queue)
    with opened(compile_hef(), settings={"slots": asked}) as session, ThreadPoolExecutor() as pool:
        assert len(session.slots) == slots
        assert all(pool.map(keeps_its_own, range(slots)))


@pytest.mark.parametrize("setup", BOARDS[1:], ids=lambda setup: setup["version"])
def test_a_failed_job_raises(plug, compile_hef, tmp_path, setup):
    plug(**setup)
    with opened(compile_hef(arch=setup["chip"])) as session:
        (tmp_path / "fault").write_text("fail")
        with pytest.raises(BackendError, match=r"77.*power supply"):
            session.slots[0].run()
        assert hailo.health() == {}


def test_a_job_that_never_ends_times_out(plug, compile_hef, tmp_path, monkeypatch):
    plug()
    monkeypatch.setattr("backends.hailo.session.TIMEOUT_MS", 50)
    with opened(compile_hef()) as session:
        (tmp_path / "fault").write_text("hang")
        with pytest.raises(BackendError, match="stopped answering"):
            session.slots[0].run()


@contextlib.contextmanager
def kept_busy(sessions):
    """Runs every slot without a pause. Gives the number of frames that each has finished."""
    slots = [slot for session in sessions for slot in session.slots]
    frames, stop = [0] * len(slots), threading.Event()

    def run(index):
        while not stop.is_set():
            slots[index].run()
            frames[index] += 1

    with ThreadPoolExecutor(len(slots)) as pool:
        runs = [pool.submit(run, index) for index in range(len(slots))]
        try:
            yield frames
        finally:
            stop.set()
        for finished in runs:
            finished.result()


def test_a_10h_is_asked_nothing_while_any_models_frame_is_in_flight(plug, compile_hef):
    plug(chip="hailo10h")
    file, wrong = compile_hef(arch="hailo10h", replay_ms=2), compile_hef("other", arch="hailo8")
    with opened(file) as people, opened(file) as cars, kept_busy([people, cars]) as frames:
        wait_for(lambda: all(frames))
        with opened(file) as newcomer:
            assert newcomer.slots[0].run()[0].any()
        with pytest.raises(BackendError, match="use one compiled for hailo10h"):
            opened(wrong)
        assert hailo.health() == {"temperature_c": 48.5}
        before = max(frames)
        wait_for(lambda: min(frames) > before)
    assert board.deadlocks() == []


def test_a_frame_that_hangs_does_not_hold_up_the_health_report(plug, compile_hef, tmp_path):
    plug(chip="hailo10h")
    with opened(compile_hef(arch="hailo10h")) as session, ThreadPoolExecutor() as pool:
        (tmp_path / "fault").write_text("hang")
        frame = pool.submit(session.slots[0].run)
        wait_for(lambda: hailo.health() == {})
        (tmp_path / "fault").unlink()
        frame.result()
        assert found(session.slots[0], ("red", 0, 0))


@pytest.mark.parametrize("setup", BOARDS[1:], ids=lambda setup: setup["version"])
def test_nms_on_the_chip_keeps_its_compiled_thresholds(plug, compile_hef, setup):
    plug(**setup)
    file = board.edit(compile_hef(arch=setup["chip"]), lambda hef: hef.update(nms_on_chip=True))
    with contextlib.ExitStack() as stack, pytest.raises(NoRoomError):  # and never another error
        while True:
            session = stack.enter_context(opened(file))
            assert found(session.slots[0], ("red", 1, 2)) == [[16, 8, 24, 16, SCORE, 0]]


def test_the_class_ids_of_an_argmax_are_not_scaled(plug, compile_hef):
    def with_argmax(description):
        (output,) = description["outputs"]
        argmax = {"name": "net/argmax1", "shape": output["shape"][:1], "argmax": True}
        description["outputs"] = [{**output, **argmax, "type": "uint8", "scale": 0.5, "zero": 9.0}]

    plug()
    with opened(board.edit(compile_hef(nms=False), with_argmax)) as session:
        (spec,), (ids,) = session.outputs, session.slots[0].run()
        assert (spec.dtype, spec.scale, spec.zero) == ("uint8", 1, 0)
        assert ids[0] == 7  # the first cell of the last column has the largest x


def test_labels_are_checked_against_the_classes_of_the_nms(plug, compile_hef):
    plug()
    file = compile_hef(zoo=True)
    file.with_name("labels.txt").write_text("a\nb\nc\nd\ne\nf\n")
    with pytest.raises(AgentError, match="3 classes"):
        load_best(file)


@pytest.mark.parametrize("chip", ["hailo8", "hailo10h"])
def test_a_second_process_gets_the_chip_only_if_both_share_it(plug, compile_hef, chip):
    plug(chip=chip)
    file = compile_hef(arch=chip, replay_ms=1)
    script = (
        "import sys, pathlib; from backends import contract, hailo; "
        "hailo.open(pathlib.Path(sys.argv[1]), contract.Options(settings={'shared': True})).close()"
    )

    def second():
        return subprocess.run([sys.executable, "-c", script, file], capture_output=True, text=True)

    with opened(file):
        assert "the chip is in use" in second().stderr
    with opened(file, settings={"shared": True}):
        assert second().returncode == 0


def test_sharing_without_the_service_says_to_start_it(plug, compile_hef, tmp_path):
    plug(chip="hailo8")
    file = compile_hef(arch="hailo8")
    (tmp_path / "fault").write_text("no service")
    with (
        pytest.raises(BackendError, match="enable --now hailort"),
        opened(file, settings={"shared": True}),
    ):
        pass


@pytest.fixture
def named_hef(tmp_path):
    def convert(name, chip="hailo8l", **description):
        file = board.convert(colour_detector(tmp_path / f"{name}.onnx"), tmp_path, chip)
        return board.edit(file, lambda content: content.update(description))

    return convert


def serves(session):
    return found(session.slots[-1], ("red", 1, 2)) == [[16, 8, 24, 16, SCORE, 0]]


def test_models_take_turns_frame_by_frame(plug, named_hef, tmp_path):
    plug()
    with opened(named_hef("a")) as a, opened(named_hef("b")) as b, ThreadPoolExecutor(4) as pool:
        chip = sys.modules["hailo_platform._chip"]
        (tmp_path / "fault").write_text("busy")
        runs = [pool.submit(slot.run) for slot in a.slots]
        wait_for(lambda: chip.scheduler.history and a._model._pipeline.in_flight == 3)
        runs.append(pool.submit(b.slots[0].run))
        wait_for(lambda: chip.scheduler.waiting() == 2)
        (tmp_path / "fault").unlink()
        assert all(run.result() for run in runs)
        assert "".join(chip.scheduler.history) == "abaa"
        assert board.leaks()["vdevices"] == 1


def test_a_model_that_fails_or_is_closed_leaves_the_others(plug, named_hef, tmp_path):
    plug()
    with opened(named_hef("first")) as first, opened(named_hef("second")) as second:
        (tmp_path / "fault").write_text("fail:first")
        with pytest.raises(BackendError):
            first.slots[0].run()
        assert serves(second)
        first.close()
        assert serves(second)


@pytest.mark.parametrize(("chip", "swaps"), [("hailo8", 33), ("hailo10h", 14)])
def test_one_model_is_swapped_past_the_chips_limit_while_another_runs(plug, named_hef, chip, swaps):
    plug(chip=chip)
    with opened(named_hef("other", chip, nms_on_chip=True)) as other:
        serving = hailo.open(named_hef("first", chip), Options())
        with kept_busy([other]):
            for number in range(swaps):
                old, serving = serving, hailo.open(named_hef(f"v{number}", chip), Options())
                assert serves(old)
                old.close()
        assert serves(other)
        assert serves(serving)
        serving.close()


def test_one_model_too_many_is_refused(plug, named_hef):
    plug(chip="hailo10h")
    file = named_hef("a", "hailo10h")
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(opened(file)) for _ in range(7)]
        with pytest.raises(NoRoomError, match="at most 7 models"):
            opened(file)
        sessions.pop().close()
        assert all(map(serves, [stack.enter_context(opened(file)), *sessions]))


def test_what_does_not_fit_is_refused_and_fits_once_another_is_closed(plug, named_hef):
    plug(free_mb=100)
    small, old, new = (named_hef(f"mb{size}", megabytes=size) for size in (30, 50, 60))
    with opened(small) as other:
        loaded = weakref.ref(other._model)
        with opened(old) as predecessor:
            for _ in range(2):
                with pytest.raises(NoRoomError, match="no memory left"):
                    opened(new)
            assert serves(predecessor)
        assert loaded()  # a refusal costs the others no reload
        with opened(new) as successor:
            assert serves(successor)
            assert serves(other)


def test_a_model_whose_file_was_replaced_is_not_loaded_again_from_it(plug, named_hef):
    plug(free_mb=2)
    with opened(named_hef("a")) as serving:
        hailo.open(named_hef("b"), Options()).close()
        named_hef("a", nms_on_chip=True)
        with pytest.raises(NoRoomError):
            opened(named_hef("c"))
        assert serves(serving)


def test_a_model_that_cannot_be_loaded_again_fails_its_frames(plug, named_hef, tmp_path):
    plug(free_mb=2)
    with opened(named_hef("a")) as serving:
        hailo.open(named_hef("b"), Options()).close()
        (tmp_path / "fault").write_text("refuse")
        with pytest.raises(BackendError, match="74"):
            opened(named_hef("c"))
        with pytest.raises(BackendError, match=r"could not be loaded again.*74"):
            serving.slots[0].run()


def test_no_memory_is_no_room(plug, compile_hef):
    plug(configure_status=81)
    with pytest.raises(NoRoomError, match="CMA"):
        opened(compile_hef())


def test_a_named_device_keeps_its_scheduler(plug, compile_hef):
    plug()
    with opened(compile_hef(), settings={"device_id": "0001:01:00.0"}) as session:
        assert found(session.slots[0], ("red", 0, 0))
    with pytest.raises(BackendError, match="hailortcli scan"):
        opened(compile_hef(), settings={"device_id": "first"})


@pytest.mark.parametrize(
    ("version", "message"),
    [("4.23.0", "was compiled for hailo8;"), ("4.20.0", "or compiled for another chip;")],
)
def test_a_file_for_another_chip_leaves_the_serving_one_alone(plug, compile_hef, version, message):
    plug(version=version)
    with opened(compile_hef()) as serving:
        with pytest.raises(BackendError, match=f"{message} use one compiled for hailo8l"):
            opened(compile_hef("other", arch="hailo8"), metadata={"hailo_arch": "hailo8"})
        assert found(serving.slots[0], ("red", 0, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda hef: hef["inputs"][0].update(order="NV12", shape=[32, 64, 3]), "for RGB"),
        (lambda hef: hef["inputs"][0].update(shape=[64, 64, 4]), "for RGB"),
        (lambda hef: hef["inputs"].append({"name": "depth"}), "2 inputs"),
        (lambda hef: hef["outputs"][0].update(order="HAILO_NMS_WITH_BYTE_MASK"), "for masks"),
    ],
)
def test_models_that_cannot_be_fed_or_read_are_refused(plug, compile_hef, change, message):
    plug()
    with pytest.raises(BackendError, match=message):
        opened(board.edit(compile_hef(), change))


def test_the_page_size_fault_of_a_pi_5_is_named(plug, compile_hef):
    plug(configure_status=8)
    with pytest.raises(BackendError, match="force_desc_page_size=4096"):
        opened(compile_hef())


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"driver": None}, "hailo_pci driver is not loaded; run `sudo apt install dkms hailo-all`"),
        ({"driver": "4.21.0"}, "HailoRT 4.23.0 does not match driver 4.21.0; run"),
        ({"chip": "hailo10h", "version": "4.23.0"}, "does not drive a Hailo-10H.*hailo-h10-all"),
        ({"import_error": "libhailort.so.4.23.0: no such file"}, "libhailort.*apt install"),
    ],
)
def test_open_and_diagnose_name_a_broken_installation(plug, compile_hef, quirks, message):
    plug(**quirks)
    assert hailo.probe() is None
    with pytest.raises(BackendError, match=message) as refusal:
        opened(compile_hef())
    assert failures() == [str(refusal.value)]


def test_a_sound_board_is_described(plug):
    plug(chip="hailo8")
    assert failures() == []
    assert hailo.diagnose()[-1].detail == "HAILO8, firmware 4.23.0"


def test_a_busy_chip_names_its_user(plug, compile_hef, tmp_path):
    plug()
    (tmp_path / "fault").write_text("refuse")
    process = tmp_path / "root/proc/1"
    (process / "fd").mkdir(parents=True)
    (process / "fd/7").symlink_to("/dev/hailo0")
    (process / "comm").write_text("rpicam-hello\n")
    with pytest.raises(BackendError, match=r"in use by rpicam-hello \(process 1\)") as refusal:
        opened(compile_hef())
    assert failures() == [str(refusal.value)]


def test_numpy_2_under_an_old_binding_is_named(plug, compile_hef, monkeypatch):
    plug(version="4.20.0", needs_numpy_1=True)
    monkeypatch.setattr(np, "__version__", "2.2.4")
    with pytest.raises(BackendError, match="numpy<2"), opened(compile_hef()) as session:
        session.slots[0].run()  # and so it is closed while the error is alive
    assert "numpy<2" in failures()[0]
    monkeypatch.setattr(np, "__version__", "1.24.2")
    assert failures() == []


@pytest.mark.parametrize(
    ("requires", "refused"),
    [
        ("numpy<2", True),
        ("numpy (==1.23.3)", True),
        ('numpy<2; python_version < "3.99"', True),
        ('numpy<2; python_version < "3.9"', False),
        ("numpy", False),
        (None, False),
    ],
)
def test_the_installed_package_says_which_numpy_it_needs(plug, monkeypatch, requires, refused):
    plug(version="4.23.0", requires=requires)
    monkeypatch.setattr(np, "__version__", "2.2.4")
    assert ["numpy<2" in failure for failure in failures()] == [True] * refused


def test_a_venv_that_hides_the_systems_packages_is_named(tmp_path):
    with plugged_in(board.install(tmp_path) | {"PYTHONPATH": ""}):
        assert "apt install dkms hailo-all" in failures()[0]
        (tmp_path / "root/usr/lib/python3/dist-packages/hailo_platform").mkdir(parents=True)
        assert "--system-site-packages" in failures()[0]


def test_a_node_that_is_locked_or_missing_is_named(plug, tmp_path, monkeypatch):
    plug()
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
    assert "may not open /dev/hailo0" in failures()[0]
    assert 'KERNEL=="hailo*", GROUP="video"' in failures()[0]
    (tmp_path / "root/dev/hailo0").unlink()
    assert "--device /dev/hailo0" in failures()[0]


@pytest.mark.parametrize(
    ("chip", "name"), [("hailo8l", "yolov6n_h8l.hef"), ("hailo10h", "yolov8m_h10.hef")]
)
def test_the_default_model_is_a_detector_for_this_chip(plug, tmp_path, chip, name):
    plug(chip=chip)
    assert hailo.default_model() is None
    models = tmp_path / "root/usr/share/hailo-models"
    models.mkdir(parents=True)
    for stem in ("yolov8s_h8", "yolov8s_pose_h8l_pi", "yolov6n_h8l", "yolov8m_h10"):
        (models / f"{stem}.hef").touch()
    script = (
        "import sys; from backends import hailo; "
        "print(hailo.default_model().name, {'numpy', 'hailo_platform'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{name} set()\n"
    shutil.rmtree(tmp_path / "root/sys/bus")  # as in some containers
    assert hailo.default_model() == models / name
    (tmp_path / "root/dev/hailo0").unlink()
    assert hailo.default_model() is None
    assert "no Hailo chip" in hailo.probe()


@pytest.mark.parametrize(
    "header",
    [
        struct.pack(">II20x", 0, 100),
        struct.pack(">II4xQ4x", 1, 40, 60),
        struct.pack(">II8xQ16x", 2, 40, 60),
        struct.pack(">II8xQ4xQ16x", 3, 40, 50, 10),
    ],
    ids=range(4),
)
def test_a_file_cut_short_is_told_by_its_header(tmp_path, header):
    file = tmp_path / "model.hef"
    file.write_bytes(hef.MAGIC + header + bytes(100))
    hef.check(file)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(BackendError, match="truncated"):
        hef.check(file)


def test_damaged_files_are_refused_in_words(plug, compile_hef):
    plug()
    file, choose = compile_hef(), random.Random(0)
    whole = file.read_bytes()
    for _ in range(100):
        damaged = bytearray(whole[: choose.choice([choose.randrange(1, 80), len(whole)])])
        damaged[choose.choice([0, 3, 8, 11, 20, 44]) % len(damaged)] ^= 0xFF
        file.write_bytes(damaged)
        with pytest.raises(BackendError, match=r"damaged|truncated"):
            opened(file)
