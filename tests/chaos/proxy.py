"""A wire between the workers and the test's own PostgreSQL, which can be cut at the worst moment."""

import socket
from contextlib import suppress
from threading import Thread


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = set()
        self._silent = set()
        self.port = self._listener.getsockname()[1]
        self.commits_to_lose = 0
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            self._open.add(client)
            replies = Thread(target=self._carry, args=(server, client, client, True), daemon=True)
            replies.start()
            self._carry(client, server, client, False)
            replies.join()
        self._open.discard(client)

    def _carry(self, source, target, client, replies):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if replies and self.commits_to_lose > 0 and b"COMMIT\0" in data:
                    self.commits_to_lose -= 1
                    break
                if client not in self._silent:
                    target.sendall(data)
        if client not in self._silent:
            _cut(source, target)

    def drop_connections(self):
        _cut(*self._open.copy())

    def silence_connections(self):
        """As when a NAT forgets them: nothing gets through and nothing is closed. New connections work."""
        self._silent |= self._open

    def close(self):
        self.drop_connections()
        _cut(self._listener)
        self._listener.close()


def _cut(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
