"""An audit of a video is exact at its clips' edges, and serves as a test set."""

import pytest
import yaml

from agent.errors import SettingsError
from agent.fleet.audit.folder import Audit, Folder, write
from agent.fleet.audit.offline import record_video, replay
from agent.fleet.audit.report import Report
from agent.fleet.audit.truth import write_truth
from agent.workbench import audit_clips
from tests.fleet.audit.clips import GATE, MASK, crossings_seen, frames, shows_marker, walks
from tests.support.models import colour_detector


def test_clips_that_cut_through_crossings_count_and_replay_exactly(tmp_path, monkeypatch):
    video, folder = walks(tmp_path, 30), Folder(tmp_path / "audit")
    model = str(colour_detector(tmp_path / "model" / "model.onnx"))

    def config(**source):
        sources = {"door": {"url": str(video), "lines": GATE, **source}}
        (tmp_path / "s.yaml").write_text(yaml.safe_dump({"sources": sources}))
        return tmp_path / "s.yaml"

    # They begin just after a crossing, end just after one, and, after a seek, begin just before.
    monkeypatch.setattr(audit_clips, "choose_starts", lambda *_: [5.25, 11.25, 108.75])
    record_video(folder, video, model, config(privacy=MASK), None, 3, 2, print)
    clips = folder.read().clips
    seen = [crossings_seen(folder.clip_file(clip.id)) for clip in clips]
    assert [clip.counted().total() for clip in clips] == seen == [0, 1, 1]
    assert [len(frames(folder.clip_file(clip.id))) for clip in clips] == [8] * 3
    assert shows_marker(video)
    assert not any(map(shows_marker, folder.path.glob("*/*.mp4")))

    truth = {c.id: {("gate", "in", "red"): int(n)} for c, n in zip(clips, seen, strict=True)}
    write_truth(folder.truth, truth)
    report = Report.read(folder)
    again = replay(folder, report, model, None, print).overall
    assert (again.counted, again.error) == (2, 0)
    short = {"gate": {"points": [[0.5, 0.2], [0.5, 0]]}}
    moved = replay(folder, report, model, config(lines=short), print)
    assert (moved.overall.bias, moved.recorded.bias) == (-1, 0)
    with pytest.raises(SettingsError, match="another `rotate`"):
        replay(folder, report, model, config(rotate=90), print)


@pytest.fixture
def replayed(tmp_path):
    """Replays one clip of one crossing. It was recorded at noon, and is noted down by hand."""
    folder, video = Folder(tmp_path / "audit"), walks(tmp_path, 1)
    write(folder.clip_file("c01"), video.read_bytes())
    model = str(colour_detector(tmp_path / "model" / "model.onnx"))

    def run(source=None, recorded_with=None, **settings):
        clip = {"id": "c01", "start": "2026-03-02T12:00:00Z", "seconds": 4, "counts": {"gate": {}}}
        folder.write(Audit(clips=[clip | {"settings": recorded_with or {}}]))
        write_truth(folder.truth, {"c01": {("gate", "in", "red"): 1}})
        if source:
            settings["sources"] = {"door": {"url": "0", "lines": GATE, **source}}
        (config := tmp_path / "s.yaml").write_text(yaml.safe_dump(settings))
        return replay(folder, Report.read(folder), model, config, print).overall.counted

    return run


def test_the_given_model_takes_the_place_of_a_named_one(replayed, tmp_path):
    blind = colour_detector(tmp_path / "blind" / "model.onnx", labels=["blue", "green", "red"])
    assert replayed({"model": "people"}, models={"people": str(blind)}) == 1


def test_a_line_that_nobody_counted_is_not_replayed(replayed):
    assert replayed({"lines": GATE | {"new": GATE["gate"]}}) == 1


@pytest.mark.parametrize(("zone", "counted"), [("UTC", 1), ("Asia/Tokyo", 0)])
def test_an_area_is_ignored_only_in_its_hours(replayed, zone, counted):
    everything = {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]], "active": "20:00-06:00"}
    assert replayed({"ignore": {"night": everything}}, timezone=zone) == counted


def test_a_replay_asks_for_the_classifier_that_it_lacks(replayed):
    with pytest.raises(SettingsError, match="give --config with `models"):
        replayed(recorded_with={"lines": GATE, "classify": {"hat": {"model": "hats"}}})
