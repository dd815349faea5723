"""A server on loopback that takes uploads."""

import contextlib
import socketserver
import threading


class Upload(socketserver.BaseRequestHandler):
    def handle(self):
        size = 0
        with contextlib.suppress(ConnectionError):
            while data := self.request.recv(1 << 20):
                size += len(data)
        self.server.sizes.append(size)


class Store(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, request_queue_size = True, False, 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Upload)
        self.port, self.sizes = self.server_address[1], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
