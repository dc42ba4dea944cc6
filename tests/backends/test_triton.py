"""A Triton server that is absent, slow or not Triton at all gives a clear error.

tests/runtimes has the tests against NVIDIA's real server.
"""

import contextlib
import json
import random
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from backends import triton
from backends.contract import BackendError, Options
from tests.support.waiting import free_port

CONFIG = {
    "max_batch_size": 4,
    "input": [{"name": "images", "data_type": "TYPE_FP32", "dims": [3, -1, -1]}],
    "output": [{"name": "sums"}],
    "parameters": {"metadata": {"string_value": "{'imgsz': [4, 6]}"}},
}


class Summing(BaseHTTPRequestHandler):
    """Answers with each channel's sum, and then drops the connection without notice."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.reply(self.server.damage(json.dumps(CONFIG).encode()), b"")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        picture = np.frombuffer(body[int(self.headers["Inference-Header-Content-Length"]) :], "f4")
        header = json.dumps({"outputs": [{"name": "sums", "datatype": "FP32", "shape": [1, 3]}]})
        self.reply(self.server.damage(header.encode()), picture.reshape(3, -1).sum(1).tobytes())

    def reply(self, header, data):
        self.send_response(200)
        self.send_header("Inference-Header-Content-Length", len(header))
        self.send_header("Content-Length", len(header + data))
        self.end_headers()
        self.wfile.write(header + data)
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Summing) as server:
        server.damage = bytes
        server.url = Path(f"http://127.0.0.1:{server.server_port}/net")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_connection_that_the_server_dropped_is_made_again(server, tmp_path):
    pointer = tmp_path / "net.triton"
    pointer.write_text(f"\ufeffhttp://127.0.0.1:{server.server_port}/net\r\n")
    session = triton.open(pointer, Options())
    for slot in session.slots * 2:
        slot.input[:] = np.reshape([1, 2, 3], (3, 1, 1))
        assert slot.run()[0].tolist() == [24, 48, 72]


def test_damaged_replies_give_the_right_values_or_an_error_of_the_contract(server):
    chance, refused = random.Random(0), 0

    def damage(content):
        at = chance.randrange(len(content) * 2)
        return (
            content[:at]
            + bytes([chance.choice(b'0-"[]a ')] * (at < len(content)))
            + content[at + 1 :]
        )

    server.damage = damage
    for _ in range(150):
        try:
            with contextlib.closing(triton.open(server.url, Options())) as session:
                slot = session.slots[0]
                slot.input[:] = 1
                (sums,) = slot.run()
                assert sums.ravel().tolist() == [slot.input.size / 3] * 3
        except BackendError:
            refused += 1
    assert 0 < refused < 150


def test_an_absent_server_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(BackendError, match=f"no Triton server answers at {address}"):
        triton.open(Path(f"http://{address}/net"), Options())


def test_a_silent_server_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = Path(f"http://127.0.0.1:{silent.getsockname()[1]}/net")
        with pytest.raises(BackendError, match="timed out"):
            triton.open(url, Options(settings={"timeout": 0.05}))


@pytest.mark.parametrize("text", ["", "http://127.0.0.1", "http://me:secret@127.0.0.1:1/net"])
def test_a_file_that_holds_no_plain_url_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "net.triton").write_text(text)
    with pytest.raises(BackendError, match="expected one URL") as caught:
        triton.open(tmp_path / "net.triton", Options())
    assert "secret" not in str(caught.value)
