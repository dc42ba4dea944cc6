"""A path alone says which files run on which backends, and stray files change nothing."""

from pathlib import Path

import pytest

from agent.errors import ModelError
from agent.models.discovery import MAX_FILES, check_content, find_candidates, is_code, sha256

ONNX = [("a.onnx", "tensorrt"), ("a.onnx", "onnxruntime"), ("a.onnx", "opencv")]


@pytest.fixture
def folder(tmp_path):
    def fill(names):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)
        return tmp_path

    return fill


def ways(path, backend="auto"):
    return [(found.file.name, found.backend) for found in find_candidates(path, backend)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.xml a.bin metadata.yaml", [("a.xml", "openvino")]),
        ("m.ncnn.param m.ncnn.bin model_ncnn.py", [("m.ncnn.param", "ncnn")]),
        ("A.TFLITE", [("A.TFLITE", "litert")]),
        ("a_edgetpu.tflite a.tflite", [("a_edgetpu.tflite", "edgetpu"), ("a.tflite", "litert")]),
        ("a.mnn a.pt", [("a.mnn", "mnn")]),
        ("a.pt config.xml", [("a.pt", "ultralytics")]),
        ("fingerprint.pb saved_model.pb", [("saved_model.pb", "ultralytics")]),
        ("inner/model.json inner/model.pdiparams", [("model.pdiparams", "ultralytics")]),
        ("a.mlpackage/Data/com.apple.CoreML/m.mlmodel", [("m.mlmodel", "ultralytics")]),
        ("a.onnx best.pt config.xml hyper.param data/input_0.pb .a.onnx", ONNX),
        ("a.onnx model_imx.onnx", ONNX),
        (
            "a.onnx x/a.hef a.triton",
            [("a.hef", "hailo"), ONNX[0], ("a.triton", "triton"), *ONNX[1:]],
        ),
    ],
)
def test_files_find_their_backends(folder, names, expected):
    assert ways(folder(names)) == expected


def test_a_pinned_backend_gets_the_files_that_it_would_not_be_given(folder):
    path = folder("a.onnx best.pt model_imx.onnx")
    assert ways(path, "ultralytics") == [("best.pt", "ultralytics")]
    assert ways(path, "imx500") == [("model_imx.onnx", "imx500")]


@pytest.mark.parametrize(
    ("names", "backend", "message"),
    [
        ("model_imx.onnx best.pt", "auto", "add --backend imx500"),
        ("a.xml", "auto", "copy a.bin beside it"),
        ("a.onnx", "ncnn", r"no model file for ncnn; expected \*.param"),
        ("notes.txt", "auto", "holds no model file; expected"),
    ],
)
def test_what_cannot_run_says_why(folder, names, backend, message):
    with pytest.raises(ModelError, match=message):
        find_candidates(folder(names), backend)


def test_new_weights_make_a_new_version_of_the_same_graph(folder):
    path = folder("a.xml a.bin a.mnn")
    before = find_candidates(path, "openvino")[0].digest
    (path / "a.bin").write_text("retrained")
    assert find_candidates(path, "openvino")[0].digest != before
    assert find_candidates(path, "mnn")[0].digest == sha256(path / "a.mnn")


def test_weights_that_were_never_fetched_are_named(folder):
    path = folder("a.xml")
    (path / "a.bin").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ModelError, match=r"a\.bin is a Git LFS pointer"):
        check_content(path / "a.xml")


def test_formats_that_are_code_are_known_by_name():
    assert all(map(is_code, ["best.pt", "BEST.PT", "a.torchscript", "saved_model.pb", "m.pte"]))
    assert not any(map(is_code, ["best.pt.onnx", "a.hef", "a.tflite", "metadata.yaml"]))


def test_a_url_is_a_model_on_triton():
    (found,) = find_candidates(Path("grpc://server:8001/people"))
    assert (found.backend, found.name) == ("triton", "people")
    check_content(found.file)


@pytest.mark.parametrize("url", ["http://me:secret@host/net", "https://host/secret/net.onnx"])
def test_other_urls_are_refused_without_being_shown(url):
    with pytest.raises(ModelError, match="Triton") as caught:
        find_candidates(Path(url))
    assert "secret" not in str(caught.value)


def test_a_huge_folder_is_refused(folder):
    with pytest.raises(ModelError, match="name the model's folder"):
        find_candidates(folder(" ".join(map(str, range(MAX_FILES + 1)))))
