"""An update that goes blind is refused, and one that only differs from the serving model is not."""

import dataclasses
import itertools

import cv2
import onnx
import pytest
from onnx import TensorProto, helper

from agent.config.requirements import requirements
from agent.config.sources import Source
from agent.models.discovery import find_candidates
from agent.protocol import ipc
from agent.vision.checks.recent_frames import MAX_FRAMES
from agent.vision.inference import loading
from agent.vision.worker.main import Worker
from backends.contract import NoRoomError
from tests.support.models import COLOURS, colour_detector, colour_picture
from tests.support.waiting import wait_for

RED = colour_picture(("red", 2, 2))
EMPTY = colour_picture()
BLIND = {"pixel_max": 0.01}
EVERYWHERE_RED = {"mean": [-2, 0, 0]}
NO_RED, NO_GREEN = ({"pixel_max": 1, "std": std} for std in ([100, 1, 1], [1, 100, 1]))
ROOM = 1 << 40


def line(*classes):
    return {"door": {"points": [[0.9, 0], [0.9, 1]], "classes": classes or None}}


def classifier(path, **metadata):
    """Its class is the picture's strongest colour."""
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["means"], axes=[2, 3], keepdims=0),
        helper.make_node("Constant", [], ["gain"], value_float=200.0),
        helper.make_node("Mul", ["means", "gain"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["output0"]),
    ]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 64, 64])
    scores = helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 3])
    graph = helper.make_graph(nodes, "colour", [images], [scores])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    metadata = {"task": "classify", "names": dict(enumerate(COLOURS)), "pixel_max": 1, **metadata}
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)


class Device:
    """A real worker, whose one source is a folder of pictures, a second apart."""

    def __init__(self, folder, pictures, keep_frames=True, **source):
        self.folder, self.reports, self.ids = folder, [], itertools.count(1)
        (folder / "pictures").mkdir()
        for number, picture in enumerate(pictures):
            cv2.imwrite(str(folder / f"pictures/{number}.png"), picture)
        sources = self.sources(**source)
        self.worker = Worker(ipc.Setup(sources, {}, 1, 60, 60, keep_frames), self.reports.append)

    def sources(self, **source):
        return {"cam": Source(url=str(self.folder / "pictures"), **{"pace": False} | source)}

    def configure(self, **source):
        request = ipc.Configure(self.sources(**source), id=next(self.ids))
        self.worker.handle(request)
        wait_for(lambda: ipc.Configured(id=request.id) in self.reports)

    def model(self, write=colour_detector, labels=COLOURS, **metadata):
        folder = self.folder / f"model{next(self.ids)}"
        folder.mkdir()
        write(folder / "model.onnx", names=dict(enumerate(labels)))
        (folder / "metadata.yaml").write_text(str(metadata))
        return find_candidates(folder, "onnxruntime")[0]

    def load(self, candidate, room=ROOM, **flags):
        request = ipc.Load(candidate, room, id=next(self.ids), **flags)
        self.worker.handle(request)
        return wait_for(lambda: self.find(lambda report: getattr(report, "id", 0) == request.id))

    def serve(self, candidate=None):
        """Returns once it has seen every picture."""
        self.serving = candidate or self.model()
        assert isinstance(self.load(self.serving), ipc.Loaded)
        ended = ipc.SourceChanged("cam", ipc.SourceState("ended"))
        wait_for(lambda: self.find(lambda report: report == ended))
        return self

    def update(self, candidate=None, **metadata):
        """The reason for a refusal, the note of a model that was not compared, or else `passed`."""
        answer = self.load(candidate or self.model(**metadata), compare=True)
        return answer.reason if isinstance(answer, ipc.Refused) else answer.note or "passed"

    def find(self, condition):
        return next(filter(condition, list(self.reports)), None)


@pytest.fixture
def device(tmp_path):
    devices = []

    def make(*arguments, **settings):
        devices.append(Device(tmp_path, *arguments, **settings))
        return devices[-1]

    yield make
    for made in devices:
        made.worker.close()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [({}, BLIND), ({"lines": line("red")}, {"color": "bgr"}), ({"lines": line()}, {"conf": 0.999})],
)
def test_a_blind_model_is_refused_and_a_good_one_passes(device, settings, fault):
    board = device([RED] * 2, **settings).serve()
    reason = board.update(**fault)
    assert "misses 1 of 1" in reason and "on cam, expected red" in reason
    assert "--no-compare" in reason
    assert "misses" in board.update(**fault), "the next file of the release is compared too"
    assert board.update(pixel_max=0.8) == "passed"
    assert "misses" in board.update(**fault), "a model that passed inherits the frames"


@pytest.mark.parametrize("keys", [{"tiles": "auto"}, {"crop": [5 / 7, 5 / 7, 1, 1]}])
def test_an_update_is_shown_the_tile_or_crop_that_the_serving_model_saw(device, keys):
    board = device([colour_picture(("red", 25, 25), size=224)] * 2, **keys).serve()
    assert "misses 1 of 1" in board.update(**BLIND)
    assert board.update() == "passed"


@pytest.mark.parametrize(
    "change", [{"lines": line("red")}, {"detect": {"conf": 0.5}}, {"max_fps": 3}, {"tiles": "auto"}]
)
def test_frames_outlast_new_settings(device, change):
    board = device([RED] * 2 + [EMPTY]).serve()
    board.configure(**change)
    assert "misses 1 of 1" in board.update(**BLIND)


@pytest.mark.parametrize(
    "change",
    [
        {"lines": line("green")},
        {"detect": {"conf": 0.95}},
        {"ignore": {"coat": {"polygon": [[0.6, 0.6], [1, 0.6], [1, 1], [0.6, 1]]}}},
    ],
)
def test_frames_are_judged_by_the_settings_in_force(device, change):
    picture, crop = colour_picture(("red", 10, 10), size=128), [0.5, 0.5, 1, 1]
    picture[80:88, 80:88, 2] = 200
    board = device([picture] * 2, crop=crop).serve()
    board.configure(crop=crop, **change)
    assert board.load(board.serving, compare=True).uncompared
    board.configure(crop=crop)
    assert "misses 1 of 1" in board.update(**BLIND)


def test_frames_outlast_a_long_empty_scene(device):
    assert "misses" in device([RED] * 2 + [EMPTY] * 100).serve().update(**BLIND)


@pytest.mark.parametrize("pictures", [[EMPTY] * 3, [EMPTY, RED, EMPTY, RED, EMPTY]])
def test_an_empty_scene_or_a_flicker_is_nothing_to_compare_with(device, pictures):
    assert device(pictures).serve().update(**BLIND).startswith("not compared: there is no")


def test_what_stands_still_counts_once_and_frames_are_limited(device):
    coat = [colour_picture(("green", 6, 6))] * 40
    visitors = [colour_picture(("red", 2 * (n // 4), 2 * (n % 4))) for n in range(12)]
    board = device(coat + visitors + coat).serve()
    assert f"of {MAX_FRAMES} things" in board.update(**BLIND)
    assert board.update(**NO_GREEN) == "passed"


def test_a_doubtful_object_may_be_missed_by_a_model_that_finds_the_rest(device):
    picture = colour_picture(("red", 2, 2), ("green", 6, 6))
    picture[16:24, 16:24, 2] = 180
    board = device([picture] * 2, lines=line("red")).serve()
    assert "misses" in board.update(**BLIND)
    assert "serving model's mistake" in board.update(**NO_RED)


def test_only_the_labels_that_are_counted_matter(device):
    picture = colour_picture(("red", 2, 2), *(("green", 6, n) for n in (0, 2, 4)))
    board = device([picture] * 2, lines=line("red")).serve()
    assert "misses 1 of 1" in board.update(**NO_RED)
    assert board.update(**NO_GREEN) == "passed"


def test_labels_that_the_candidate_lacks_are_left_out(device):
    board = device([colour_picture(("red", 2, 2), ("green", 6, 6))] * 2).serve()
    assert "misses 1 of 1" in board.update(labels=["red", "b", "c"], **BLIND)
    assert board.update(labels=["a", "b", "c"]).startswith("not compared: it does not look")


def test_a_serving_model_that_is_sure_of_nonsense_is_no_measure(device):
    board = device([RED] * 3)
    board.serve(board.model(**EVERYWHERE_RED))
    assert "even in an empty picture" in board.update()


def test_frames_outlast_their_model_being_unloaded_for_room(device):
    board = device([RED] * 2).serve()
    refusal = board.load(board.model(**BLIND), room=1 << 20, compare=True)
    assert "misses" in refusal.reason and any(isinstance(r, ipc.Unloaded) for r in board.reports)
    assert "misses" in board.update(**BLIND)
    assert board.load(board.serving).note is None
    assert "misses" in board.update(**BLIND)


def test_a_rolled_back_model_takes_its_frames_with_it(device):
    board = device([RED] * 2)
    board.serve(board.model(color="bgr"))
    assert board.load(board.model()).note is None
    assert board.update().startswith("not compared")


def test_classifiers_are_compared_with_classifiers(device):
    board = device([RED] * 2)
    board.serve(board.model(classifier))
    assert "expected red" in board.update(board.model(classifier, color="bgr"))
    assert board.update(board.model(classifier, pixel_max=0.9)) == "passed"
    assert board.update().startswith("not compared: it does not look")


def test_an_update_must_give_boxes_where_there_are_lines(device):
    board = device([EMPTY], lines=line()).serve()
    required = [requirements("default", {"cam": Source(url="0", lines=line())})]
    refusal = board.load(board.model(classifier), required=required)
    assert refusal.kind == "unsuited" and "`lines.door` needs boxes" in refusal.reason
    assert isinstance(board.load(board.model(classifier)), ipc.Loaded)


def test_no_frames_are_kept_unless_asked_for(device):
    board = device([RED] * 2, keep_frames=False).serve()
    assert board.update(**BLIND) == "not compared: this device keeps no frames"


def test_a_model_too_large_for_an_unused_chip_unloads_the_cpus_only_once(device, monkeypatch):
    board, real = device([RED]).serve(), loading.load
    large = dataclasses.replace(board.model(), backend="nnie")

    def load(candidate, *arguments):
        if candidate == large:
            raise NoRoomError("MMZ is full")
        return real(candidate, *arguments)

    monkeypatch.setattr(loading, "load", load)
    for _ in range(3):
        assert board.load(large, pinned=True).kind == "failed"
        assert isinstance(board.load(board.serving), ipc.Loaded)
    assert sum(isinstance(report, ipc.Unloaded) for report in board.reports) == 1
