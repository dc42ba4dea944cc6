"""A slow link to a server on loopback."""

import contextlib
import socket
import threading
import time


class SlowRelay:
    """`up` and `down` are bytes a second."""

    def __init__(self, port, up=None, down=None):
        self.connections, self.carried = 0, {"up": 0, "down": 0}
        self._port, self._rates, self._sockets = port, {"up": up, "down": down}, []
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._server)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._server.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, server]
                self.connections += 1
                for ends in [(client, server, "up"), (server, client, "down")]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, way):
        with contextlib.suppress(OSError):
            while piece := source.recv(1024):
                if rate := self._rates[way]:
                    time.sleep(len(piece) / rate)
                target.sendall(piece)
                self.carried[way] += len(piece)
            target.shutdown(socket.SHUT_WR)
