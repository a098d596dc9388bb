"""The trainers' configs and run folders, the replicated grid, and the studies built on them."""

import csv
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchstruct as ts
from models.setting import complexity, direction_error, recovered
from models.single_index import SingleIndex
from trainers import studies, study
from trainers.config import parse
from trainers.curves import Curves
from trainers.findings import Finding
from trainers.grid import Job, Replicated, cells_of, replicate
from trainers.run import Run, replacing
from trainers.trials import Trials

ROOT = Path(__file__).parents[1]
SMALL = {
    "setting": "models.subexponential.Subexponential",
    "repeats": 3,
    "workers": 1,
    "sizes": [20, 80],
    "grid": {"p": [12], "data": ["Gaussian", "exponential"]},
    "figures": {"error": {"x": "n", "y": "error", "lines": "data"}},
    "findings": {"slope": {"report": "slope", "x": "n", "y": "error", "by": ["data"]}},
}


def arguments(out, *others, **changes):
    return ["--config", yaml.safe_dump(SMALL | changes), "--out", str(out), *others]


def refusal(args):
    with pytest.raises(SystemExit) as stop:
        study.main(args)
    assert isinstance(stop.value.code, str) and "\n" not in stop.value.code
    return stop.value.code


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    study.main(arguments(out))
    return out


@pytest.mark.parametrize(
    ("others", "changes", "named"),
    [
        (["--repeat", "3"], {}, "--repeat"),
        ([], {"repeets": 3}, "repeets"),
        ([], {"figures": {"f": {"x": "n", "y": "error", "lnes": "data"}}}, "lnes"),
        ([], {"findings": {"f": {"report": "slop", "x": "n", "y": "error"}}}, "slop"),
        ([], {"grid": {"pp": [12]}}, "pp"),
        (["--grid.data=[Gausian]"], {}, "Gausian"),
        ([], {"also": [{"nrom": ["groups"]}]}, "nrom"),
        ([], {"shared": {"link": ["sine"]}}, "link"),
        ([], {"shared": {"p": [12]}}, "not in both"),
        ([], {"shared": {"norm": ["ℓ1", "groups"]}}, "only the response"),
        ([], {"setting": "models.robust.Robusd"}, "Robusd"),
        ([], {"setting": "modles.robust.Robust"}, "modles"),
        ([], {"grid": {"p": [2]}}, "nonzeros"),
        (["--sizes=[20,20]"], {}, "sizes needs distinct"),
        (["--sizes=[0]"], {}, "sizes must be positive"),
        (["--repeats=0"], {}, "repeats must be positive"),
        (["--repeats=many"], {}, "repeats"),
        (["--device=gpu"], {}, "'gpu'"),
        (["--device=cuda:99"], {}, "cuda:99 is missing"),
        (["--config=absent.yaml"], {}, "absent.yaml"),
    ],
)
def test_a_mistake_is_one_line_that_names_it_and_leaves_no_run(others, changes, named, tmp_path):
    assert named in refusal(arguments(tmp_path, *others, **changes))
    assert not snapshot(tmp_path)


def test_a_run_saves_its_config_results_figures_and_events(finished):
    config, _ = parse(study.Study, ["--config", str(finished / "config.yaml")])
    assert config == parse(study.Study, arguments(finished))[0]
    results = pd.read_csv(finished / "results.csv")
    assert len(results) == 2 * 2 * 3 and results.converged.all() and results.strength.is_unique
    means = results[results.data == "Gaussian"].groupby("n").error.mean()
    slopes = pd.read_csv(finished / "findings" / "slope.csv", index_col="data").value
    assert slopes["Gaussian"] == pytest.approx(math.log(means[80] / means[20], 4))
    assert (finished / "figures" / "error.png").read_bytes().startswith(b"\x89PNG")

    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert events.Tags()["images"] == ["error"] and events.Scalars("fits")[0].value == 12
    assert events.PluginTagToContent("hparams")
    (series,) = finished.glob("tensorboard/*Gaussian*")
    logged = {x.step: x.value for x in EventAccumulator(str(series)).Reload().Scalars("error")}
    assert logged == pytest.approx(means.to_dict())


def test_another_configs_folder_is_refused_untouched(finished):
    before = snapshot(finished)
    assert "differs in seed, grid.p" in refusal(arguments(finished, "--seed=1", "--grid.p=[13]"))
    assert snapshot(finished) == before


def test_a_folder_of_other_files_or_in_use_is_refused(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "holds no run" in refusal(arguments(tmp_path))
    assert snapshot(tmp_path) == {tmp_path / "results.csv": b"mine"}
    with Run.open(tmp_path / "busy", {}):
        assert "another process" in refusal(arguments(tmp_path / "busy"))


def test_a_mended_figure_is_drawn_from_the_fits_already_made(tmp_path, monkeypatch):
    mistaken = {"f": {"x": "n", "y": "eror"}}
    assert "eror" in refusal(arguments(tmp_path, figures=mistaken))
    monkeypatch.setattr(Trials, "__call__", lambda *_: pytest.fail("a fit was made again"))
    study.main(arguments(tmp_path, "--workers=2"))
    assert (tmp_path / "figures" / "error.png").exists()


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "plain"], "mixed": [-1, "-x", None]})
    Run(tmp_path, {}).save_table("t", table.assign(x=-0.5, kind=pd.Categorical(["+a"] * 3)))
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["'=name", "mixed", "x", "kind"],
        ["'=1+1", "-1", "-0.5", "'+a"],
        ["'@a", "'-x", "-0.5", "'+a"],
        ["plain", "", "-0.5", "'+a"],
    ]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    run = Run(tmp_path, {})
    assert run.checkpoint() is None
    run.save_checkpoint({"step": 3})
    with pytest.raises(RuntimeError), replacing(tmp_path / "checkpoint.pt") as draft:
        draft.write_text("half")
        raise RuntimeError
    assert run.checkpoint() == {"step": 3}


def seeds(folder, axes, paired=(), **options):
    def work(job):
        return pd.DataFrame({"repeat": job.repeats, "seed": job.seeds})

    config = Replicated(out=folder, workers=1, **options)
    rows = pd.concat(replicate(work, cells_of(axes), config, Run(folder, {}), paired))
    return rows.set_index(["a", "b", "repeat"]).seed.to_dict()


def test_a_seed_depends_on_the_cell_and_the_repeat_alone(tmp_path):
    axes = {"a": [1, 2], "b": ["x", "y"]}
    first = seeds(tmp_path / "first", axes, repeats=5, batch=2)
    assert len(set(first.values())) == 20
    larger = seeds(tmp_path / "larger", {"b": ["z", "y", "x"], "a": [2, 1]}, repeats=7, batch=3)
    assert first.items() <= larger.items()
    assert set(first.values()).isdisjoint(seeds(tmp_path / "other", axes, seed=1).values())
    paired = seeds(tmp_path / "paired", axes, ["b"])
    assert paired[1, "x", 3] == paired[1, "y", 3] != paired[2, "y", 3]


def group_is_alive(process):
    listed = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True)
    members = (line.split() for line in listed.stdout.splitlines())
    return any(int(group) == process.pid and state[0] != "Z" for group, state in members)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.skipif(os.name != "posix", reason="lists a process group")
def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_result(tmp_path):
    killed, whole = (arguments(tmp_path / x, repeats=20, batch=1) for x in ("killed", "whole"))
    study.main(whole)
    command = [sys.executable, "-m", "trainers.study", *killed, "--workers=2"]
    parts = tmp_path / "killed" / "parts"
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            wait_until(lambda: len(snapshot(parts)) >= 3 or process.poll() is not None, 300)
        finally:
            process.kill()
    wait_until(lambda: not group_is_alive(process), 60)
    kept = {file: file.stat().st_mtime_ns for file in snapshot(parts)}
    assert 3 <= len(kept) < 40

    study.main(killed)
    assert {file: file.stat().st_mtime_ns for file in kept} == kept
    for name in ("results.csv", "findings/slope.csv", "figures/error.png"):
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_batch_on_a_shared_design_gives_each_data_sets_own_fit():
    trials = Trials(SingleIndex, [150], {"link": ["linear", "cubic"]})
    rows = trials(Job({"p": 12}, range(2), (5, 6), "cpu"))
    setting = SingleIndex(link="cubic", p=12)
    data = setting.generator().sample(150, seed=6)
    own = rows[(rows.link == "cubic") & (rows.repeat == 1)].set_index("estimator").error
    for name, model in setting.estimators(data.coef).items():
        alone = direction_error(model.fit(data.X, data.y).direction, data.coef)
        assert own[name] == pytest.approx(float(alone), abs=1e-4)


def test_fits_that_do_not_converge_are_kept_and_counted(tmp_path, monkeypatch, capsys):
    fit = ts.Model.fit
    lasso = ts.Model(ts.Squared(), penalty=0.01 * ts.L1())
    monkeypatch.setattr(
        ts.Model, "fit", lambda _, X, y: fit(lasso, X, y, solver="fista", max_iter=1)
    )
    study.main(arguments(tmp_path))
    results = pd.read_csv(tmp_path / "results.csv")
    missed = results[~results.converged]
    assert len(results) == 12 and len(missed) and (missed.gap > 1e-6).all()
    assert f"{len(missed)} did not converge" in capsys.readouterr().out


def test_the_measures_follow_their_definitions():
    truth = torch.tensor([0.6, -0.8, 0.0])
    coef = torch.tensor([[1, -2, 0.5], [1, 2, 0], [1, -2, -1.5], [1, 0, 0], [0, 0, 0]])
    assert recovered(coef, truth).tolist() == [True, False, False, False, False]
    errors = direction_error(torch.stack([truth, -truth, 0 * truth]), truth)
    assert errors.tolist() == pytest.approx([0, 2, math.sqrt(2)])
    assert complexity(ts.distributions.SparseCoef(500, 5)) == 5 * math.log(500)
    assert complexity(ts.distributions.GroupSparseCoef(500, 5, 3)) == 3 * (5 + math.log(100))


def long(curves):
    return pd.DataFrame(curves).rename_axis("repeat").reset_index().melt("repeat", None, "x", "y")


@pytest.mark.parametrize(
    ("report", "curves", "expected"),
    [
        ("transition", {10: [0, 0], 20: [0, 0], 30: [1, 1], 40: [1, 1]}, [21, 25, 29]),
        ("transition", {10: [1, 1], 20: [0.2, 0.2]}, [math.inf, 16.25, 11.25]),
        ("transition", {10: [0.3, 0.3], 20: [0.7, 0.7]}, [-math.inf, 15, math.inf]),
        ("slope", {1: [7, 9], 4: [3, 5], 16: [1, 3]}, [-0.5]),
        ("ends", {3: [5, 7], 1: [1, 3], 2: [0, 0]}, [2, 6, 3]),
    ],
)
def test_findings_are_read_off_the_mean_curve(report, curves, expected):
    table = Finding(report, "x", "y").table(long(curves))
    assert table.value.tolist() == pytest.approx(expected)
    assert ((table.low <= table.value) & (table.value <= table.high)).all()


def test_a_ranking_compares_in_pairs():
    base = np.arange(10.0)
    scores = {"steady": base + 0.01, "least": base, "erratic": base + 0.1 + (-1) ** base}
    (row,) = Finding("ranking", "x", "y").table(long(scores)).itertuples()
    assert (row.best, row.tied, row.least) == ("least", "erratic", 4.5)


@pytest.mark.parametrize(
    ("statistic", "values", "expected"),
    [
        ("mean", [1, 2, 3], (2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5)),
        ("spread", [1, 2, 3], (2, 1, 3)),
        ("share", [0] * 10, (0, 0, 0.2775)),
        ("median", range(1, 101), (50.5, 40, 61)),
        ("mean", [7], (7, 7, 7)),
    ],
)
def test_bands_are_the_textbook_ones(statistic, values, expected):
    (point,) = Curves("x", "y", statistic=statistic).summarise(long({1: values})).itertuples()
    assert (point.value, point.low, point.high) == pytest.approx(expected, abs=1e-4)


def test_the_studies_have_the_published_sizes_and_the_manual_shows_each_figure():
    fits, manual = {}, (ROOT / "docs" / "studies.md").read_text(encoding="utf-8")
    for file in (file for trainer, file in studies.studies() if trainer == "study"):
        config, _ = parse(study.Study, ["--config", str(file)])
        variants = len(config.cells()) * len(cells_of(config.shared))
        fits[studies.folder_name(file)] = variants * len(config.sizes) * config.repeats
        assert all(f"figures/{name}.png" in manual for name in config.figures)
    stated = {"subexponential": 24_000, "quantile": 13_000, "robust": 1200, "single-index": 8000}
    assert stated.items() <= fits.items()


@pytest.mark.gpu
def test_a_study_runs_on_a_gpu_and_repeats_itself(tmp_path):
    for name in "ab":
        study.main(arguments(tmp_path / name, "--device=cuda"))
    first, second = (pd.read_csv(tmp_path / name / "results.csv") for name in "ab")
    assert first.converged.all() and first.error.tolist() == pytest.approx(second.error.tolist())
    assert first.groupby("n").error.mean().is_monotonic_decreasing
