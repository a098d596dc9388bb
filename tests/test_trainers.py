"""The trainers of one model and of a network."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchstruct as ts
from models.network import Network
from trainers import fit, network
from trainers.config import parse
from trainers.terms import Blocks

from cases import assert_close

ROOT = Path(__file__).parents[1]


def run(trainer, config, out, *others):
    trainer.main(["--config", str(ROOT / "configs" / config), "--out", str(out), *map(str, others)])
    return pd.read_csv(out / "results.csv").iloc[0]


def refusal(*arguments):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert isinstance(stop.value.code, str) and "\n" not in stop.value.code
    return stop.value.code


def events(out):
    return EventAccumulator(str(out / "tensorboard"), {"scalars": 0}).Reload()


def shops(rows=80):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=rows), "=size": 1e3 * rng.normal(size=rows)})
    table["shop"] = rng.choice(["east", "north", "west"], rows)
    noise = 0.1 * rng.normal(size=rows)
    return table.assign(y=5 + 2 * table.age + 3 * (table.shop == "north") + noise)


def on_table(table, folder, **format):
    table.to_csv(folder / "shops.csv", index=False, **format)
    return "--data", "Table", "--data.file", folder / "shops.csv", "--data.target", "y"


def test_a_fit_to_a_generator_saves_everything(tmp_path):
    results = run(fit, "fit.yaml", tmp_path, "--data.rows", 160, "--loss", "Huber")
    table = pd.read_csv(tmp_path / "coefficients.csv")[1:]
    assert set(table.coef.abs().nlargest(6).index) == set(table.index[table.truth == 1])
    assert results["estimation error"] == pytest.approx(np.linalg.norm(table.coef - table.truth))
    assert results["direction error"] < 0.5 and results.converged
    curve = pd.read_csv(tmp_path / "cross_validation.csv")
    assert curve.strength[curve.loss.idxmin()] == pytest.approx(results.strength)
    board = events(tmp_path)
    assert {"tuning/objective", "fit/gap", "held-out loss"} <= set(board.Tags()["scalars"])
    figures = {file.stem for file in tmp_path.glob("figures/*.png")}
    assert figures == set(board.Tags()["images"]) and len(figures) == 3
    assert board.PluginTagToContent("hparams")
    saved = tmp_path / "config.yaml"
    assert parse(fit.Fitting, ["--config", str(saved)])[1] == yaml.safe_load(saved.read_text())


def test_a_fit_to_a_file_is_the_librarys_own(tmp_path):
    table, penalty = shops(), ("--penalty", "[{norm: L1, factor: 0.05}]")
    options = *on_table(table, tmp_path, sep=";", decimal=","), *penalty, "--held_out", 0
    results = run(fit, "fit-table.yaml", tmp_path / "run", *options)
    X = table.drop(columns="y")
    own = ts.Model(ts.Squared(), 0.05 * ts.L1(), standardize=True).fit(X, table.y)
    saved = pd.read_csv(tmp_path / "run" / "coefficients.csv")
    assert_close(saved.coef, [own.intercept, *own.coef])
    assert saved.column.tolist() == ["(intercept)", "age", "'=size", "shop[north]", "shop[west]"]
    errors = table.y - own.predict(X).numpy()
    assert results["training loss"] == pytest.approx((errors**2).mean() / 2)
    assert "held-out loss" not in results


def test_held_out_rows_are_not_learnt_from(tmp_path):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 30))).add_prefix("x")
    options = on_table(noise.rename(columns={"x0": "y"}), tmp_path)
    results = run(fit, "fit-table.yaml", tmp_path / "run", *options, "--penalty", "[]")
    assert results["training RMS error"] < 1e-6 and results["held-out RMS error"] > 1


STATED = {
    "loss: {class_path: Check, init_args: {tau: 0.9}}\ntune: pivotal\npenalty: [{norm: L1}]": (
        ts.Model(ts.Check(0.9), ts.L1(), tune="pivotal")
    ),
    "loss: SIR\nconstraint: [{norm: {class_path: KSupport, init_args: {k: 2}}}]\nradius: 2": (
        ts.Model(ts.SIR(), constraint=ts.KSupport(2) <= 2)
    ),
    "loss: SIRLinear\nconstraint: [{norm: {class_path: Sparse, init_args: {s: 2}}}]": (
        ts.Model(ts.SIRLinear(), constraint=ts.Sparse(2))
    ),
    "loss: TruncatedSquared\npenalty: [{norm: L1, factor: 0.1}]": (
        ts.Model(ts.TruncatedSquared(), 0.1 * ts.L1())
    ),
    "loss: own.PseudoHuber\npenalty: [{norm: own.Largest, factor: 0.1}]": None,
    "loss: Squared\nconstraint: [{norm: NonNegative, columns: [0]}]\npenalty:\n"
    "- {norm: L2, factor: 0.2, columns: [shop]}\n- {norm: L1, factor: 0.1, columns: [=size]}": (
        ts.Model(
            ts.Squared(), 0.2 * ts.L2().on([2]) + 0.1 * ts.L1().on([1]), ts.NonNegative().on([0])
        )
    ),
    "loss: Huber\npenalty: [{norm: {class_path: Blocks, init_args: {columns: 3, size: 2}}}]\n"
    "tune: {class_path: CrossValidation, init_args: {folds: 3}}": (
        ts.Model(ts.Huber(), Blocks(3, 2), tune=ts.CrossValidation(3))
    ),
    "loss: Squared\npenalty: [{norm: L1}]\ntune: {factor: 2}": (
        ts.Model(ts.Squared(), ts.L1(), tune=ts.Pivotal(factor=2.0))
    ),
}


@pytest.mark.parametrize(("text", "model"), STATED.items(), ids=range(len(STATED)))
def test_yaml_states_any_model(tmp_path, text, model):
    table = shops().assign(shop=lambda rows: rows.shop == "north")
    options = *on_table(table, tmp_path), "--standardize", "false", "--out", tmp_path
    config, _ = parse(fit.Fitting, ["--config", text, *map(str, options)])
    stated, parts = config.model(), config.parts()
    assert model is None or repr(stated) == repr(model)
    X, y = parts["training"].frame.astype(float), parts["training"].y
    scores = fit._scores(config.loss, stated.fit(X / X.std(), y), parts)
    assert np.isfinite(list(scores.values())).all()


def test_blocks_are_consecutive_groups():
    assert Blocks(5, 2).groups.tolist() == [0, 0, 1, 1, 2]


def test_only_tables_are_standardised_and_not_for_norms_that_relate_columns(tmp_path):
    def standardises(*options):
        arguments = ["--config", ROOT / "configs" / "fit.yaml", *options]
        return parse(fit.Fitting, list(map(str, arguments)))[0].model().standardize

    table = on_table(shops(), tmp_path)
    assert standardises(*table) and not standardises()
    assert not standardises(*table, "--penalty", "[{norm: Fused}]")


def test_two_classes_and_dates_are_coded(tmp_path):
    days = pd.date_range("2024-01-01", periods=60)
    table = pd.DataFrame({"day": days, "y": np.where(days.month == 2, "yes", "no")})
    options = *on_table(table, tmp_path), "--penalty", "[{norm: L1, factor: 0.01}]"
    assert "2 classes" in refusal(fit, "fit-table.yaml", tmp_path / "run", *options)
    results = run(fit, "fit-table.yaml", tmp_path / "run", *options, "--loss", "Logistic")
    assert results["held-out accuracy"] > 0.9
    assert 0.1 < pd.read_csv(tmp_path / "run" / "coefficients.csv").coef[1] < 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"age": [1.0] * 79 + ["old"]}, [], "'age' has 'old' in row 81"),
        ({"age": [1.0, None] * 40}, [], "'age' has no value in row 3"),
        ({"age": [np.inf, 1.0] * 40}, [], "'age' has inf in row 2"),
        ({"id": [f"p{i}" for i in range(80)]}, [], "'id' has 80 different texts"),
        ({}, ["--data.target", "z"], "no column 'z'"),
        ({}, ["--data.file", "absent.csv"], "absent.csv"),
        ({}, ["--data.tagret", "y"], "tagret"),
        ({}, ["--penalty", "[{norm: L1, factr: 1}]"], "factr"),
        ({}, ["--penalty", "[{norm: L7}]"], "L7"),
        ({}, ["--penalty", "[{norm: L1, columns: [agee]}]"], "agee"),
        ({}, ["--loss", "Check", "--loss.tua", "0.9"], "tua"),
        ({}, ["--loss", "Logistic"], "0, 1 or a proportion"),
        ({}, ["--radius", "1"], "radius needs a constraint"),
        ({}, ["--held_out", "1"], "held_out must"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(tmp_path, change, options, message):
    table = on_table(shops().assign(**change), tmp_path)
    assert message in refusal(fit, "fit-table.yaml", tmp_path / "run", *table, *options)
    assert not list(tmp_path.glob("run/[!.]*"))


def test_a_network_is_pruned_and_saved(tmp_path):
    state = torch.get_rng_state()
    results = run(
        network, "network.yaml", tmp_path, "--epochs", 15, "--lr", 0.05, "--strength", 0.004
    )
    assert torch.equal(state, torch.get_rng_state())
    assert results["held-out accuracy"] > 0.95 and results.units < 64
    held = parse(network.Training, ["--config", str(tmp_path / "config.yaml")])[0].parts()
    X, y = held["held-out"][:2]
    net = Network(X, [128], 10)
    net.load_state_dict(load_file(tmp_path / "network.safetensors"))
    assert (net(X).argmax(1) == y).double().mean() == pytest.approx(results["held-out accuracy"])
    assert events(tmp_path).Tags()["images"] == ["history"]


def test_a_network_finds_its_inputs_whatever_the_units(tmp_path):
    table, options = shops(200), ("--epochs", 25, "--lr", 0.1, "--hidden", "[8]", "--batch", 50)
    moved = table.assign(y=1e9 + 1e4 * table.y, age=table.age + 1e9)
    first, second = (
        run(network, "network-inputs.yaml", tmp_path / name, *on_table(rows, tmp_path), *options)
        for name, rows in (("first", table), ("second", moved))
    )
    assert first["held-out RMS error"] < 0.3
    assert not load_file(tmp_path / "first/network.safetensors")["layers.0.weight"][:, 1].any()
    assert second["held-out RMS error"] == pytest.approx(1e4 * first["held-out RMS error"], 0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config", "{epoch: 3}"], "epoch"),
        (["--prune", "unit"], "prune"),
        (["--hidden", "[]"], "hidden must"),
        (["--loss", "SIR"], "linear index"),
        (["--optimizer", "ProxSGD", "--lr", "1e30", "--batch", "5"], "diverged"),
    ],
)
def test_a_networks_mistakes_are_named(tmp_path, options, message):
    table = on_table(shops(), tmp_path)
    assert message in refusal(network, "network.yaml", tmp_path / "run", *table, *options)


def test_a_network_does_not_resume_on_other_data(tmp_path):
    options = *on_table(shops(), tmp_path), "--epochs", 1
    run(network, "network.yaml", tmp_path / "run", *options)
    on_table(shops(81), tmp_path)
    assert "data have changed" in refusal(network, "network.yaml", tmp_path / "run", *options)


def test_a_killed_network_resumes_to_the_same_result(tmp_path):
    settings = yaml.safe_dump({"epochs": 25, "hidden": [8], "batch": 10})
    options = list(map(str, [*on_table(shops(), tmp_path), "--config", settings]))
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, "-m", "trainers.network", *options, "--out", killed]
    with subprocess.Popen(command, cwd=ROOT) as process:
        deadline = time.monotonic() + 300
        while not (killed / "checkpoint.pt").exists() and time.monotonic() < deadline:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert 0 < len(torch.load(killed / "checkpoint.pt", weights_only=True)["history"]) < 25
    time.sleep(1)  # TensorBoard orders its files by the second, and no restart is that quick.

    for out in (killed, whole):
        network.main([*options, "--out", str(out)])
    for name in ("history.csv", "figures/history.png"):
        assert (killed / name).read_bytes() == (whole / name).read_bytes()
    weights = [load_file(out / "network.safetensors") for out in (killed, whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    curves = [events(out).Scalars("epochs/training loss") for out in (killed, whole)]
    assert len({tuple((point.step, point.value) for point in curve) for curve in curves}) == 1


@pytest.mark.gpu
def test_both_trainers_run_on_a_gpu(tmp_path):
    assert run(fit, "fit.yaml", tmp_path / "fit", "--device", "cuda")["direction error"] < 0.4
    for _ in ("train", "resume"):
        results = run(network, "network.yaml", tmp_path / "network", "--device", "cuda")
        assert results["held-out accuracy"] > 0.94 and results.units < 64
