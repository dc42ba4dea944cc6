"""OpenCV's DNN module: ONNX files with nothing more installed, as on 32-bit ARM."""

from collections.abc import Sequence
from pathlib import Path

from backends import onnx_file, simple_session
from backends.contract import Array, BackendError, Options
from backends.library import Library
from backends.onnx_inputs import read_inputs
from backends.shapes import only_input, picture_spec

OPENCV = Library("OpenCV", ("cv2",), "run: pip install opencv-python-headless")
probe, diagnose = OPENCV.probe, OPENCV.diagnose


def open(file: Path, options: Options) -> simple_session.Session:
    cv2 = OPENCV.load()
    with OPENCV.failures():
        metadata = onnx_file.read_metadata(file)
        inputs = read_inputs(file)
        name = only_input([input.name for input in inputs])
        if inputs[0].dtype is None:
            raise BackendError(f"input {name} is not float32, float16 or uint8")
        dtype = "uint8" if inputs[0].dtype == "uint8" else "float32"  # OpenCV widens half floats
        spec = picture_spec(name, inputs[0].dims, dtype, {**metadata, **options.metadata})
        net = cv2.dnn.readNetFromONNX(str(file))
        names = net.getUnconnectedOutLayersNames()
        cv2.setNumThreads(simple_session.threads(options))

        def infer(batch: Array) -> Sequence[Array]:
            net.setInput(batch)
            return list(net.forward(names))

        return simple_session.Session(spec, [infer], metadata, names)
