"""The results as Markdown."""

import os
import platform
from pathlib import Path
from statistics import geometric_mean

from .bandits.race import BanditResult, Lap
from .families import Family
from .race import ACCURACY, Entry, Result
from .worker import version

MEMORY_TARGET, MEMORY_FROM_BYTES = 2, 50e6


def environment(results: list[Result], bandits: list[BanditResult]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in cpuinfo if line.startswith("model name"))
    return {
        "CPU": f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores",
        "Python": platform.python_version(),
        **{package: version(package) for package in ("torch", "numpy", "numba")},
        **{entry.contender: entry.version for result in results for entry in result.entries},
        **({"mabwiser": bandits[0].version} if bandits else {}),
    }


def table(header: list[str], rows: list[list[str]]) -> str:
    padded = [row + [""] * (len(header) - len(row)) for row in [header, *rows]]
    padded.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def label(entry: Entry) -> str:
    tol = entry.counted and entry.counted.tol
    return f"{entry.name}, tol={tol:.0e}" if tol else entry.name


def first_call(entry: Entry) -> str:
    return f"{entry.trials[0].seconds[0]:.3g} s" if entry.trials else ""


def speedup(result: Result) -> float | None:
    peer = result.fastest_peer
    return peer.seconds / result.entries[0].seconds if peer and result.entries[0].counted else None


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def memory(result: Result) -> str:
    if result.extra_bytes is None or result.peak_bytes is None:
        return "not measured"
    multiple = result.extra_bytes / result.x_bytes
    text = f"{multiple:.2f} × {result.x_bytes / 1e6:.3g} MB"
    if target := result.family.peak_target:
        peak = f"process peak {result.peak_bytes / 1e9:.2f} GB of {target / 1e9:g} GB allowed"
        return f"{text}; {peak}, {verdict(result.peak_bytes < target)}"
    if result.x_bytes < MEMORY_FROM_BYTES:
        return text
    return f"{text}, {verdict(multiple < MEMORY_TARGET)}"


def job_row(result: Result) -> list[str]:
    if result.skipped:
        return [result.job, result.skipped]
    product, peer, ratio = result.entries[0], result.fastest_peer, speedup(result)
    rival = [label(peer), peer.outcome] if peer else ["none", ""]
    own = [product.outcome, first_call(product), memory(result)]
    return [result.job, *own, *rival, f"{ratio:.2f}×" if ratio else ""]


def family_row(family: Family, results: list[Result]) -> list[str]:
    own = [result for result in results if result.family is family]
    ratios = [ratio for ratio in map(speedup, own) if ratio]
    mean = geometric_mean(ratios) if ratios else 0
    if family.target:
        target, known, met = f"{family.target:g}×", len(ratios), mean >= family.target
    else:
        assert family.peak_target
        # Little memory counts only with a right answer.
        peaks = [each.peak_bytes for each in own if each.peak_bytes and each.entries[0].counted]
        target, known = f"peak under {family.peak_target / 1e9:g} GB", len(peaks)
        met = max(peaks, default=0) < family.peak_target
    outcome = verdict(met) if known == len(own) else "incomplete"
    return [family.name, f"{known} of {len(own)}", target, f"{mean:.2f}×" if mean else "", outcome]


def entry_row(job: str, entry: Entry) -> list[str]:
    trial = entry.counted or (entry.trials[-1] if entry.trials else None)
    excess = f"{trial.excess:.0e}" if trial else ""
    return [job, label(entry), entry.outcome, first_call(entry), excess]


def lap_row(job: str, lap: Lap, peer: Lap | None) -> list[str]:
    parameter = "shared" if lap.shared else "per arm"
    row = [job, parameter, lap.method, lap.use, f"{lap.pace.rate:,.0f}", f"{lap.pace.regret:.1f}"]
    if peer is None:
        return row
    ratio = lap.pace.rate / peer.pace.rate
    target = f"{lap.target:g}×, {verdict(ratio >= lap.target)}" if lap.target else ""
    return [*row, f"{ratio:.2f}×", target]


def bandit_sections(results: list[BanditResult]) -> list[str]:
    header = ["Job", "Parameter", "Method", "Use", "Rounds/s", "Regret", "Speed-up", "Target"]
    rows = [
        lap_row(result.job, lap, result.fastest_peer)
        for result in results
        for lap in (*result.own, *result.peers, *result.batched)
    ]
    return [
        "## Bandits",
        "Refits are included. Speed-ups are over mabwiser's fastest policy that updates after "
        "every round. A batch's rate counts the rounds of all its runs, and its regret is their "
        "mean. mabwiser has no shared parameter, so those rows play another problem.",
        table(header, rows),
    ]


def fit_sections(results: list[Result]) -> list[str]:
    families = dict.fromkeys(result.family for result in results)
    own = ["torchstruct", "First call", "Extra memory"]
    return [
        f"Times are the best warm solve at the loosest setting whose objective is within "
        f"{ACCURACY:g} of the best. Extra memory is a multiple of X's size, with a target of under "
        f"{MEMORY_TARGET} from {MEMORY_FROM_BYTES / 1e6:g} MB.",
        table(["Job", *own, "Fastest peer", "Its time", "Speed-up"], list(map(job_row, results))),
        table(
            ["Family", "Jobs", "Target", "Geometric mean", "Verdict"],
            [family_row(family, results) for family in families],
        ),
        "## Every method",
        "A first call is a fresh process's first solve, at whichever tolerance it tried first. "
        "skglm's comes after it has compiled its kernels on a smaller problem.",
        table(
            ["Job", "Method", "Warm", "First call", "Excess objective"],
            [entry_row(result.job, entry) for result in results for entry in result.entries],
        ),
    ]


def markdown(results: list[Result], bandits: list[BanditResult], seed: int) -> str:
    sections = [
        f"# Benchmark, seed {seed}",
        "; ".join(f"{name}: {value}" for name, value in environment(results, bandits).items()),
        *(fit_sections(results) if results else []),
        *(bandit_sections(bandits) if bandits else []),
    ]
    return "\n\n".join(sections) + "\n"
