"""Time torchstruct against its peers at equal accuracy."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from .bandits.race import BANDIT_JOBS, BanditJob, BanditResult, race_bandits
from .contenders import PEERS
from .jobs import JOBS, Job
from .process import ROOT
from .race import Result, race
from .report import environment, markdown

ALL_JOBS: list[Job | BanditJob] = [*JOBS, *BANDIT_JOBS]


def parse_options() -> argparse.Namespace:
    peers = sorted({method.contender for method in PEERS} | {"mabwiser"})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", default=[""], metavar="SUBSTRING", help="jobs whose names have one")
    add("--peers", nargs="*", default=peers, choices=[*peers, "none"], help="default: all")
    add("--seed", type=int, default=2, help="of the synthetic data")
    add("--data", type=Path, default=ROOT.parent / "shared/data", help="folder of the real data")
    add("--out", type=Path, default=ROOT / "runs/bench", help="folder for results.json and .md")
    options = parser.parse_args()
    for part in options.jobs:
        if not any(part in job.name for job in ALL_JOBS):
            parser.error(f"no job matches {part!r}; choose from {[job.name for job in ALL_JOBS]}")
    return options


def run(job: Job, options: argparse.Namespace) -> Result:
    try:
        problem = job.build(options.seed, options.data)
    except FileNotFoundError as error:
        print(f"  skipped: {error} Give its folder with --data.", file=sys.stderr)
        return Result(job.name, job.family, skipped="missing data")
    return race(job.name, problem, [peer for peer in PEERS if peer.contender in options.peers])


def save(results: list[Result], bandits: list[BanditResult], options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    jobs = [asdict(result) | {"family": result.family.name} for result in results]
    record = {"seed": options.seed, "environment": environment(results, bandits), "jobs": jobs}
    record["bandits"] = [asdict(result) for result in bandits]
    (options.out / "results.json").write_text(json.dumps(record, indent=1))
    text = markdown(results, bandits, options.seed)
    (options.out / "results.md").write_text(text, encoding="utf-8")


def main() -> None:
    options = parse_options()
    results, bandits = [], []
    for job in (job for job in ALL_JOBS if any(part in job.name for part in options.jobs)):
        print(job.name, file=sys.stderr)
        if isinstance(job, BanditJob):
            bandits.append(race_bandits(job, options.seed, "mabwiser" in options.peers))
        else:
            results.append(run(job, options))
        save(results, bandits, options)  # so that an interrupted run keeps its timings
    print(markdown(results, bandits, options.seed))


if __name__ == "__main__":
    main()
