"""Pipes and URLs, against servers that each test starts on loopback."""

import base64
import io
import os
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from cameras import file_server, filmed, rtsp_camera, serving, web_server
from clips import EVEN, SMALL, STREET, frames_of, make_clip, pixels, sound_packets

from dehaze_nb import DehazeError, dehaze_video
from dehaze_nb.cli import main
from dehaze_nb.inference import sources
from dehaze_nb.inference.transcode import transcode
from dehaze_nb.pictures import write_rgb
from dehaze_nb.samples import sample

MANUAL = Path(__file__).resolve().parents[1] / "docs" / "video.md"


@contextmanager
def piped(chunks):
    """Standard input is a real pipe, which cannot seek."""
    reader, writer = os.pipe()

    def feed():
        with suppress(BrokenPipeError), open(writer, "wb") as pipe:
            for chunk in chunks:
                pipe.write(chunk)
                pipe.flush()

    threading.Thread(target=feed, daemon=True).start()
    with open(reader) as stdin, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", stdin)
        yield


def run(*arguments):
    return main(["run", *map(str, arguments)])


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def playable(path):
    with suppress(av.FFmpegError, IndexError):
        return len(frames_of(path))
    return 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_piped_picture_gives_what_its_file_gives(suffix, tmp_path, capsysbinary):
    write_rgb(source := tmp_path / f"in{suffix}", STREET)
    assert run(source, "-o", target := tmp_path / f"out{suffix}") == 0
    with piped([source.read_bytes()]):
        assert run("-", "-o", "-") == 0
    assert run(source, "-o", "-") == 0
    assert capsysbinary.readouterr().out == 2 * target.read_bytes()
    with serving(file_server(source.read_bytes())) as host:
        assert run(f"http://{host}/photo", "-o", fetched := tmp_path / f"fetched{suffix}") == 0
    assert fetched.read_bytes() == target.read_bytes()


@pytest.mark.parametrize(
    ("suffix", "codec", "format"),
    [
        (".ts", "libx264", "mpegts"),
        (".mkv", "libx264", "matroska"),
        (".mp4", "libx264", "mov"),
        (".nut", "rawvideo", "nut"),
        (".y4m", "rawvideo", "yuv4mpegpipe"),
        (".h264", "libx264", "h264"),
    ],
)
def test_a_piped_video_comes_out_in_its_container(suffix, codec, format, tmp_path, capsysbinary):
    noisy = [cv2.add(STREET, np.roll(STREET[::-1], 9 * n, 1) // 8) for n in range(10)]
    source = make_clip(tmp_path / f"in{suffix}", noisy, codec=codec)
    with piped([source.read_bytes()]):
        assert run("-", "-o", "-") == 0
    written, said = capsysbinary.readouterr()
    with av.open(io.BytesIO(written)) as file:
        frames = list(file.decode(video=0))
        assert format in file.format.name and len(frames) == len(EVEN) and said == b""
    assert np.abs(pixels(frames[0]) - noisy[0]).mean() > 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "PPM"])
def test_a_stream_of_pictures_is_a_video(kind, tmp_path, capsysbinary):
    PIL.Image.fromarray(SMALL).save(picture := io.BytesIO(), kind)
    with piped([picture.getvalue()] * 5):
        assert run("-", "-o", "-") == 0
    assert len(frames_of(io.BytesIO(capsysbinary.readouterr().out))) == 5
    with piped([picture.getvalue()] * 5):
        assert run("-", "-o", tmp_path / "out.png") == 1
    assert b"stream of pictures" in capsysbinary.readouterr().err


def test_format_names_a_pipes_container_and_sound_goes_along(tmp_path, capsysbinary):
    source = make_clip(tmp_path / "in.mp4", sound="aac")
    for format, name in [("ts", "mpegts"), ("mp4", "mov"), ("flv", "flv")]:
        assert run(source, "-o", "-", "--format", format) == 0
        with av.open(written := io.BytesIO(capsysbinary.readouterr().out)) as file:
            assert name in file.format.name
        assert len(sound_packets(io.BytesIO(written.getvalue()))) == len(sound_packets(source))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv", ".webm", ".avi"])
def test_a_recording_has_its_sound_and_begins_at_zero(suffix, tmp_path):
    source = make_clip(tmp_path / "in.ts", times=range(9_000_000, 9_000_400, 40), sound="aac")
    target = tmp_path / f"out{suffix}"
    with piped([source.read_bytes()]):
        assert run("-", "-o", target) == 0
    with av.open(target) as file:
        assert sum(part.samples / part.rate for part in file.decode(audio=0)) >= 0.39
    assert len(frames_of(target)) == len(EVEN) and frames_of(target)[0].time < 0.2


def test_named_pipes_stay_pipes(tmp_path):
    os.mkfifo(source := tmp_path / "in")
    os.mkfifo(target := tmp_path / "out")
    data, got = make_clip(tmp_path / "in.ts").read_bytes(), []
    threading.Thread(target=source.write_bytes, args=[data], daemon=True).start()
    (
        reader := threading.Thread(target=lambda: got.append(target.read_bytes()), daemon=True)
    ).start()
    assert run(source, "-o", target) == 0
    reader.join()
    assert target.is_fifo() and len(frames_of(io.BytesIO(got[0]))) == len(EVEN)


@pytest.mark.parametrize("data", [b"", b"no video", b"ffconcat version 1.0\nfile in.ts\n"])
def test_a_pipe_with_no_video_is_one_line_and_keeps_the_old_output(
    data, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    make_clip(tmp_path / "in.ts")
    (target := tmp_path / "out.mp4").write_text("old")
    with piped([data]):
        assert run("-", "-o", target, "--overwrite") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "standard input" in line and target.read_text() == "old"


def test_a_redirected_input_is_never_replaced(tmp_path, monkeypatch, capsys):
    with (source := make_clip(tmp_path / "in.ts")).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert run("-", "-o", source, "--overwrite") == 1
    assert "the input itself" in capsys.readouterr().err


def test_a_file_on_a_plain_web_server_is_done_whole(tmp_path):
    rng = np.random.default_rng(0)  # noise makes it too long for FFmpeg's buffer
    source = make_clip(tmp_path / "in.mp4", list(rng.integers(0, 255, (10, 120, 160, 3), np.uint8)))
    with serving(file_server(source.read_bytes())) as host:
        assert dehaze_video(f"http://{host}/in.mp4", tmp_path / "out.mp4") == len(EVEN)


def test_a_playlist_on_a_server_cannot_name_a_local_file(tmp_path):
    lines = [
        "#EXTM3U",
        "#EXT-X-TARGETDURATION:1",
        "#EXTINF:1,",
        make_clip(tmp_path / "in.ts").as_uri(),
    ]
    with serving(file_server("\n".join([*lines, "#EXT-X-ENDLIST\n"]).encode())) as host:
        with pytest.raises(DehazeError):
            transcode(f"http://{host}/list.m3u8", tmp_path / "out.mp4")


def test_a_slow_method_drops_frames_of_a_camera_but_none_of_a_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LAG", 0.2)
    ended, after_the_end = threading.Event(), []

    def camera():
        yield from filmed("mpegts", 100)
        ended.set()

    def slow(rgb):
        after_the_end.append(ended.is_set())
        time.sleep(0.2)
        return rgb

    with serving(web_server(camera)) as host, pytest.warns(UserWarning, match="late frames"):
        assert transcode(f"http://{host}/live", tmp_path / "live.mp4", slow) < 50
    assert sum(after_the_end) < 12 and frames_of(tmp_path / "live.mp4")[-1].time > 3.5
    recording = b"".join(filmed("mpegts", 40, paced=False))
    with serving(web_server(lambda: [recording])) as host:
        assert (
            transcode(f"http://{host}/", tmp_path / "all.mp4", lambda rgb: time.sleep(0.02) or rgb)
            == 40
        )


def test_a_camera_of_jpegs_is_timed_as_it_comes(tmp_path):
    jpeg = cv2.imencode(".jpg", SMALL)[1].tobytes()

    def parts():
        for _ in range(8):
            yield b"--part\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (
                len(jpeg),
                jpeg,
            )
            time.sleep(0.15)

    with serving(
        web_server(parts, "Content-Type: multipart/x-mixed-replace;boundary=part\r\n")
    ) as host:
        assert transcode(f"http://{host}/video", tmp_path / "out.mp4") == 8
    assert frames_of(tmp_path / "out.mp4")[-1].time > 0.5  # at 25 a second it would be 0.28


@pytest.mark.parametrize(
    ("stop", "name"), [("SIGINT", "a.mp4"), ("SIGHUP", "a.mkv"), ("SIGKILL", "a.mp4")]
)
def test_a_stopped_recording_plays(stop, name, tmp_path):
    with serving(rtsp_camera(None)) as host:
        script = "import signal, sys; from dehaze_nb.cli import main; "
        script += "signal.signal(signal.SIGHUP, signal.SIG_DFL); "  # nohup would have it ignored
        script += "signal.signal(2, signal.default_int_handler); status = main(); "
        script += "sys.exit(3 if 'torch' in sys.modules else status)"
        command = [sys.executable, "-c", script, "run", f"rtsp://{host}/1", "-o", tmp_path / name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_for(lambda: process.poll() is not None or playable(tmp_path / name) >= 10)
                process.send_signal(getattr(signal, stop))
                said = process.communicate(timeout=60)[1]
            finally:
                process.kill()
    assert process.returncode == (-9 if stop == "SIGKILL" else 130) and "Traceback" not in said
    assert playable(tmp_path / name) >= 10 and list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_camera_that_falls_silent_leaves_its_recording_and_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "TIMEOUT", 1.5)
    done = threading.Event()

    def camera():
        yield from filmed("mpegts", 80, paced=False)
        done.wait()

    with (
        serving(web_server(camera)) as host,
        pytest.raises(DehazeError, match=r"nothing came.*kept"),
    ):
        transcode(f"http://{host}/live", tmp_path / "out.mp4")
    done.set()
    assert playable(tmp_path / "out.mp4") >= 79


def test_passwords_reach_the_camera_and_nothing_else(tmp_path, capfd):
    token, target = base64.b64encode(b"eve:s3cret").decode(), tmp_path / "out.mkv"
    with serving(rtsp_camera(10, token, title="rtsp://eve:s3cret@gate/1")) as host:
        assert run(f"rtsp://eve:s3cret@{host}/1?key=s3cret", "-o", target) == 0
        wrong = f"rtsp://eve:s3cret2@{host}/s3cret?key=s3cret"
        assert run(wrong, "-o", target, "--overwrite") == 1
        assert run(wrong, "-o", tmp_path / "a.jpg") == run(wrong, wrong, "-o", tmp_path) == 1
        assert run(target, "-o", wrong.replace("rtsp:", "unknown:")) == 1
        with pytest.raises(SystemExit):
            run(target, "-o", target, wrong)
        with pytest.raises(DehazeError, match="Unauthorized") as raised:
            dehaze_video(wrong, tmp_path / "other.mp4")
    said = "".join([*capfd.readouterr(), *traceback.format_exception(raised.value)])
    assert host in said and "s3cret" not in said
    assert playable(target) >= 9 and b"s3cret" not in target.read_bytes()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_unknown_certificate_is_refused_until_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=gate"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    (secure := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("own.pem", "key.pem")
    with serving(file_server(make_clip(tmp_path / "in.ts").read_bytes()), secure) as host:
        with pytest.raises(DehazeError, match="certificate"):
            transcode(f"https://{host}/in.ts", "out.mp4")
        monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
        assert transcode(f"https://{host}/in.ts", "out.mp4") == len(EVEN)


def test_a_pipeline_gives_frames_before_its_input_ends_and_stops_with_its_reader():
    command = [sys.executable, "-m", "dehaze_nb", "run", "-", "-o", "-", "--codec", "rawvideo"]
    frame = b"FRAME\n" + av.VideoFrame.from_ndarray(SMALL).to_ndarray(format="yuv420p").tobytes()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        (guard := threading.Timer(120, process.kill)).start()
        try:
            process.stdin.write(b"YUV4MPEG2 W64 H48 F25:1 C420\n" + 3 * frame)
            got = b""
            while got.count(b"FRAME\n") < 3:
                got += (chunk := process.stdout.read(65536))
                assert chunk
            process.stdout.close()
            process.stdin.write(frame)
            assert process.wait() == 1 and process.stderr.read() == b""
        finally:
            guard.cancel()
            process.kill()


def test_a_video_is_sent_to_a_server(tmp_path):
    source, got = make_clip(tmp_path / "in.mp4", sound="aac"), []
    with serving(lambda reader, _: got.append(reader.read())) as host:
        assert run(source, "-o", f"tcp://{host}") == 0
        wait_for(lambda: got)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        assert run(source, "-o", f"udp://127.0.0.1:{receiver.getsockname()[1]}") == 0
        receiver.setblocking(False)
        got.append(b"")
        with suppress(BlockingIOError):
            while True:
                got[1] += receiver.recv(65536)
    assert [len(frames_of(io.BytesIO(data))) for data in got] == [len(EVEN)] * 2


@pytest.mark.parametrize(
    ("scheme", "listen"),
    [("rtsp", {"rtsp_flags": "listen", "listen_timeout": "60"}), ("rtmp", {"listen": "1"})],
)
def test_a_video_is_published(scheme, listen, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        url = f"{scheme}://127.0.0.1:{spare.getsockname()[1]}/live/gate"
    script = f"""
import av, itertools
with av.open({url!r}, options={listen | {"analyzeduration": "1"}}) as file:
    print(len(list(itertools.islice(file.decode(video=0), 5))), flush=True)
    for _ in file.demux(): pass
"""
    source = make_clip(tmp_path / "in.mp4", sound="aac")

    def published():
        try:
            return transcode(source, url)
        except DehazeError as error:
            assert "refused" in str(error) and server.poll() is None  # the server is still starting

    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:
            wait_for(published)
            assert server.communicate(timeout=60)[0].strip() == b"5"
        finally:
            server.kill()


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_clip(tmp_path / "clip.mp4")
    write_rgb("bonnet.png", np.repeat([0, 255], 64 * 24 * 3).astype(np.uint8).reshape(SMALL.shape))
    for name in ("1", "2"):
        write_rgb(f"timelapse/{name}.jpg", sample("aerial_town", 64))
    blocks = re.findall(r"(?<!not run -->\n)^```(\w+)\n(.*?)^```", MANUAL.read_text(), re.M | re.S)
    with serving(rtsp_camera(15)) as host:
        for language, code in blocks:
            code = code.replace("camera.local", host)
            if language == "python":
                exec(code, {})
            for line in re.findall(r"^dehaze (.*)", code, re.M):
                assert main(shlex.split(line, comments=True)) == 0, line
    assert playable("gate.mp4") >= 14
