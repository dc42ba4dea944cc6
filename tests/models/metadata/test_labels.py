"""Labels read the same however they were saved."""

import json

import pytest

from agent.errors import AgentError
from agent.models.metadata.labels import COCO_LABELS, Labels, read_labels
from agent.vision.inference.labelling import COCO_IDS

NAMES = ["person", "traffic light", "vélo", "猫"]
PLAIN = "\n".join(NAMES)


def numbered(form, start=0):
    return "\n".join(form.format(*pair) for pair in enumerate(NAMES, start))


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "labels.txt"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(file)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n") + "\r\n\r\n",
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n\n  "),
        PLAIN.replace(" ", "\xa0"),
        f"# classes\n{PLAIN}",
        *map(numbered, ["{} {}", "{}: {}", "{}\t{}", "{},{}", "{}: '{}',", '"{1}"']),
        numbered("{}. {}", start=1),
        json.dumps(NAMES, indent=2),
        json.dumps(dict(enumerate(NAMES))),
        json.dumps({name: NAMES.index(name) for name in NAMES[::-1]}),
        repr(NAMES),
        numbered("item {{\n  id: {}\n  name: '{}'\n}}", start=1),
        numbered('item {{ name: "/m/0{0}" id: {0} display_name: "{1}" }}', start=1),
        repr(dict(enumerate(NAMES))),
        "\n".join(reversed(numbered("{} {}").splitlines())),
    ],
    ids=ascii,
)
def test_every_way_of_saving_gives_the_same_labels(read, content):
    assert read(content) == NAMES


@pytest.mark.parametrize(
    "labels",
    [["1 euro", "2 euro"], ["30 limit", "50 zone"], ["0", "1", "2"], ["3d printer", "#7"]],
    ids=str,
)
def test_numbers_that_belong_to_labels_stay(read, labels):
    assert read("\n".join(labels)) == labels


def test_an_index_that_is_left_out_keeps_its_place(read):
    assert read("0 person\n2 car") == ["person", "1", "car"]


def test_cocos_own_ids_are_no_part_of_its_labels(read):
    assert read("\n".join(map("{} {}".format, COCO_IDS, COCO_LABELS))) == list(COCO_LABELS)


def test_windows_1252_is_read_and_control_characters_are_not(read):
    assert read("vélo\nGröße".encode("cp1252")) == ["vélo", "Größe"]
    assert read("vélo\nGröße\x1b[2J") == ["vélo", "Größe [2J"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", [["piéton", "vélo"], ["Fußgänger", "Lkw"]], ids=ascii)
def test_a_few_words_with_accents_are_read(read, labels, encoding):
    assert read("\n".join(labels).encode(encoding)) == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "there are 0 labels"),
        ("a\n" + "b" * 201, "label 1 must have 1 to 200 characters"),
        ("0 a\n99999 b", "from 0 to 65535"),
        (PLAIN.encode("utf-16-le"), "save it as UTF-8"),
        (b"caf\x81", "save it as UTF-8"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_names_the_file(read, content, message):
    with pytest.raises(AgentError, match=rf"labels\.txt.*{message}"):
        read(content)


def test_coco_is_the_kits_list(kit):
    assert list(COCO_LABELS) == read_labels(kit / "models/yolox-nano/labels.txt")


def test_a_class_beyond_the_list_is_numbered():
    assert (Labels(["cat"])[0], Labels(["cat"])[3]) == ("cat", "3")
