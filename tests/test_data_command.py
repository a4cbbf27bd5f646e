"""The manifest and `dehaze data`. Downloads go only to a loopback server that these tests start."""

import csv
import hashlib
import io
import threading
import zipfile
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dehaze_nb.cli import main
from dehaze_nb.data.manifest import read_manifest
from dehaze_nb.errors import DehazeError
from dehaze_nb.files import package_file, project_file
from dehaze_nb.networks.published import PUBLISHED

MANIFEST = read_manifest()
TEXT = project_file("data_manifest.csv").read_text()
ROWS = list(csv.reader(io.StringIO(TEXT)))


def saved(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


SAVES = {
    "bom": "\ufeff" + saved(ROWS),
    "semicolons": "sep=;\r\n" + saved(ROWS, delimiter=";"),
    "tabs": saved(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "title and gaps": saved([["My data"], [], *ROWS[:3], [""] * 12, *ROWS[3:]]),
    "columns moved": saved([[*row[::-1], "remark", ""] for row in ROWS]),
    "headings": saved([[f" {name.title()} " for name in ROWS[0]], *ROWS[1:]]),
    "numbers": TEXT.replace(",4322,", ',"4,322",').replace(",4807,", ",4807.00,"),
}


@pytest.mark.parametrize("text", SAVES.values(), ids=SAVES)
def test_the_manifest_as_a_spreadsheet_saves_it(tmp_path, text):
    (path := tmp_path / "manifest.csv").write_bytes(text.encode())
    assert read_manifest(path) == MANIFEST


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",4322,", ",many,", "line 2: write the count"),
        (",RTTS,voc,", ",../RTTS,voc,", "line 2: .* inside the data root"),
        (",voc,4322", ",coco,4322", "line 2: layout"),
        ("\nurhi,", "\nrtts,", "line 3: another row"),
        ("name,label", "label", "no line names the columns"),
    ],
)
def test_a_mistake_in_the_manifest_is_located(tmp_path, old, new, message):
    (path := tmp_path / "manifest.csv").write_text(TEXT.replace(old, new))
    with pytest.raises(DehazeError, match=message):
        read_manifest(path)


def test_the_manifest_agrees_with_the_package():
    paths = {entry.path for entry in MANIFEST.values()}
    assert {f"weights/{published.file}" for published in PUBLISHED.values()} <= paths
    for listing in package_file("assets/subsets").iterdir():
        assert len(listing.read_text().splitlines()) >= MANIFEST[listing.stem].count


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FILES = {
    "/weights": b"weights",
    "/short": b"wei",
    "/page": b"<html>Sign in</html>",
    "/fog.zip": zipped(
        {
            "repo/DAWN/Fog/foggy-001.jpg": "picture",
            "repo/DAWN/Fog/VOC/foggy-001.xml": "labels",
            "repo/DAWN/Fog/outside-the-subset.jpg": "picture",
            "repo/DAWN/Rain/foggy-002.jpg": "picture",
        }
    ),
    "/odd.zip": zipped({"../../above.png": "picture", "/absolute.png": "picture"}),
}


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in FILES:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if self.path == "/page" else "application/zip")
        self.send_header("Content-Length", len(FILES[self.path]) + 4 * (self.path == "/short"))
        self.end_headers()
        self.wfile.write(FILES[self.path])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Run `dehaze data --download` on one row whose address is on the loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Files)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def run(row, address, **changes):
        entry = replace(
            MANIFEST[row], url=f"http://127.0.0.1:{server.server_port}{address}", **changes
        )
        (manifest := tmp_path / "manifest.csv").write_text(saved([ROWS[0], asdict(entry).values()]))
        options = ["--manifest", str(manifest), "--data-root", str(tmp_path / "root")]
        return main(["data", "--download", entry.name, *options])

    run.requests = server.requests
    run.files = lambda: sorted(
        path.relative_to(tmp_path).as_posix()
        for path in tmp_path.rglob("*")
        if path.is_file() and path.suffix != ".csv"
    )
    yield run
    server.shutdown()
    server.server_close()


def test_a_weight_file_is_fetched_once(download, capsys):
    checksum = hashlib.sha256(b"weights").hexdigest()
    assert [download("yolov3u", "/weights", sha256=checksum) for _ in range(2)] == [0, 0]
    assert download.requests == ["/weights"] and download.files() == ["root/weights/yolov3u.pt"]
    assert "checksum matches" in capsys.readouterr().out
    assert download("yolov3u", "/weights", sha256="0" * 64) == 1
    assert "wrong checksum" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("address", "checksum", "message"),
    [
        ("/gone", "", "404"),
        ("/short", "", "closed early"),
        ("/page", "", "web page"),
        ("/weights", "0" * 64, "checksum differs"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_where(
    download, capsys, address, checksum, message
):
    assert download("yolov3u", address, sha256=checksum) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "put it at weights/yolov3u.pt" in line and download.files() == []


def test_a_set_is_picked_from_its_archive_and_keeps_existing_files(download, tmp_path):
    (mine := tmp_path / "root/test_fog/JPEGImages/foggy-001.jpg").parent.mkdir(parents=True)
    mine.write_text("mine")
    assert download("test_fog", "/fog.zip", count=1) == 0
    assert download.files() == [
        "root/test_fog/Annotations/foggy-001.xml",
        "root/test_fog/JPEGImages/foggy-001.jpg",
    ]
    assert mine.read_text() == "mine"


def test_an_archive_does_not_choose_where_files_go(download, capsys):
    assert download("urhi", "/odd.zip") == 1
    assert "incomplete  2 of 4807 pictures" in capsys.readouterr().out
    assert download.files() == ["root/URHI/above.png", "root/URHI/absolute.png"]


def test_a_file_that_is_no_archive_is_reported(download, capsys):
    assert download("urhi", "/weights") == 1
    assert "not a whole ZIP archive" in capsys.readouterr().err and download.files() == []


def test_the_listing_says_where_to_get_every_row(tmp_path, capsys):
    assert main(["data", "--data-root", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [line.split()[0] for line in lines] == list(MANIFEST)
    assert all("https://" in line or "--download" in line for line in lines)
    assert main(["data", "rtst", "--data-root", str(tmp_path)]) != 0
    assert "'rtst' is not one of" in capsys.readouterr().err
