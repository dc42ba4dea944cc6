"""Any number of RTSP cameras, each at a door that is busy for a sixth of the time.

They have to share the cores with what is measured, so the video is encoded once and only sent.
"""

import contextlib
import random
import re
import socket
import socketserver
import struct
import subprocess
import threading
import time

import av

from benchmarks.rig import KIT
from tests.runtimes.workshop import CACHE

RATE, KEY_EVERY = 10, 25  # frames a second, and frames from one key frame to the next
VISIT, CYCLE = 150, 900  # frames
# The first and last frame of each visit. The middle, where the visitor stands, is cut to fit.
VISITS = [(57, 207), (222, 457), (502, 707), (737, 887), (922, 1207), (1230, 1380)]
CROSSING = 125  # the frame of a visit near which the visitor crosses x = 0.7, on the way out
EMPTY = 250  # frames of one picture, whose noise is fresh in each
ENCODING = f"-c:v libx264 -preset veryfast -bf 0 -b:v 500k -g {KEY_EVERY} -sc_threshold 0"
PAYLOAD = 1400  # bytes in an RTP packet
SDP = "v=0\r\ns=door\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


def film(name, frames):
    """The RTP payloads of each frame that this FFmpeg filter picks from the kit's video."""
    file = CACHE / "doors" / f"{name}.h264"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        filters = f"{frames},setpts=N/{RATE}/TB,noise=alls=8:allf=t"
        command = ["ffmpeg", "-v", "error", "-y", "-i", KIT / "video/visitors.mp4", "-vf", filters]
        partial = file.with_suffix(".part")
        subprocess.run([*command, *ENCODING.split(), "-f", "h264", partial], check=True)
        partial.rename(file)
    with av.open(file) as video:
        return [payloads(bytes(packet)) for packet in video.demux() if packet.size]


def payloads(frame):
    """RFC 6184: a large unit is sent in fragments, whose first and last are marked."""
    found = []
    for unit in filter(None, re.split(b"\0\0\0?\1", frame)):
        if len(unit) <= PAYLOAD:
            found.append(unit)
            continue
        for at in range(1, len(unit), PAYLOAD):
            marks = 0x80 * (at == 1) + 0x40 * (at + PAYLOAD >= len(unit))
            header = bytes([unit[0] & 0xE0 | 28, marks | unit[0] & 0x1F])
            found.append(header + unit[at : at + PAYLOAD])
    return found


def cycles(busy):
    """For each visitor, the visit and then the empty room."""
    empty = film("empty", f"trim=end_frame=1,loop={EMPTY - 1}:1") * 4
    if not busy:
        return [empty[:CYCLE]]
    visits = []
    for first, last in VISITS:
        kept = f"between(n,{first},{first + 74})+between(n,{last - 75},{last - 1})"
        visits.append(film(f"{first}-{last}", f"trim=end_frame={last},select='{kept}'"))
    return [(visit + empty)[:CYCLE] for visit in visits]


class Doors(socketserver.ThreadingTCPServer):
    """Each door is at a random point of its cycle, so at times many are busy at once."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, count, seed=0, busy=True):
        super().__init__(("127.0.0.1", 0), Session)
        chance, films = random.Random(seed), cycles(busy)
        self.films = [films[door % len(films)] for door in range(count)]
        self.offsets = [chance.uniform(0, CYCLE) for _ in range(count)]  # in frames
        self.urls = [f"rtsp://127.0.0.1:{self.server_address[1]}/{door}" for door in range(count)]
        self.sessions, self.began, self._closed = {}, time.time(), False
        threading.Thread(target=self.serve_forever, daemon=True).start()
        threading.Thread(target=self._play, daemon=True).start()

    def restart(self):
        """Go back to the beginning, so that every contestant meets the same visits."""
        self.began = time.time()

    def crossings(self, door, until):
        """The times of the true ones."""
        first = self.began + (CROSSING - self.offsets[door]) % CYCLE / RATE
        return [at for turn in range(-1, 3) if (at := first + turn * CYCLE / RATE) < until]

    def server_close(self):
        self._closed = True
        self.shutdown()
        super().server_close()

    def _play(self):
        while not self._closed:
            time.sleep(0.02)
            for door, session in list(self.sessions.items()):
                due = int((time.time() - self.began) * RATE + self.offsets[door])
                session.send_until(due, self.films[door])


class Session(socketserver.StreamRequestHandler):
    """As little of RTSP as FFmpeg needs, with the video inside the same connection."""

    def handle(self):
        self.next = self.packets = self.frames = 0
        with contextlib.suppress(OSError):
            while request := self._request():
                self._answer(request)

    def send_until(self, due, film):
        if abs(due - self.next) > 2 * KEY_EVERY:  # It has just begun, or the doors have restarted.
            self.next = due + -due % KEY_EVERY
        while self.next <= due:
            parts, data = film[self.next % CYCLE], b""
            for number, part in enumerate(parts, 1):
                kind, stamp = 96 + 0x80 * (number == len(parts)), self.frames * 90_000 // RATE
                header = b"$", 0, 12 + len(part), 0x80, kind, self.packets % 2**16, stamp, 1
                data += struct.pack("!cBHBBHII", *header) + part
                self.packets += 1
            self.next, self.frames = self.next + 1, self.frames + 1
            with contextlib.suppress(OSError):  # A camera does not wait for a slow client.
                self.connection.send(data, socket.MSG_DONTWAIT)

    def _request(self):
        while self.rfile.peek(1)[:1] == b"$":  # The client reports on what it has received.
            self.rfile.read(struct.unpack("!2xH", self.rfile.read(4))[0])
        lines = iter(lambda: self.rfile.readline().decode().strip(), "")
        return "\n".join(lines)

    def _answer(self, request):
        method, url, _ = request.split(maxsplit=2)
        body = SDP if method == "DESCRIBE" else ""
        headers = [re.search(r"CSeq: *\d+", request)[0], f"Content-Length: {len(body)}"]
        headers += ["Session: 1", "Transport: RTP/AVP/TCP;interleaved=0-1"] * (method == "SETUP")
        self.wfile.write("\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode())
        if method == "PLAY":
            self.server.sessions[int(url.rstrip("/").rpartition("/")[2])] = self
