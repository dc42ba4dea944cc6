"""The kit's yolov8n, once optimised, is nearly as accurate and counts the same visitors."""

import json
import shutil

import pytest
import yaml

from tests.runtimes.workshop import MARKS

pytestmark = MARKS


@pytest.fixture
def optimised(kit, edge_agent, tmp_path):
    def optimise(pictures):
        model, fast = kit / "models/yolov8n", tmp_path / "fast"
        done = edge_agent("model", "optimise", model, pictures, "--output", fast, timeout=3000)
        assert "8 bits." in done.stdout, done.stdout + done.stderr
        return fast

    return optimise


def test_it_loses_little_on_pictures_that_it_never_saw(kit, edge_agent, optimised, tmp_path):
    pictures = sorted((kit / "coco/images").iterdir())
    (site := tmp_path / "site").mkdir()
    for picture in pictures[::2]:
        shutil.copy(picture, site)
    (tmp_path / "others.txt").write_text("\n".join(map(str, pictures[1::2])))
    names = yaml.safe_load((kit / "coco/data.yaml").read_text())["names"]
    (data := tmp_path / "data.yaml").write_text(yaml.dump({"val": "others.txt", "names": names}))
    done = edge_agent("val", optimised(site), data, "--against", kit / "models/yolov8n", "--json")
    report = json.loads(done.stdout)
    assert report["against"]["map50_95"] - report["map50_95"] <= 0.02


def test_it_counts_the_six_visitors(kit, edge_agent, optimised, tmp_path):
    video = kit / "video/visitors.mp4"
    line = {"points": [[0.7, 0], [0.7, 1]], "classes": ["person"]}
    settings = {"sources": {"door": {"url": str(video), "lines": {"exit": line}}}}
    (config := tmp_path / "settings.yaml").write_text(yaml.dump(settings))
    done = edge_agent(
        "predict", optimised(video), video, "--config", config, "--events", timeout=3000
    )
    assert done.stdout.count('"line_cross"') == 6
