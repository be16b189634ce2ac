"""A TCP relay on loopback, to break one client's connections to a server that others share."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self._sockets, self._refusing = [], False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self._refusing:
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self.connections += 1
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                target.sendall(data)
        self._flowing.wait()
        self._end(source, target)

    @staticmethod
    def _end(*sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def cut(self):
        """Ends its connections, and any new ones at once."""
        self._refusing = True
        self._end(*self._sockets)
        yield
        self._refusing = False

    @contextlib.contextmanager
    def silent(self):
        """Passes nothing on, and closes nothing."""
        self._flowing.clear()
        yield
        self._flowing.set()

    def close(self):
        self._flowing.set()
        self._end(self._listener, *self._sockets)
        for each in (self._listener, *self._sockets):
            each.close()
