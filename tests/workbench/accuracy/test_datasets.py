"""Data sets are read as people really keep them, and a bad label is named by file and line."""

import json
import random
import re

import pytest

from agent.errors import AgentError
from agent.workbench.accuracy.classes import match_classes
from agent.workbench.accuracy.dataset import DatasetError, Labelled
from agent.workbench.accuracy.reading import read_dataset

COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": "b", "file_name": "b.jpg"}],
    "annotations": [{"image_id": 7, "category_id": 90, "bbox": [1, 2, 3, 4], "iscrowd": 1}],
    "categories": [{"id": 90, "name": "toothbrush"}],
}


@pytest.fixture
def read(tmp_path):
    """Write files, and read the first as a data set."""

    def write_and_read(files, split="val", limit=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_dataset(tmp_path / next(iter(files)), split, None, limit, tmp_path)

    return write_and_read


def one_picture(labels, more=""):
    return {
        "data.yaml": f"val: images\nnames: [cat, no]\n{more}",
        "images/a.jpg": "",
        "labels/a.txt": labels,
    }


@pytest.mark.parametrize(
    ("labels", "more"),
    [
        ("1 0.5 0.5 0.5 0.25", ""),
        ("\ufeff1.0\t0.5 0.5 0.5 0.25 \r\n\r\n1 0.5 0.5 0.5 0.25\r\n", ""),
        ("1 0.25 0.375 0.75 0.375 0.5 0.625", ""),
        ("1 0.5 0.5 0.5 0.25 0.1 0.1 2", "kpt_shape: [1, 3]"),
    ],
    ids=["box", "from Windows, twice", "outline", "pose"],
)
def test_each_kind_of_label_gives_its_box(read, labels, more):
    dataset = read(one_picture(labels, more))
    assert dataset.names == {0: "cat", 1: "no"}
    assert list(dataset.pictures.values()) == [[Labelled(1, (0.25, 0.375, 0.5, 0.25))]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cat 0.5 0.5 0.1 0.1", "expected numbers"),
        ("2 0.5 0.5 0.1 0.1", "class 2 is not among"),
        ("0 0.5 0.5 0.1", "not 4 numbers"),
        ("0 320 240 10 10", "fractions"),
        ("0 nan 0.5 0.1 0.1", "fractions"),
        ("0 0.5 0.5 -0.01 0.1", "negative"),
    ],
)
def test_a_bad_label_is_named_by_file_and_line(read, line, message):
    with pytest.raises(DatasetError, match=rf"labels/a\.txt, line 3: .*{message}"):
        read(one_picture(f"0 0.5 0.5 0.1 0.1\n\n{line}"))


@pytest.mark.parametrize(
    ("yaml", "picture", "labels"),
    [
        ("path: set\nval: images/val", "set/images/val/x/a.PNG", "set/labels/val/x/a.txt"),
        ("path: /of/another/machine\nval: [images]", "images/a.jpg", "labels/a.txt"),
        ("val: ../valid/images", "valid/images/a.jpg", "valid/labels/a.txt"),
        ("val: list.txt", "images/a.jpg", "labels/a.txt"),
        ("val: obj", "obj/a.b.jpg", "obj/a.b.txt"),
    ],
)
def test_the_usual_layouts_are_found(read, yaml, picture, labels):
    files = {"data.yaml": yaml, "list.txt": ".\\images\\a.jpg\n", picture: ""}
    dataset = read({**files, labels: "0 0.5 0.5 1 1"})
    assert list(dataset.pictures.values()) == [[Labelled(0, (0, 0, 1, 1))]]


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("train: images", "no `val:` line"),
        ("val: gone", "gone, which does not exist"),
        ("val: labels", "holds no pictures"),
        ("val: images\nnames: cat", "`names` must be a list"),
    ],
)
def test_a_bad_yaml_says_what_to_fix(read, yaml, message):
    with pytest.raises(DatasetError, match=re.escape(message)):
        read({**one_picture(""), "data.yaml": yaml})


def test_a_limit_takes_pictures_from_all_over(read):
    files = {"data.yaml": "val: images", **{f"images/{n}.jpg": "" for n in range(10)}}
    assert [file.stem for file in read(files, limit=2).pictures] == ["0", "5"]


@pytest.mark.parametrize("folder", ["val2017", "images/val2017", "images", "annotations"])
def test_coco_json_finds_its_pictures(read, tmp_path, folder):
    files = {"annotations/instances_val2017.json": json.dumps(COCO), f"{folder}/a.jpg": ""}
    assert read(files).pictures == {
        tmp_path / folder / "a.jpg": [Labelled(90, (1, 2, 3, 4), crowd=True)],
        tmp_path / folder / "b.jpg": [],
    }


def test_a_bad_annotation_is_named(read):
    text = json.dumps(COCO).replace("[1, 2, 3, 4]", '[1, 2, "wide", 4]')
    with pytest.raises(DatasetError, match=r"set\.json: annotations\.0\.bbox\.2"):
        read({"set.json": text, "a.jpg": ""})


@pytest.mark.parametrize("victim", ["data.yaml", "labels/a.txt", "set.json"])
def test_damage_never_gives_a_traceback(read, victim):
    files = one_picture("0 0.5 0.5 0.1 0.1\n1 0.1 0.1 0.2 0.1 0.2 0.2", "path: .")
    if victim == "set.json":
        files = {"set.json": json.dumps(COCO), "a.jpg": ""}
    chance, refused = random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(files[victim].encode())
        damaged[chance.randrange(len(damaged))] = chance.choice(b'\0\xff\n -:[{"e9')
        try:
            read({**files, victim: bytes(damaged)})
        except AgentError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        (["car", "Traffic_Light"], {3: "traffic light", 1: "car"}, {0: 1, 1: 3}),
        (["dog", "cat"], {0: "cat", 1: "dog"}, {0: 1, 1: 0}),
        (["N/A", "person", "car"], {0: "car"}, {2: 0}),
        (["car", "motorbike"], {0: "car", 1: "motorcycle"}, {0: 0, 1: 1}),
        (["motorbike", "car"], {0: "car", 1: "motorcycle"}, {1: 0}),
        (["0", "1"], {1: "cat", 5: "dog"}, {0: 1, 1: 5}),
        (["a", "b"], {}, {0: 0, 1: 1}),
    ],
)
def test_classes_are_matched_by_name_or_else_by_order(labels, names, expected):
    assert match_classes(labels, names) == expected
