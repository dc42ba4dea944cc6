"""A real server is read over UDP, RTMP, SRT and live HLS, and refusals name their cause."""

import contextlib
import re
import socket
import socketserver
import threading

import pytest

from agent.errors import SourceError
from agent.vision.sources.inputs import srt
from tests.support.cameras import RtspCamera, number_of
from tests.support.needs import skip_or_fail
from tests.support.waiting import free_port

pytestmark = pytest.mark.faults

PASSPHRASE = "correct+horse"


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    ports = {name: free_port() for name in ("rtmp", "srt", "hls")}
    ports["rtp"] = free_port() & ~1
    ports["rtcp"] = ports["rtp"] + 1
    settings = {f"{name}Address": f"127.0.0.1:{port}" for name, port in ports.items()}
    settings |= dict.fromkeys(("rtmp", "srt", "hls"), True)
    settings |= {"rtspTransports": ["udp", "tcp"]}
    settings |= {"paths": {"cam": {"srtReadPassphrase": PASSPHRASE}}}
    with RtspCamera(tmp_path_factory.mktemp("server"), **settings).start() as camera:
        yield {**ports, "rtsp": camera.port}


def address(ports, scheme, path):
    if scheme == "srt":
        try:
            srt._library()
        except SourceError as error:
            skip_or_fail(str(error))
    return f"{scheme.replace('hls', 'http')}://127.0.0.1:{ports[scheme]}{path}"


@pytest.mark.parametrize(
    ("scheme", "path"),
    [
        ("rtmp", "/cam"),
        ("srt", f"?streamid=read:cam&passphrase={PASSPHRASE}&latency=50000"),
        ("hls", "/cam/index.m3u8"),
    ],
)
def test_frames_come_in_order(watch, ports, scheme, path):
    watched = watch(address(ports, scheme, path), timeout=20, retry=False).keep_taking()
    last, first = watched.wait_frames(40 if scheme == "hls" else 8), watched.frames[0]
    assert (number_of(last.picture) - number_of(first.picture)) % 300 == last.index - first.index
    assert watched.history() == ["up"]


@pytest.mark.parametrize(
    ("scheme", "path", "reason"),
    [
        ("rtmp", "/hunter2", "it refused the stream; check the port, the path"),
        ("srt", "?streamid=read:hunter2", "check `streamid`"),
        ("srt", "?streamid=read:cam&passphrase=hunter2hunter2", "passphrase"),
        ("srt", "?streamid=read:cam&passphrase=hunter2", "does not accept that `passphrase`"),
        ("srt", "?mode=listener", "only SRT's `mode=caller`"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(watch, ports, scheme, path, reason, capfd):
    message = watch(address(ports, scheme, path), retry=False).wait_down()
    assert reason in message
    assert "hunter2" not in message
    assert capfd.readouterr().err == ""


class OnlyUdp(socketserver.BaseRequestHandler):
    """Stands before a server. Like many cheap cameras, it agrees to TCP and then names UDP."""

    def handle(self):
        with socket.create_connection(self.server.behind) as real:
            threading.Thread(target=self.pass_back, args=(real,), daemon=True).start()
            while request := self.request.recv(4096):
                if b"RTP/AVP/TCP" not in request:
                    real.sendall(request)
                    continue
                self.server.tcp_requests += 1
                reply = b"RTSP/1.0 200 OK\r\n%b\r\nSession: 1\r\nTransport: RTP/AVP;unicast\r\n\r\n"
                self.request.sendall(reply % re.search(rb"CSeq: \d+", request)[0])

    def pass_back(self, real):
        with contextlib.suppress(OSError):
            while reply := real.recv(4096):
                self.request.sendall(reply)


def test_a_camera_that_has_only_udp_is_read_unless_tcp_is_demanded(watch, ports):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), OnlyUdp) as camera:
        camera.daemon_threads, camera.block_on_close = True, False
        camera.behind, camera.tcp_requests = ("127.0.0.1", ports["rtsp"]), 0
        threading.Thread(target=camera.serve_forever, args=(0.02,), daemon=True).start()
        url = f"rtsp://127.0.0.1:{camera.server_address[1]}/cam"
        assert watch(url, transport="udp", retry=False).manager.take()
        assert camera.tcp_requests == 0
        assert watch(url, retry=False).manager.take()
        assert "that it offers TCP" in watch(url, transport="tcp", retry=False).wait_down()
        camera.shutdown()
