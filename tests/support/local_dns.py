"""A name server on loopback that gives every name one IPv4 address."""

import socket
import socketserver
import struct
import threading


class LocalDns(socketserver.UDPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(0, 12) + 5]
        record = b""
        if question[-4:-2] == b"\0\1":  # Type A. The record names the question, and lasts no time.
            record = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(
                self.server.answer
            )
        header = query[:2] + struct.pack(">5H", 0x8180, 1, bool(record), 0, 0)
        connection.sendto(header + question + record, self.client_address)
