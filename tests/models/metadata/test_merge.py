"""The files beside a model are read as their exporters write them, or refused in words."""

import random
import re

import pytest
from structlog.testing import capture_logs

from agent.errors import ModelError
from agent.models.metadata.merge import Keys, read_beside, validate
from tests.doubles.chip.build import write_files

FUZZ_ROUNDS = 400
YAML = """\
description: Ultralytics YOLO11n-pose model
head: Pose
model_version: 1.10
imgsz:
- 480
- 640
names:
  0: person
  1: no
kpt_shape: [17, 3]
end2end: false
args: {nms: null, half: false, quantize: 8}
"""
TINY_CFG = """\
[net]
width=416
height=320  # a comment

[convolutional]
stride=16
[maxpool]
stride=2

[yolo]
mask = 3,4,5
anchors = 10,14,  23,27,  37,58,  81,82,  135,169,  344,319
classes=2
scale_x_y = 1.05

[route]
layers = -2
[upsample]
stride=2

[yolo]
mask = 1,2,3
anchors = 10,14,  23,27,  37,58,  81,82,  135,169,  344,319
classes=2
scale_x_y = 1.1
"""


@pytest.fixture
def read(tmp_path):
    def read(files, model="net.onnx"):
        write_files(tmp_path, files)
        return read_beside(tmp_path / model, tmp_path).values

    return read


def test_an_ultralytics_file(read):
    assert read({"metadata.yaml": YAML}) == {
        "description": "Ultralytics YOLO11n-pose model",
        "task": "pose",
        "ultralytics_head": "Pose",
        "model_version": "1.10",
        "imgsz": [480, 640],
        "names": ["person", "no"],
        "kpt_shape": [17, 3],
        "end2end": False,
        "args": {"nms": None, "half": False, "quantize": 8},
    }


def test_the_python_text_that_an_onnx_file_carries(tmp_path):
    carried = {
        "names": "{0: 'person', 1: \"d'or\"}",
        "imgsz": "[480, 640]",
        "end2end": "False",
        "args": "{'nms': True, 'opset': None}",
        "head": "RTDETRDecoder",
        "kpt_shape": "None",
    }
    assert validate(carried, tmp_path).values == {
        "names": ["person", "d'or"],
        "imgsz": [480, 640],
        "end2end": False,
        "args": {"nms": True, "opset": None},
        "head": "rtdetr",
    }


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("imgsz: 320", [320, 320]),
        ("imgsz: 320, 640", [320, 640]),
        ("color: BGR", "bgr"),
        ("names: [a, 7]", ["a", "7"]),
        ("names: {1: b, 0: a}", ["a", "b"]),
        ("anchors: [[1, 2], '3,4']", [[1, 2], [3, 4]]),
        ("scale_x_y: 1.05", [1.05]),
        ("end2end: yes", True),
    ],
)
def test_values_as_people_type_them(read, line, value):
    assert read({"metadata.yaml": line}) == {line.partition(":")[0]: value}


@pytest.mark.parametrize(
    "line",
    [
        "task: detection",
        "head: rcnn",
        "conf: 25",
        "cal_a: .nan",
        "names: cat",
        "kpt_shape: [17, 4]",
        "anchors: [[1, 2, 3]]",
        "std: [1, 0, 1]",
        "imgsz: __import__('os')",
    ],
)
def test_a_wrong_value_names_its_file_and_key(read, line):
    with pytest.raises(ModelError, match=rf"metadata\.yaml: `{line.partition(':')[0]}` is wrong"):
        read({"metadata.yaml": line})


def test_a_misspelt_key_is_warned_of(read):
    with capture_logs() as logs:
        read({"metadata.yaml": "colour: bgr\nauthor: me\nour_ticket: 7"})
    assert [log["event"].rpartition("; ")[2] for log in logs] == ["did you mean `color`?"]


def test_the_nearest_file_wins_key_by_key(read):
    files = {
        "metadata.yaml": "conf: 0.5\ncolor: rgb\nnames: [far]",
        "nnie/metadata.yaml": "color: bgr",
        "nnie/classes.txt": "near",
        "other/metadata.yaml": "conf: 0.9",
    }
    assert read(files, "nnie/net.wk") == {"conf": 0.5, "color": "bgr", "names": ["near"]}


def test_of_several_label_files_the_models_own_is_read(read):
    files = {"net.names": "own", "coco.names": "other"}
    assert read(files, "net_int8.wk") == {"names": ["own"]}
    with pytest.raises(ModelError, match=r"holds both coco\.names and net\.names"):
        read(files, "best.wk")


def test_a_darknet_cfg_gives_each_grids_anchors_finest_first(read):
    assert read({"tiny.cfg": TINY_CFG, "mapper.cfg": "[prototxt_file] ./net.prototxt"}) == {
        "head": "darknet",
        "anchors": [[23, 27, 37, 58, 81, 82], [81, 82, 135, 169, 344, 319]],
        "scale_x_y": [1.1, 1.05],
        "nc": 2,
        "imgsz": [320, 416],
        "resize": "stretch",
        "pad": 128,
    }
    assert read({"metadata.yaml": "resize: letterbox"})["resize"] == "letterbox"


def test_strides_and_not_sizes_order_the_grids(read):
    swapped = TINY_CFG.replace("3,4,5", "x").replace("1,2,3", "3,4,5").replace("= x", "= 0,1,2")
    assert read({"tiny.cfg": swapped})["anchors"][0] == [81, 82, 135, 169, 344, 319]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,4,5", "4,5,6", "[yolo] at line 10 needs `anchors` in pairs, and a `mask`"),
        ("344,319", "344", "[yolo] at line 10 needs `anchors` in pairs"),
        ("1.05", "1,05", "[yolo] at line 10 needs one number for `scale_x_y`"),
        ("-2", "-20", "[route] at line 16 names a layer that is not there"),
    ],
)
def test_a_wrong_cfg_names_its_line(read, old, new, message):
    with pytest.raises(ModelError, match=re.escape(f"tiny.cfg: {message}")):
        read({"tiny.cfg": TINY_CFG.replace(old, new)})


ODD = [
    *(b"", b"0", b"-1", b"1e999", b"nan", b"9" * 5000, b"0.5", b"[", b"]", b"[]", b"{}", b"[[]]"),
    *(b"{a: b}", b"&a [*a]", b"<<: 1", b"!!set {a}", b"!!binary aa", b"!!int x", b"!!float x"),
    *(b"!!bool x", b"!!timestamp x", b"'", b'"\\ud800"', b"\0", b"\xff", b"\n", b":", b"=", b","),
    *(b"[yolo]", b"[net]", b"null", "²".encode(), "٣".encode(), b"'[(1,), {2}, 3j]'", b"'{[]: 1}'"),
]


def mutate(sample, choose):
    parts = re.split(rb"([\s,=:]+)", sample)
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(parts))
        parts[at] = choose.choice([choose.choice(ODD), choose.choice(ODD), choose.choice(parts)])
    return b"".join(parts)


@pytest.mark.parametrize(
    ("name", "sample"),
    [("metadata.yaml", YAML), ("net.cfg", TINY_CFG), ("labels.txt", "0: a b\n1: 'c',\n2: d\n")],
    ids=["yaml", "cfg", "labels"],
)
def test_damaged_files_are_read_or_refused_in_words(tmp_path, name, sample):
    choose, outcomes = random.Random(0), set()
    for _ in range(FUZZ_ROUNDS):
        (tmp_path / name).write_bytes(mutate(sample.encode(), choose))
        try:
            outcomes.add(bool(read_beside(tmp_path / "net.onnx", tmp_path).values))
        except ModelError as error:
            assert name in str(error)
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes


def test_any_value_of_any_key_is_read_or_refused_in_words(tmp_path):
    for key in Keys.model_fields:
        for value in ODD:
            (tmp_path / "metadata.yaml").write_bytes(b"%s: %s" % (key.encode(), value))
            try:
                read_beside(tmp_path / "net.onnx", tmp_path)
            except ModelError as error:
                assert "metadata.yaml" in str(error)


def test_the_docs_explain_every_key(request):
    page = (request.config.rootpath / "docs/models.md").read_text()
    assert [key for key in Keys.model_fields if f"`{key}`" not in page] == ["ultralytics_head"]
