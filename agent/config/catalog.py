"""The models that can be asked for by name."""

from typing import NamedTuple


class Listed(NamedTuple):
    url: str
    size: int
    sha256: str
    licence: str


# All of them detect COCO's 80 classes.
CATALOG = {
    "yolox-nano": Listed(
        "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx",
        3_659_407,
        "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        "Apache-2.0",
    ),
}
