import contextlib
import itertools
import socket
import threading


class Relay:
    """A loopback proxy that deals connections to `ports` in turn, as a Service does.

    It breaks each of the first `cuts` connections that pass `cut_after_bytes` in one direction.
    Each piece that it forwards goes through `edit`.
    """

    def __init__(self, ports, cuts=0, cut_after_bytes=0, edit=bytes):
        self.cuts = cuts
        self.connections = 0
        self._edit = edit
        self._cut_after_bytes = cut_after_bytes
        self._ports = itertools.cycle(ports)
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", next(self._ports)))
                self.connections += 1
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _take_cut(self):
        with self._lock:
            taken = self.cuts > 0
            self.cuts -= taken
            return taken

    def _pump(self, source, sink):
        passed = 0
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                passed += len(data)
                if passed > self._cut_after_bytes and self._take_cut():
                    break
                sink.sendall(self._edit(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
