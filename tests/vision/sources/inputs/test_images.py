"""Pictures read as OpenCV reads them, and one bad file never stops a folder."""

import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.config.sources import Source
from agent.errors import SourceError
from agent.vision.sources.inputs.images import read_picture
from agent.vision.sources.open import count_frames, frame_rate, is_images
from agent.vision.sources.raw_frame import declared_size
from tests.support.cameras import number_of, numbered

NOISE = np.random.default_rng(0).integers(0, 256, (37, 53, 4), np.uint8)
JPEG = cv2.imencode(".jpg", NOISE[..., :3])[1].tobytes()
PNG = cv2.imencode(".png", NOISE)[1].tobytes()


@pytest.fixture
def folder(tmp_path):
    for number in (1, 2, 10):
        cv2.imwrite(str(tmp_path / f"{number}.PNG"), numbered(number))
    for other in ("notes.txt", "._1.jpg"):
        (tmp_path / other).write_text("no picture")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("grey.jpg", NOISE[..., 0]),
        ("alpha.png", NOISE),
        ("deep.png", NOISE[..., :3].astype(np.uint16) * 257),
        ("deep.tif", NOISE[..., 0].astype(np.uint16) * 257),
        ("dot.bmp", NOISE[:1, :1, :3]),
        ("odd.webp", NOISE[..., :3]),
    ],
)
def test_odd_pictures_match_imread(tmp_path, name, pixels):
    cv2.imwrite(str(tmp_path / name), pixels)
    expected = cv2.imread(str(tmp_path / name))
    renamed = (tmp_path / name).rename(tmp_path / f"门 口 {name}")
    np.testing.assert_array_equal(read_picture(renamed).bgr(), expected)


def test_exif_rotation_is_applied(tmp_path):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    path = tmp_path / "phone.jpg"
    path.write_bytes(JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + JPEG[2:])
    picture = read_picture(path)
    assert (picture.width, picture.height) == (37, 53)
    np.testing.assert_array_equal(picture.bgr(), cv2.imread(str(path)))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"<html>", "is not a picture"),
        (PNG[:200], "is damaged"),
        (PNG[:16] + struct.pack(">II", 20_000, 9000) + PNG[24:], "20000x9000, over the limit"),
        (JPEG.replace(struct.pack(">HH", 37, 53), b"\x75\x30" * 2, 1), "30000x30000, over"),
    ],
    ids=["empty", "page", "cut", "huge-png", "huge-jpeg"],
)
def test_a_bad_picture_is_refused_by_name(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(SourceError, match=f"a.jpg .*{reason}"):
        read_picture(tmp_path / "a.jpg")


@given(st.sampled_from([JPEG, PNG]), st.integers(0, 200), st.binary(max_size=30))
def test_any_header_gives_a_size(whole, cut, tail):
    width, height = declared_size(whole[:cut] + tail)
    assert min(width, height) >= 0


def test_a_folder_is_read_in_natural_order(watch, folder):
    frames = watch(folder, pace=False).drain()
    assert [(f.index, f.time, f.file, number_of(f.picture)) for f in frames] == [
        (index, index, str(folder / f"{number}.PNG"), number)
        for index, number in enumerate((1, 2, 10))
    ]
    source = Source(url=str(folder))
    assert (is_images(source), count_frames(source), frame_rate(source)) == (True, 3, 1)


def test_an_unreadable_picture_is_skipped_and_named(watch, folder):
    (folder / "2.PNG").write_bytes(PNG[:99])
    watched = watch(folder, pace=False)
    assert [number_of(frame.picture) for frame in watched.drain()] == [1, 10]
    assert watched.history() == ["up", "source_damaged", "ended"]
    assert str(folder / "2.PNG") in watched.states[1].message


@pytest.mark.parametrize(
    ("files", "reason"), [([], "holds no pictures"), (["a.jpg"], "none of the pictures")]
)
def test_a_folder_with_nothing_to_show_is_down(watch, tmp_path, files, reason):
    for name in files:
        (tmp_path / name).touch()
    assert reason in watch(tmp_path, loop=True).wait_down()


def test_a_looping_folder_resumes_after_its_last_frame(watch, folder):
    (folder / "1a.jpg").touch()
    whole = watch(folder, pace=False, loop=True, max_fps=3).take(9)
    resume = whole[3].index, whole[3].time
    rest = watch(folder, resume, pace=False, loop=True, max_fps=3).take(5)
    assert [(f.index, f.time, f.file) for f in rest] == [
        (f.index, f.time, f.file) for f in whole[4:]
    ]
    assert whole[8].time == pytest.approx(8 / 3)


def test_one_picture_is_one_frame_and_is_not_repeated_after_a_restart(watch, folder):
    assert len(watch(folder / "1.PNG").drain()) == 1
    assert watch(folder / "1.PNG", resume=(0, 0.0)).drain() == []


@pytest.mark.parametrize(
    ("name", "deepen"),
    [
        ("thermal.tiff", lambda grey: 29_000 + grey.astype(np.uint16) * 6),
        ("twelve-bit.png", lambda grey: grey.astype(np.uint16) * 16),
        ("float.tiff", lambda grey: grey / np.float32(255)),
        ("celsius.tiff", lambda grey: grey / np.float32(4) - 20),
        ("signed.tiff", lambda grey: grey.astype(np.int16) * 3 - 400),
    ],
)
def test_a_deep_picture_fills_eight_bits_whatever_its_dead_pixels_say(tmp_path, name, deepen):
    grey = np.tile(np.arange(256, dtype=np.uint8), (64, 1))
    deep = deepen(grey)
    deep[0, :2] = (np.nan, np.inf) if deep.dtype.kind == "f" else (0, np.iinfo(deep.dtype).max)
    cv2.imwrite(str(tmp_path / name), deep)
    pixels = read_picture(tmp_path / name).bgr()
    np.testing.assert_allclose(pixels[1:], np.dstack([grey[1:]] * 3), atol=1)
