"""A relay that makes Mosquitto treat retained messages as AWS IoT Core is documented to."""

import contextlib
import socket
import socketserver
import threading

PUBLISH, SUBSCRIBE, RETAINED = 3, 8, 1


@contextlib.contextmanager
def no_retained_for_wildcards(broker):
    """Yields a URL at which a retained message reaches only those who named its exact topic."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            self.asked = b""
            with socket.create_connection(("127.0.0.1", broker.port)) as upstream:
                back = upstream, self.request, self.is_delivered
                threading.Thread(target=_pump, args=back, daemon=True).start()
                _pump(self.request, upstream, self.note)

        def note(self, header, body):
            self.asked += body if header >> 4 == SUBSCRIBE else b""
            return True

        def is_delivered(self, header, body):
            topic = body[: 2 + int.from_bytes(body[:2], "big")]  # with its length, as in a filter
            return not (header >> 4 == PUBLISH and header & RETAINED) or topic in self.asked

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"mqtt://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _pump(source, target, passes):
    with contextlib.suppress(OSError, IndexError), source.makefile("rb") as stream:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while head := stream.read(2):
            while head[-1] & 128:
                head += bytes([stream.read(1)[0]])
            body = stream.read(sum((byte & 127) << 7 * n for n, byte in enumerate(head[1:])))
            if passes(head[0], body):
                target.sendall(head + body)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
