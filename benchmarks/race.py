"""Run every method on one problem, one at a time, and judge them at equal accuracy."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .arrays import nbytes
from .contenders import PRODUCT, Method
from .families import PATIENCE, Family
from .problem import Problem
from .process import Ask, NoAnswer, worker

ACCURACY = 1e-6


@dataclass
class Trial:
    """One method at one tolerance."""

    tol: float | None
    seconds: list[float]
    converged: bool
    objectives: list[float]
    excess: float = np.inf  # relative to the best objective, at the worst strength

    @property
    def qualifies(self) -> bool:
        return self.converged and self.excess <= ACCURACY


@dataclass
class Entry:
    """One method's trials, in the order they ran."""

    contender: str
    name: str
    version: str = "missing"
    trials: list[Trial] = field(default_factory=list)
    stopped: str = ""  # why it ended early, if it did

    @property
    def counted(self) -> Trial | None:
        """The loosest trial that qualifies."""
        qualified = [trial for trial in self.trials if trial.qualifies]
        return max(qualified, key=lambda trial: trial.tol or 0, default=None)

    @property
    def seconds(self) -> float:
        return min(self.counted.seconds) if self.counted else np.inf

    @property
    def outcome(self) -> str:
        """The warm time, or why there is none."""
        if self.counted:
            return f"{self.seconds:.3g} s"
        return self.stopped or ("inaccurate" if self.trials[-1].converged else "not converged")


@dataclass
class Result:
    job: str
    family: Family
    entries: list[Entry] = field(default_factory=list)  # the product first; none if skipped
    skipped: str = ""
    x_bytes: int = 0
    extra_bytes: int | None = None
    peak_bytes: int | None = None  # of the product's whole process

    @property
    def fastest_peer(self) -> Entry | None:
        qualified = [entry for entry in self.entries[1:] if entry.counted]
        return min(qualified, key=lambda entry: entry.seconds, default=None)

    def judge(self) -> None:
        """Measure every trial against the best objectives so far."""
        trials = [trial for entry in self.entries for trial in entry.trials]
        objectives = np.array([trial.objectives for trial in trials])
        best = np.fmin.reduce(objectives)  # one contender's NaN must not fail the others
        for trial, excess in zip(trials, (objectives / best - 1).max(axis=1), strict=True):
            trial.excess = float(excess)


def repeat(trial: Trial, ask: Ask, cold: int) -> None:
    """Time solves for a second, 20 at most; and at least three, unless 5 s have gone."""
    while len(warm := trial.seconds[cold:]) < 20 and sum(warm) < (5 if len(warm) < 3 else 1):
        trial.seconds.append(ask(trial.tol, PATIENCE)["seconds"])


def climb(method: Method, problem: Problem, folder: Path, result: Result) -> None:
    """Tighten the tolerance until the method qualifies or is clearly slower than another peer."""
    rival = result.fastest_peer
    # The margins allow for noise and for a cold first call.
    limit = min(1.25 * rival.seconds + 0.5 if rival else np.inf, problem.family.patience)
    entry = Entry(method.contender, method.name)
    result.entries.append(entry)

    def attempt(tol: float | None) -> None:
        reply = ask(tol, limit)
        objectives = problem.objectives(np.fromfile(folder / "solution")).tolist()
        entry.trials.append(Trial(tol, [reply["seconds"]], reply["converged"], objectives))
        result.judge()

    try:
        with worker(method, problem.family, folder) as (entry.version, ask):
            *looser, tightest = method.tolerances
            if rival is None:
                # A loose answer would qualify against itself, so first set a tight standard.
                attempt(tightest)
            for tol in method.tolerances if rival else looser:
                attempt(tol)
                if entry.trials[-1].qualifies:
                    break
                # Tightening only adds time. The first solve is cold, so it proves nothing.
                spent = entry.trials[-1].seconds[0]
                if rival and len(entry.trials) > 1 and spent > rival.seconds:
                    raise NoAnswer(f"> {spent:.3g} s")
            if entry.counted:
                # The product's first solve may compile, which must not use up its repeats.
                repeat(entry.counted, ask, cold=int(method is PRODUCT))
    except NoAnswer as reason:
        entry.stopped = str(reason)
    print(f"  {entry.name}: {entry.outcome}", file=sys.stderr)


def race(job: str, problem: Problem, peers: list[Method]) -> Result:
    result = Result(job, problem.family, x_bytes=nbytes(problem.X))
    with TemporaryDirectory() as name:
        folder = Path(name)
        problem.save(folder)
        for method in [PRODUCT, *peers]:
            if problem.family in method.families and method.suits(*problem.X.shape[-2:]):
                climb(method, problem, folder, result)
        if result.entries[0].trials:
            try:
                with worker(PRODUCT, problem.family, folder) as (_, ask):
                    reply = ask("memory", PATIENCE)
                result.extra_bytes, result.peak_bytes = reply["extra"], reply["peak"]
            except NoAnswer as reason:
                print(f"  memory: {reason}", file=sys.stderr)
    return result
