"""`sample` fills a folder with distinct, labelled frames that the other commands can use."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml

from agent.errors import AgentError
from agent.fleet.requests import SilentError
from agent.fleet.sample import camera, gather
from agent.fleet.sample.camera import Example, Preview
from agent.fleet.sample.folder import SampleFolder
from agent.workbench.accuracy.yolo import read_yolo
from tests.support.models import colour_picture
from tests.support.waiting import wait_for

JPEG = cv2.imencode(".jpg", colour_picture())[1].tobytes()


def example(names=("cat", "dog"), label="dog", top_class=None):
    labels = [(label, [0.5, 0.5, 0.25, 0.1])] if names else []
    return Example(JPEG, list(names), labels, None, top_class)


@pytest.fixture
def filming(daemon):
    """A device whose 1280 px camera shows a red cell in three places in turn."""
    (frames := daemon.folder / "frames").mkdir()
    noise = np.random.default_rng(0).integers(0, 8, (1280, 1280, 3), np.uint8)
    for column in range(3):
        large = colour_picture(("red", 1, column)).repeat(20, 0).repeat(20, 1)
        cv2.imwrite(str(frames / f"{column}.jpg"), cv2.add(large, noise))
    source = daemon.source(url=str(frames), max_fps=3, snapshots="request", snapshots_full=True)
    daemon.configure(sources={"door": source, "private": daemon.source(max_fps=1)})
    daemon.start().next_result(source="door")
    return daemon


@pytest.mark.faults
def test_from_a_device_to_val_and_canary(filming, broker, edge_agent, tmp_path):
    def sample(source, count):
        flags = "--device", "d1", "--broker", broker.url, "--output", site, "--over", "1s"
        return edge_agent("sample", *flags, "--source", source, "--count", count)

    site = tmp_path / "site"
    assert "set sources.private.snapshots" in sample("private", 1).stderr
    assert "holds 1 " in sample("door", 1).stdout
    resumed = sample("door", 5)
    assert "holds 3 " in resumed.stdout
    assert "near repeats" in resumed.stdout
    pictures = read_yolo(site / "data.yaml", "val").pictures
    for file, (label,) in pictures.items():
        pixels = cv2.imread(str(file))
        assert pixels.shape == (1280, 1280, 3)
        left, top = (round(1280 * side) for side in label.box[:2])
        assert pixels[top + 80, left + 80, 2] > 240
    assert [site / line for line in (site / "pictures.txt").read_text().split()] == list(pictures)
    report = json.loads(edge_agent("val", filming.model, site, "--json").stdout)
    assert (report["map50"], report["model_labelled"]) == (1, True)
    packed = edge_agent("model", "pack", filming.model, "--canary", site, "-o", tmp_path / "b.tgz")
    assert packed.returncode == 0, packed.stderr


def test_whole_frames_leave_only_while_they_are_allowed(filming):
    def fetch(**fields):
        request = {"id": "me", "source": "door", "tag": (tag := time.monotonic_ns()), **fields}
        filming.heard.publish(filming.topic("cmd", "sample"), request)
        return filming.wait("reply/me", lambda reply: reply["tag"] == tag)

    sample = fetch()["sample"]
    assert (sample["whole_size"], sample["objects"]) == (True, 1)
    first = fetch(picture=sample["picture"])
    assert first["items"][3] == {"label": pytest.approx([0, 0.19, 0.1875, 0.125, 0.125], abs=0.13)}
    assert "no longer held" in fetch(picture="another")["error"]
    assert "`after`" in fetch(picture=sample["picture"], after="x")["error"]

    filming.settings["sources"]["door"]["snapshots_full"] = False
    filming.configure()
    filming.process.send_signal(signal.SIGHUP)
    # A reload renews the connection, and a request that is sent meanwhile is lost.
    wait_for(lambda: filming.log.count('"connected"') == 2)
    filming.next_result()
    assert not fetch(picture=sample["picture"])["ok"]
    assert wait_for(lambda: fetch().get("sample"))["whole_size"] is False


class ScriptedCamera:
    """Shows each (scene, uncertainty) once, and the last for ever."""

    device, source = "d1", "door"

    def __init__(self, *frames):
        self.frames, self.downloaded = list(frames), []

    async def preview(self):
        await asyncio.sleep(0.001)
        frame = self.frames.pop(0) if len(self.frames) > 1 else self.frames[0]
        if isinstance(frame, Exception):
            raise frame
        thumbnail = np.zeros((36, 64), np.uint8)
        thumbnail[frame[0]] = 200
        return Preview(str(frame[0]), True, thumbnail, 1, frame[1])

    async def download(self, preview):
        self.downloaded.append(preview.picture)
        return example([preview.picture], preview.picture)


def kept(folder, scripted, plan):
    asyncio.run(gather.Sampler(scripted, SampleFolder(folder), plan, print).run())
    dataset = read_yolo(folder / "data.yaml", "val")
    return [dataset.names[label.class_id] for (label,) in dataset.pictures.values()]


def test_repeats_are_never_downloaded_and_an_outage_is_waited_out(tmp_path):
    scripted = ScriptedCamera((1, 0), (1, 0), SilentError("it is offline"), (1, 0), (2, 0))
    assert kept(tmp_path, scripted, gather.Plan(2, 0, False)) == scripted.downloaded == ["1", "2"]


@pytest.mark.parametrize(("uncertain", "chosen"), [(False, "1"), (True, "2")])
def test_the_most_uncertain_frame_is_preferred_if_asked(tmp_path, uncertain, chosen):
    scripted = ScriptedCamera((1, 0.2), (2, 0.9), (3, 0.5))
    assert kept(tmp_path, scripted, gather.Plan(1, 0.8, uncertain)) == [chosen]


def test_noise_exposure_and_a_clock_do_not_make_a_frame_new():
    scene, seen = np.tile(np.arange(64, dtype=np.uint8) * 2, (36, 1)), gather.SeenFrames()
    seen.add(scene, 0)
    same = scene + np.random.default_rng(0).integers(20, 30, scene.shape, np.uint8)
    same[0, :3] = 255
    assert seen.repeats(same, 0)
    assert not seen.repeats(same, 1)
    same[20:24, 10:12] = 255
    assert not seen.repeats(same, 0)


def test_classes_keep_their_ids_when_the_model_changes(tmp_path):
    folder = SampleFolder(tmp_path)
    folder.add("d1", "a", example())
    folder.add("d1", "b", example(["dog", "no"], "dog"))
    dataset = read_yolo(tmp_path / "data.yaml", "val")
    assert dataset.names == {0: "cat", 1: "dog", 2: "no"}
    assert [label.class_id for (label,) in dataset.pictures.values()] == [1, 1]
    assert len(folder.pictures("d1", "a")) == 1


def test_a_devices_words_stay_inside_the_folder(tmp_path):
    file = SampleFolder(tmp_path / "site").add("d1", "../..", example((), top_class="../up"))
    assert file.parent == tmp_path / "site/images/___up"


def test_corrected_labels_are_not_mixed_with_a_models(tmp_path):
    (tmp_path / "data.yaml").write_text(yaml.safe_dump({"val": "images", "model_labelled": False}))
    with pytest.raises(AgentError, match="another --output"):
        SampleFolder(tmp_path)


def test_a_slow_link_rests_for_as_long_as_it_worked(monkeypatch):
    clock, asked = [0.0], []

    class Link:
        async def ask(self, device, command, **fields):
            asked.append(clock[0])
            clock[0] += 0.01 if len(asked) < 3 else 1.5
            return {"items": [{"jpeg": "/9j/"}], "next": 1 if len(asked) < 5 else None}

    async def sleep(seconds):
        clock[0] += max(seconds, 0)

    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(camera, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(camera.Camera(Link(), "d1", "door").download(Preview("p", True, None, 0, 0)))
    assert np.diff(asked) == pytest.approx([0.25, 0.25, 3, 3])
