"""A loopback proxy in front of a test's own server, which breaks connections on request."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, port, source="127.0.0.1"):
        self._source = source, 0
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port, self.cuts = self._listener.getsockname()[1], 0
        self.should_cut = lambda reply: False
        """Asked about each piece of a reply. If it agrees, half is sent and the connection ends."""
        self.rewrite = lambda reply: reply
        self.answer = lambda request: None
        """Asked about each piece of a request. Any answer is sent in the server's place."""
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port), None, self._source)
                for end in (client, server):  # First, since a pump may close its end at once.
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_reply and self.should_cut(data):
                    self.cuts += 1
                    target.sendall(data[: len(data) // 2])
                    break
                if not is_reply and (answer := self.answer(data)):
                    source.sendall(answer)
                    break
                target.sendall(self.rewrite(data) if is_reply else data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
