"""A stand-in for a mainframe, which prints and acknowledges each EBCDIC record: python3 host.py"""

from socketserver import StreamRequestHandler, ThreadingTCPServer

ADDRESS = ("127.0.0.1", 9023)
ACK = b"\x06"


class Handler(StreamRequestHandler):
    def handle(self) -> None:
        while length := self.rfile.read(2):
            print(self.rfile.read(int.from_bytes(length, "big")).decode("cp500"), flush=True)
            self.wfile.write(ACK)


ThreadingTCPServer.allow_reuse_address = ThreadingTCPServer.daemon_threads = True
server = ThreadingTCPServer(ADDRESS, Handler)
print("the host is running", flush=True)
server.serve_forever()
