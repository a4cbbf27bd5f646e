"""Servers on loopback that behave as cameras and web servers do."""

import io
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import av
import numpy as np
from clips import SMALL


@contextmanager
def serving(talk, secure=None):
    """Yield "127.0.0.1:PORT", where `talk(reader, writer)` answers each connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                talk(self.rfile, self.wfile)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        if secure:
            server.socket = secure.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def request_of(reader):
    return [line.decode().strip() for line in iter(lambda: reader.readline().strip(), b"")]


def web_server(chunks, head=""):
    """Sends what `chunks()` yields, whatever is asked for. It knows no ranges."""

    def talk(reader, writer):
        request_of(reader)
        writer.write(f"HTTP/1.0 200 OK\r\n{head}\r\n".encode())
        for chunk in chunks():
            writer.write(chunk)

    return talk


def file_server(data):
    return web_server(lambda: [data], f"Content-Length: {len(data)}\r\n")


def filmed(format, frames, rate=25, paced=True, image=SMALL):
    """The bytes of each frame, as it is filmed; for ever, if `frames` is None."""
    with av.open(
        data := io.BytesIO(), "w", format, container_options={"flush_packets": "1"}
    ) as file:
        options = {"tune": "zerolatency", "g": "10"}
        video = file.add_stream("libx264", rate, options, width=image.shape[1], height=len(image))
        for number in count() if frames is None else range(frames):
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(image, number, 1))))
            yield data.getvalue()
            data.truncate(data.seek(0))
            time.sleep(paced / rate)


def rtsp_camera(frames, password=None, title="Gate"):
    """H.264 over RTSP and TCP, each unit in one RTP packet. `password` is Basic's token."""
    description = f"v=0\r\ns={title}\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"

    def talk(reader, writer):
        while lines := request_of(reader):
            verb, fields = lines[0].split()[0], dict(line.split(": ", 1) for line in lines[1:])
            status, head, body = "200 OK", "Session: 1", description * (verb == "DESCRIBE")
            if password and fields.get("Authorization") != f"Basic {password}":
                status, head, body = "401 Unauthorized", 'WWW-Authenticate: Basic realm="gate"', ""
            elif verb == "SETUP":
                head += "\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
            head += f"\r\nCSeq: {fields['CSeq']}\r\nContent-Length: {len(body)}"
            writer.write(f"RTSP/1.0 {status}\r\n{head}\r\n\r\n{body}".encode())
            if verb == "PLAY":
                return play(writer)

    def play(writer):
        sent = count()
        for number, frame in enumerate(filmed("h264", frames)):
            units = [unit.rstrip(b"\0") for unit in frame.split(b"\0\0\1")[1:]]
            for unit in units:
                kind = 96 + 128 * (unit is units[-1])
                rtp = struct.pack("!BBHII", 128, kind, next(sent), 3600 * number, 1) + unit
                writer.write(struct.pack("!cBH", b"$", 0, len(rtp)) + rtp)

    return talk
