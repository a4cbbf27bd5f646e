"""`dehaze reproduce`. This is the one place where CI runs the paper notebooks."""

import csv
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import papermill
import pytest

from dehaze_nb import load
from dehaze_nb.cli import main
from dehaze_nb.data.miniature import write_miniature
from dehaze_nb.files import project_file
from dehaze_nb.paper import jobs, plan
from dehaze_nb.paper.study import PARAMETERS
from dehaze_nb.paper.trainings import Training
from dehaze_nb.pictures import read_rgb
from dehaze_nb.training.run_folder import exclusive

FIGURES = {"dual_teacher": 9, "dad": 8}


def reproduce(output, *options, profile="smoke"):
    return main(["reproduce", "--profile", profile, "-o", str(output), *map(str, options)])


def own_options(output):
    return ["--method", f"{output}/mine.py:halve", "--limit", "msbdn=0", "--limit", "yoly=1"]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    output = tmp_path_factory.mktemp("smoke")
    (output / "mine.py").write_text("def halve(image):\n    return image // 2\n")
    assert reproduce(output, *own_options(output)) == 0
    return output


@pytest.mark.parametrize("paper", FIGURES)
def test_smoke_writes_every_table_marked_as_no_result(smoke, paper):
    for number in (1, 2, 3):
        stem = smoke / paper / f"table{number}"
        rows = list(csv.DictReader(stem.with_suffix(".csv").read_text("utf-8").splitlines()))
        assert len(rows) > 3 and all(row["Note"].startswith("No result") for row in rows)
        for suffix in (".md", ".tex"):
            assert "No result" in stem.with_suffix(suffix).read_text("utf-8")


@pytest.mark.parametrize("paper", FIGURES)
def test_smoke_writes_every_figure_with_the_mark_in_its_pixels(smoke, paper):
    for number in range(1, FIGURES[paper] + 1):
        figure = read_rgb(smoke / paper / f"figure{number}.png").astype(int)
        red, green, blue = np.moveaxis(figure[-12:], 2, 0)
        assert ((red > 240) & (green < 150) & (green == blue)).sum() > 50, number
        assert figure[:-12].std() > 10, number
    assert (smoke / paper / "figure2.pdf").read_bytes().startswith(b"%PDF")


def test_records_say_how_each_output_was_made_and_name_no_folder(smoke):
    records = list(smoke.glob("d*/*.json"))
    assert len(records) >= 23
    for path in records:
        record = json.loads(path.read_bytes())
        assert record["commit"] and record["versions"]["torch"] and record["title"]
        assert record["settings"]["profile"] == "smoke"
        assert smoke.name not in path.read_text("utf-8")


def test_the_report_shows_everything(smoke):
    page = (smoke / "report.html").read_text("utf-8")
    opening, _, papers = page.partition("<h2>What held")
    assert "No result" in opening and "<td>DCP</td>" in opening and "<img " in opening
    assert papers.count("<img ") == 17 and papers.count("<table>") >= 6
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]+)"', page))


def test_the_tables_have_the_own_row_the_limits_and_the_derived_numbers(smoke):
    lines = (smoke / "dual_teacher/table1.md").read_text("utf-8").splitlines()
    rows = {line.split("|")[1].strip(): line for line in lines if line.startswith("|")}
    assert "halve" in rows and "halve" in (smoke / "dad/table2.md").read_text("utf-8")
    assert "†" in rows["YOLY (2 steps)"]
    assert any("MSBDN" in line and "skipped on request" in line for line in lines)
    header, enid = (rows[label].split("|") for label in ("Method", "ENID (the authors')"))
    assert "(derived)" in header[[cell.strip() for cell in enid].index("0.650")]


def test_the_notebooks_find_the_stages_that_the_command_trained(smoke):
    stages = [path.parent.name for path in smoke.glob("cache/*/checkpoint.pt")]
    assert len(stages) > 20 and len({name.rpartition("-")[0] for name in stages}) == len(stages)


def test_a_second_smoke_run_does_nothing(smoke, capsys):
    assert reproduce(smoke, *own_options(smoke)) == 0
    assert capsys.readouterr().out.count("up to date") == len(plan.PLAN)


def test_the_plan_lists_every_notebook_and_all_take_the_same_parameters():
    assert sorted(project_file("nbs/21_reproduce").glob("*.ipynb")) == [
        each.path for each in plan.PLAN
    ]
    for notebook in plan.PLAN:
        assert tuple(papermill.inspect_notebook(notebook.path)) == PARAMETERS


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", plan.PLAN[0].path, tmp_path / "run.ipynb"]
    options = ["-p", "profil", "cpu", "-p", "output", tmp_path / "out"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "no parameter is called profil" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_all_that_is_missing_and_writes_nothing(tmp_path, capsys):
    assert reproduce(tmp_path / "out", "--dry-run", "--data-root", tmp_path, profile="paper") == 0
    lines = capsys.readouterr().out.splitlines()
    for name in ("RTTS", "URHI", "SOTS indoor", "ITS", "OTS", "HazeRD", "RIDCP", "PSD", "DAD"):
        assert any(line.strip().startswith(name) and "https://" in line for line in lines), name
    assert any("dehaze train --recipe enid" in line for line in lines)
    assert any(re.fullmatch(r"  in all +\d+ h, [\d.]+ GB", line) for line in lines)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", plan.TRAINED)
def test_the_advised_training_makes_the_file_that_the_advice_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    root = write_miniature(Path("DATA_ROOT"), ["urhi", "reside_clear", "rtts"], count=2)
    command, made = re.search("`dehaze (.*)`, and copy (.*) to ", plan.problem(name, root)).groups()
    assert "--profile paper" in command
    assert main(command.replace("--profile paper", "--profile smoke").split()) == 0
    assert load(name, made).name.startswith(name)


def test_a_limit_for_no_method_is_refused(tmp_path, capsys):
    assert reproduce(tmp_path, "--limit", "yolo=5") == 1
    assert "'yolo', which is no method" in capsys.readouterr().err


def test_jobs_share_the_trainings_and_each_is_done_once(tmp_path, monkeypatch):
    done, both = [], threading.Barrier(2, timeout=60)

    def train(name):
        if name not in done:
            with exclusive(tmp_path / "shared stage.lock"):
                done.extend({"shared"} - set(done))
            both.wait()  # which only two jobs at work side by side can pass
            done.append(name)

    runs = [Training(name, partial(train, name), {("toy", name): None}) for name in "ab"]
    monkeypatch.setattr(jobs.Trainings, "of", lambda *_: {run.key: run for run in runs})
    monkeypatch.setattr(jobs, "run_notebook", lambda *_: done.extend({"notebook"} - set(done)))
    given = plan.select(["networks"]), plan.Parameters("cpu", tmp_path, tmp_path, tmp_path)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(jobs.Job.run, [jobs.Job(*given), jobs.Job(*given)])) == [{}, {}]
    assert sorted(done) == ["a", "b", "notebook", "shared"] and done[-1] == "notebook"


def test_a_notebook_without_its_data_is_not_started(tmp_path, capsys):
    options = ["--only", "dual_teacher/table2", "--data-root", tmp_path]
    assert reproduce(tmp_path, *options, profile="cpu") == 1
    assert "611_detection failed: not started, for want of test_fog" in capsys.readouterr().err


WRITE = """
from pathlib import Path
Path(output, "dad").mkdir(exist_ok=True)
Path(output, "dad/{0}.csv").write_text("a")
record = dict(commit="c", settings=dict(profile=profile, rehearse=rehearse))
Path(output, "dad/{0}.json").write_text(__import__("json").dumps(record))
"""


@pytest.fixture
def toy_plan(tmp_path, monkeypatch):
    """Puts one-cell notebooks in the place of the papers'; the first writes table1, and so on."""

    def install(*sources):
        notebooks = [plan.Notebook(f"toy{n}", "dad", f"table{n}") for n in (1, 2, 3)]
        monkeypatch.setattr(plan, "project_file", lambda name: tmp_path / name.split("/")[-1])
        for module in ("plan", "runner", "report"):
            monkeypatch.setattr(f"dehaze_nb.paper.{module}.PLAN", notebooks[: len(sources)])
        for notebook, source in zip(notebooks, sources, strict=False):
            kernel = {"name": "python3", "display_name": "python3", "language": "python"}
            cells = [nbformat.v4.new_code_cell(source)]
            nbformat.write(
                nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}),
                notebook.path,
            )

    return install


def test_a_failure_names_itself_and_stops_no_other(toy_plan, tmp_path, capsys):
    failing = "import sys; print('half way', file=sys.stderr); raise ValueError('bad <thing>')"
    toy_plan(failing, "import sys; sys.exit(0)", WRITE.format("table3"))
    output = tmp_path / "a {folder} 'é'"
    assert reproduce(output) == 1
    errors = capsys.readouterr().err
    assert "toy1 failed: ValueError: bad <thing>" in errors
    assert errors.count("dehaze: toy1: half way\n") == 1 and "Traceback" in errors
    assert "toy2 failed: it ended without writing table2.csv" in errors
    assert (output / "dad/table3.csv").exists()
    assert "toy1 failed: ValueError: bad &lt;thing&gt;" in (output / "report.html").read_text(
        "utf-8"
    )


def test_only_what_changed_is_redone_and_results_are_safe_from_smoke(toy_plan, tmp_path, capsys):
    toy_plan(WRITE.format("table1"), WRITE.format("table2"))
    output = tmp_path / "out"
    assert reproduce(output, profile="cpu") == 0
    (output / "dad/table2.csv").write_text("edited")
    capsys.readouterr()
    assert reproduce(output, profile="cpu") == 0
    assert re.search("toy1 ... up to date\ntoy2 ...\ntoy2 ... done", capsys.readouterr().out)
    assert (output / "dad/table2.csv").read_text() == "a"

    assert reproduce(output) == 1
    assert "holds results of the cpu profile" in capsys.readouterr().err
    assert '"cpu"' in (output / "dad/table1.json").read_text()
    assert reproduce(output, "--overwrite", "--only", "table1") == 0
    assert '"smoke"' in (output / "dad/table1.json").read_text()
