"""The bandit trainer, its problems and configs, and the bandit benchmark's own side."""

import math
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchstruct as ts
from benchmarks.bandits import product
from benchmarks.bandits.race import BanditResult, Lap
from benchmarks.bandits.timing import Pace
from benchmarks.report import bandit_sections
from models.bandits import Digits, Linear
from torchstruct import bandits
from trainers import bandit, studies
from trainers.config import parse
from trainers.findings import Finding
from trainers.grid import Job
from trainers.plays import Plays, checkpoints, settled_from

ROOT = Path(__file__).parents[1]
CONFIGS = [file for trainer, file in studies.studies() if trainer == "bandit"]
SMALL = {
    "problem": "models.bandits.Linear",
    "rounds": 50,
    "repeats": 3,
    "batch": 2,
    "workers": 1,
    "grid": {"p": [6], "policy": ["episodic", "LinUCB", "uniform"]},
    "tuning": {"LinUCB": {"alpha": [100, 0.1]}},
    "figures": {"regret": {"x": "round", "y": "regret", "lines": "policy"}},
    "findings": {
        "ratios": {"report": "ratios", "x": "policy", "y": "regret", "where": {"final": [1]}}
    },
}


def arguments(out, *others, **changes):
    return ["--config", yaml.safe_dump(SMALL | changes), "--out", str(out), *others]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    bandit.main(arguments(out))
    return out


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rounds": 0}, "rounds must be positive"),
        ({"grid": {"p": [6]}}, "needs the axis policy"),
        ({"grid": {"policy": ["Greedy", "Gredy"]}}, "Gredy"),
        ({"grid": {"policy": ["Greedy"], "sigma": [1]}}, "sigma"),
        ({"grid": {"policy": ["Greedy"], "smoothing": [1, -1]}}, "smoothing"),
        ({"grid": {"policy": ["Greedy"], "norm": ["ℓ1", "nuclear"], "p": [6]}}, "square"),
        ({"tuning": {"LinUBC": {"alpha": [1]}}}, "LinUBC"),
        ({"tuning": {"LinUCB": {"alfa": [1]}}}, "alfa"),
        ({"tuning": {"LinUCB": {"alpha": [1, -1]}}}, "alpha must be non-negative"),
        ({"problem": "models.bandits.Digits", "grid": {"policy": ["episodic"]}}, "episodic"),
    ],
)
def test_a_mistake_is_named_in_one_line_before_anything_is_played(changes, named, tmp_path):
    with pytest.raises(SystemExit) as stop:
        bandit.main(arguments(tmp_path, **changes))
    assert named in stop.value.code and "\n" not in stop.value.code
    assert not list(tmp_path.glob("[!.]*"))


def test_a_baseline_is_reported_at_its_best_options(finished):
    tried = pd.read_csv(finished / "findings" / "final-regret.csv", index_col="options")
    assert tried.value["alpha=0.1"] < tried.value["alpha=100"]
    assert tried.best.tolist() == [True, False, True, True]
    results = pd.read_csv(finished / "results.csv")
    assert set(results.options) == {"defaults", "alpha=0.1"}
    assert len(results) == 3 * 3 * len(checkpoints(50))
    means = results[results["round"] == 50].groupby("policy").regret.mean()
    assert means["LinUCB"] == pytest.approx(tried.value["alpha=0.1"])
    ratios = pd.read_csv(finished / "findings" / "ratios.csv", index_col="quantity").value
    assert ratios["episodic / LinUCB"] == pytest.approx(means["episodic"] / means["LinUCB"])


def test_tensorboard_has_the_curves_the_figure_and_the_hparams(finished):
    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert events.Tags()["images"] == ["regret"] and events.PluginTagToContent("hparams")
    means = pd.read_csv(finished / "results.csv").query("policy == 'episodic'").groupby("round")
    (series,) = finished.glob("tensorboard/*episodic*")
    scalars = EventAccumulator(str(series)).Reload().Scalars
    for tag in ("regret", "error", "eigenvalue"):
        assert {x.step: x.value for x in scalars(tag)} == pytest.approx(means[tag].mean().to_dict())
    assert events.Scalars("final regret/episodic")[0].value == scalars("regret")[-1].value


def test_an_interrupted_study_resumes_to_the_same_results(finished, tmp_path, monkeypatch):
    play, jobs = Plays.__call__, []

    def interrupted(self, job):
        jobs.append(job)
        if len(jobs) == 4:
            raise KeyboardInterrupt
        return play(self, job)

    monkeypatch.setattr(Plays, "__call__", interrupted)
    with pytest.raises(SystemExit, match="resumes"):
        bandit.main(arguments(tmp_path, figures={}))
    bandit.main(arguments(tmp_path, figures={}))
    assert len(jobs) == 4 * 2 + 1
    assert len({job.seeds for job in jobs}) == 2  # Every policy faces the same two batches.
    assert (tmp_path / "results.csv").read_bytes() == (finished / "results.csv").read_bytes()


def test_a_jobs_rows_are_the_simulations_own_numbers():
    plays, cell = Plays(Linear, 50, {}), {"p": 6, "policy": "episodic", "options": "defaults"}
    rows = plays(Job(cell, range(3, 5), (7, 8), "cpu")).set_index(["repeat", "round"]).loc[4]
    policy, environment = plays.build(cell, (7, 8), "cpu")
    played = bandits.simulate(policy, environment, 50)
    assert rows.index.tolist() == [8, 11, 16, 23, 32, 45, 50]
    assert rows.regret[23] == pytest.approx(float(played.regret[1, :23].sum()))
    error = float((played.policy.coef[1] - environment.coef[1, 0]).norm())
    assert rows.error[23] != rows.error[32] == rows.error[50] == pytest.approx(error)
    Z = played.policy.log.contexts[1, :16]
    assert rows.eigenvalue[23] == pytest.approx(float(torch.linalg.eigvalsh(Z.T @ Z / 16)[0]))


@pytest.mark.parametrize(("p", "expected"), [(3, 16), (4, 32), (20, 41)])
def test_algorithm_2_settles_when_it_has_fitted_an_episode_of_over_2p_rows(p, expected):
    policy = bandits.StructuredGreedy(ts.L1(), 1.0)
    played = bandits.simulate(policy, bandits.GaussianArms(torch.ones(p), 2), 40)
    assert settled_from(played.policy, 40).tolist() == [expected]


def test_algorithm_3_settles_when_its_least_played_arm_has():
    arms = bandits.GaussianArms(torch.eye(3), shared=False, runs=2)
    played = bandits.simulate(bandits.HighDimensionalGreedy(ts.L1(), 1.0, 3), arms, 120).policy
    for actions, since in zip(played.log.actions, settled_from(played, 120), strict=True):
        least = [int(actions[:end].bincount().min()) for end in (since - 1, since)]
        assert least == [3 + 6 + 12 - 1, 3 + 6 + 12]


def test_ratios_are_of_the_first_to_appear_over_each_other_and_over_their_least():
    regrets = {"ours": [1, 3], "b": [3, 5], "a": [7, 9]}
    rows = pd.DataFrame(regrets).rename_axis("repeat").reset_index().melt("repeat", None, "x", "y")
    table = Finding("ratios", "x", "y").table(rows).set_index("quantity")
    expected = {"ours / b": 0.5, "ours / a": 0.25, "ours / the least of those": 0.5}
    assert table.value.to_dict() == expected
    assert table.loc["ours / b", ["low", "high"]].tolist() == pytest.approx([1 / 3, 3 / 5])


@pytest.mark.parametrize(
    ("norm", "size"), [("ℓ1", 2.0), ("groups", 1.0), ("nuclear", 1.0), ("ridge", 0.5)]
)
@pytest.mark.parametrize(("parameter", "count"), [("shared", 1), ("per arm", 3)])
def test_each_truth_has_its_norms_structure_and_gives_the_radius(norm, size, parameter, count):
    problem = Linear(norm, parameter, p=16, smoothing=2)
    environment = problem.environment([1, 2], "cpu")
    assert environment.coef.shape == (2, count, 16) and environment.sigma == 0.5
    assert not torch.equal(*environment.coef)
    assert environment.coef.norm(dim=-1).flatten().tolist() == pytest.approx([1] * 2 * count)
    policy = problem.policies(environment)["episodic"]()
    assert policy.shared == (count == 1)
    assert policy.radius.flatten().tolist() == pytest.approx([size] * 2 * count)


def test_the_digits_are_standardised_and_padded():
    digits = Digits().environment([1, 2], "cpu")
    assert (digits.runs, digits.arms, digits.X.shape) == (2, 10, (1797, 264))
    assert digits.X[:, :64].var(0).sum() == pytest.approx(61)
    assert digits.X[:, 64:].std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_each_config_is_valid_and_the_manual_shows_its_figures(file):
    config, _ = parse(bandit.BanditStudy, ["--config", str(file)])
    manual = (ROOT / "docs" / "bandit-studies.md").read_text(encoding="utf-8")
    assert config.figures and all(f"figures/{name}.png" in manual for name in config.figures)
    if config.tuning:
        assert config.repeats >= 8 and "Greedy" not in config.tuning


@pytest.mark.parametrize("shared", [False, True])
def test_the_benchmark_plays_the_same_rounds_live_as_in_simulation(shared, monkeypatch):
    monkeypatch.setattr(product, "timed", lambda play, _: play())
    contexts, means, _ = product.draws(shared, 60, seed=0)
    assert contexts.shape == (60, 10, 100) and (contexts[:, 0] == contexts[:, 9]).all() != shared
    regret = product.simulated(shared, 60, seed=0, runs=1)
    assert 0 < regret < (means.max(1) - means.min(1)).sum()
    assert product.live(shared, 60, seed=0) == pytest.approx(regret)


def test_the_benchmark_judges_each_lap_against_the_fastest_peer():
    def lap(use, rate, target=None):
        return Lap("m", use, Pace(rate, math.pi), target=target)

    own = [lap("one", 4900, 50), lap("batch", 5000, 50)]
    result = BanditResult("j", own, [lap("slow", 50), lap("fast", 100)], [lap("batched", 9000)])
    one, batch, *_ = bandit_sections([result])[-1].splitlines()[2:]
    assert one.endswith("| one | 4,900 | 3.1 | 49.00× | 50×, MISSED |")
    assert batch.endswith("| 50.00× | 50×, met |")
    assert "×" not in bandit_sections([BanditResult("j", own)])[-1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "changes",
    [
        {"grid": {"p": [6], "parameter": ["shared", "per arm"], "policy": ["Greedy", "episodic"]}},
        {"problem": "models.bandits.Digits", "grid": {"policy": ["Greedy", "LinUCB"]}},
    ],
)
def test_a_bandit_study_runs_on_a_gpu_and_repeats_itself(changes, tmp_path):
    for name in "ab":
        bandit.main(arguments(tmp_path / name, "--device=cuda", **changes))
    first, second = (pd.read_csv(tmp_path / name / "results.csv") for name in "ab")
    assert first.regret.max() > 0
    assert first.regret.tolist() == pytest.approx(second.regret.tolist())
