"""An optional runtime costs nothing until it is used, and when missing says how to install it."""

import random
import re
import subprocess
import sys
import zipfile
from importlib import metadata

import numpy as np
import pytest

from backends import litert, simple_session
from backends.contract import VARYING, BackendError, Options, Spec
from backends.table import import_backend

PACKAGES = {
    "openvino": ["openvino"],
    "ncnn": ["ncnn"],
    "mnn": ["MNN"],
    "litert": ["ai_edge_litert", "tflite_runtime"],
    "imx500": ["mct_quantizers"],
}


@pytest.mark.parametrize("name", PACKAGES)
def test_a_missing_runtime_is_answered_by_an_extra_that_exists(name, monkeypatch, tmp_path):
    for package in PACKAGES[name]:
        monkeypatch.setitem(sys.modules, package, None)
    backend = import_backend(name)
    assert f"pip install '.[{name}]'" in backend.probe()
    assert f"'.[{name}]'" in backend.diagnose()[0].fix
    with pytest.raises(BackendError, match=re.escape(f"'.[{name}]'")):
        backend.open(tmp_path / "model", Options())
    assert name in metadata.metadata("edge-vision-agent").get_all("Provides-Extra")


def test_probing_imports_no_runtime(tmp_path):
    for package in ("openvino", "ncnn", "MNN", "ai_edge_litert", "ultralytics"):
        (tmp_path / f"{package}.py").write_text("raise SystemExit('imported')")
    code = (
        "from backends import litert, mnn, ncnn, openvino, ultralytics\n"
        "assert not any(b.probe() for b in (litert, mnn, ncnn, openvino, ultralytics))"
    )
    subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(tmp_path)}, check=True)


def test_probing_loads_no_network_library():
    code = (
        "import sys; from backends.table import BACKENDS, import_backend\n"
        "for name in BACKENDS: import_backend(name).probe()\n"
        "assert not {'ssl', 'http.client'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_a_runtime_prints_from_c_stays_out_of_the_results():
    code = (
        "import ctypes; from backends.library import chatter_to_stderr\n"
        "print('before')\n"
        "with chatter_to_stderr(): ctypes.CDLL(None).puts(b'chatter')\n"
        "print('after')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("before\nafter\n", "chatter\n")


def test_only_the_length_of_a_table_may_change():
    shapes = iter([(1, 0, 6), (1, 2, 6), (1, 2, 6, 6)])
    spec = Spec((3, 8, 8), "float32", "chw")
    session = simple_session.Session(spec, [lambda batch: [np.ones(next(shapes))]], {})
    assert (session.outputs[0].shape, session.slots[0].run()[0].shape) == ((VARYING, 6), (2, 6))
    with pytest.raises(BackendError, match="changed their shapes"):
        session.slots[0].run()


@pytest.mark.parametrize(
    ("entry", "text", "expected"),
    [
        ("metadata.json", '{"end2end": false}', {"end2end": False}),
        ("temp_meta.txt", "{'names': {0: 'cat'}}", {"names": {0: "cat"}}),
        ("labels.txt", "cat\ndog\n", {"names": ["cat", "dog"]}),
        ("notes.txt", "cat\ndog", {}),
    ],
)
def test_the_metadata_of_a_tflite_file_is_read_and_damage_is_borne(tmp_path, entry, text, expected):
    file = tmp_path / "net.tflite"
    file.write_bytes(b"\x1c\0\0\0TFL3")
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo(entry), text)
    assert litert.read_metadata(file) == expected
    content, chance = file.read_bytes(), random.Random(0)
    for _ in range(200):
        damaged = bytearray(content)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        file.write_bytes(damaged)
        assert litert.read_metadata(file) in (expected, {})
