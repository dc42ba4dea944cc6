"""Real cameras on loopback, with faults to order, and pictures that carry their own number."""

import base64
import contextlib
import hashlib
import json
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import av
import cv2
import numpy as np

from tests.support.needs import need_program
from tests.support.waiting import free_port, is_listening, wait_for

BITS = 12


def numbered(number, size=(192, 96)):
    """A grey picture with `number` across its top half, in black and white bars."""
    bars = np.array([[255 * (number >> bit & 1) for bit in range(BITS)], [128] * BITS], np.uint8)
    return cv2.cvtColor(cv2.resize(bars, size, interpolation=cv2.INTER_NEAREST), cv2.COLOR_GRAY2BGR)


def number_of(picture):
    small = np.empty((4, BITS, 3), np.uint8)
    picture.scale_into(small)
    return sum(1 << bit for bit in range(BITS) if small[0, bit, 1] > 128)


def scene(kind, number, size):
    """`moving`; `still`, with a sensor's noise; `frozen`, without it; or `black`."""
    if kind == "still":
        noise = np.random.default_rng(number).integers(0, 8, (size[1], size[0], 3), np.uint8)
        return cv2.add(numbered(5, size), noise)
    picture = numbered(number if kind == "moving" else 5, size)
    return picture * 0 if kind == "black" else picture


def write_video(path, pictures, rate=10, codec="libx264", pixels="yuv420p", times=None, **options):
    """`times` are in seconds. A key frame comes every 10 frames unless `g` says otherwise."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options={"g": "10", **options})
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pixels, 1
        tick = encoder.time_base = Fraction(1, 1000 if times else rate)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def certificate(folder, name, address=None, issuer=None):
    """A certificate's file and its key's. With no `issuer` it is self-signed, like a factory's."""
    files = folder / f"{name}.pem", folder / f"{name}.key"
    command = [need_program("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}.invalid"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", f"subjectAltName=IP:{address}"] if address else []
    command += ["-CA", issuer[0], "-CAkey", issuer[1]] if issuer else []
    subprocess.run(
        [*command, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True
    )
    return files


def _url(scheme, port, path, login):
    secret = ":".join(quote(part, safe="") for part in login) + "@" if login else ""
    return f"{scheme}://{secret}127.0.0.1:{port}{path}"


class RtspCamera(contextlib.AbstractContextManager):
    """mediamtx, fed by ffmpeg at 10 frames a second. `login` is (user, password).

    `more` holds further settings of mediamtx.
    """

    def __init__(self, folder, login=None, auth="basic", **more):
        self._mediamtx, self._ffmpeg = need_program("mediamtx"), need_program("ffmpeg")
        self.folder, self.port = folder, free_port()
        self.url = _url("rtsp", self.port, "/cam", login)
        self._server = self._publisher = None
        user = {"user": login[0], "pass": login[1]} if login else {"user": "any"}
        permissions = [{"action": "publish"}, {"action": "read"}]
        self._config = folder / f"mediamtx-{self.port}.yml"
        settings = {
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "rtspAuthMethods": [auth],
            "authInternalUsers": [{**user, "permissions": permissions}],
            "paths": {"cam": {}},
            **more,
        }
        self._config.write_text(json.dumps(settings))

    def start(self, size=(192, 96), shows="moving", video=None, corrupt=False):
        """Serve a `scene`, or loop an H.264 file. A camera that is running starts afresh."""
        self.kill()
        video = video or self._film(size, shows)
        log = self.folder / f"camera-{self.port}.log"
        with log.open("w") as out:
            self._server = subprocess.Popen([self._mediamtx, self._config], stdout=out, stderr=out)
            wait_for(lambda: is_listening(self.port), explain=log.read_text)
            noise = ["-bsf:v", "noise=amount='if(key,0,30)'"] if corrupt else []
            read = [self._ffmpeg, "-nostdin", "-v", "error", "-re", "-stream_loop", "-1", "-i"]
            send = ["-an", "-c", "copy", *noise, "-f", "rtsp", "-rtsp_transport", "tcp", self.url]
            self._publisher = subprocess.Popen([*read, video, *send], stdout=out, stderr=out)
        wait_for(lambda: "is publishing" in log.read_text(), explain=log.read_text)
        return self

    def kill(self):
        for process in filter(None, (self._server, self._publisher)):
            process.kill()
            process.wait()

    def freeze(self):
        """Connections stay open, and nothing answers."""
        for process in (self._publisher, self._server):
            process.send_signal(signal.SIGSTOP)

    def thaw(self):
        """After more than 10 s mediamtx gives up on its publisher: use `start` then."""
        for process in (self._publisher, self._server):
            process.send_signal(signal.SIGCONT)

    def __exit__(self, *_):
        self.kill()

    def _film(self, size, shows):
        path = self.folder / f"{shows}-{size[0]}x{size[1]}.mp4"
        if not path.exists():
            pictures = [scene(shows, number, size) for number in range(300)]
            write_video(path, pictures, preset="ultrafast", tune="zerolatency")
        return path


class HttpCamera(contextlib.AbstractContextManager):
    """Serves `mjpeg_url` and `snapshot_url`. Its attributes may be changed while it runs.

    `auth` is "basic", or a digest algorithm. `pages` maps further paths to (status, headers, body).
    """

    def __init__(self, login=None, auth="basic", rate=20, tls=None):
        self.tls = tls  # a certificate's file and its key's
        self.login, self.auth, self.rate, self.port = login, auth, rate, free_port()
        self.size, self.shows, self.corrupt = (192, 96), "moving", False
        self.pages, self.requests, self.connections, self.sent = {}, [], [], 0
        self.nonce = "first"
        self.mjpeg_url, self.snapshot_url = self.url("/stream"), self.url("/snapshot?size=big")
        self.thawed = threading.Event()
        self._server = None

    def url(self, path):
        return _url("https" if self.tls else "http", self.port, path, self.login)

    def start(self):
        self.kill()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.camera = self
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._server.handle_error = lambda *_: None  # clients hang up
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def kill(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = None
        self.hang_up()
        self.thaw()

    def hang_up(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        self.thawed.clear()

    def thaw(self):
        self.thawed.set()

    def __exit__(self, *_):
        self.kill()

    def next_jpeg(self):
        self.thawed.wait()
        self.sent += 1
        if self.corrupt:
            return b"\xff\xd8\xff\xe0\x00\x04 no picture here \xff\xd9"
        return cv2.imencode(".jpg", scene(self.shows, self.sent, self.size))[1].tobytes()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.camera = self.server.camera
        self.camera.connections.append(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        camera = self.camera
        camera.requests.append((self.path, self.headers["Authorization"]))
        if camera.login and not self._is_allowed(self.headers["Authorization"] or ""):
            digest = f'Digest realm="a, b", qop="auth", nonce="{camera.nonce}", algorithm='
            challenge = 'Basic realm="cam"' if camera.auth == "basic" else digest + camera.auth
            self._answer(401, {"WWW-Authenticate": challenge}, b"")
        elif self.path in ("/stream", "/untyped-stream"):
            self._stream()
        elif self.path == "/snapshot?size=big":
            self._answer(200, {"Content-Type": "image/jpeg"}, camera.next_jpeg())
        else:
            self._answer(*camera.pages.get(self.path, (404, {}, b"")))

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self):
        kind = "multipart/x-mixed-replace; boundary=frame" if self.path == "/stream" else None
        self._answer(200, {"Content-Type": kind, "Content-Length": None}, b"")
        while True:
            part = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n"
            self.wfile.write(part % self.camera.next_jpeg())
            time.sleep(1 / self.camera.rate)

    def _is_allowed(self, header):
        user, password = self.camera.login
        if self.camera.auth == "basic":
            return header == "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        if not header.startswith("Digest "):
            return False
        sent = urllib.request.parse_keqv_list(urllib.request.parse_http_list(header[7:]))

        def digest(*parts):
            name = self.camera.auth.replace("-", "")
            return hashlib.new(name, ":".join(parts).encode()).hexdigest()

        middle = self.camera.nonce, sent["nc"], sent["cnonce"], "auth"
        expected = digest(digest(user, "a, b", password), *middle, digest("GET", self.path))
        return (sent["username"], sent["uri"], sent["response"]) == (user, self.path, expected)
