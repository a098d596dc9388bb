"""What a replicated study leaves: its rows, its figures and its findings."""

from collections.abc import Iterable, Mapping

import pandas as pd

from trainers.curves import Curves, groups
from trainers.findings import Finding
from trainers.run import Run


def save_report(
    run: Run, results: pd.DataFrame, figures: Mapping[str, Curves], findings: Mapping[str, Finding]
) -> None:
    """Write results.csv, each figure with its points in curves/, and each table in findings/."""
    run.save_table("results", results)
    for name, curves in figures.items():
        points = curves.summarise(results)
        run.save_table(f"curves/{name}", points)
        run.save_figure(name, curves.draw(points))
    for name, finding in findings.items():
        table = finding.table(results)
        run.save_table(f"findings/{name}", table)
        text = table.to_string(index=False, float_format="{:.3g}".format)
        run.board().add_text(name, f"```\n{text}\n```", 0)


def log_means(run: Run, rows: pd.DataFrame, series: list[str], x: str, tags: Iterable[str]) -> None:
    """Log each column in `tags` against the whole number `x`, in a sub-run for each series."""
    for key, group in groups(rows, series):
        name = ", ".join(f"{axis}={value}" for axis, value in key.items()).replace("/", " ")
        board = run.board(name)
        for step, means in group.groupby(x)[list(tags)].mean().iterrows():
            for tag, mean in means.dropna().items():
                board.add_scalar(tag, mean, step)
        board.close()  # A study may have hundreds of series, and each writer has a thread.
