"""The examples in the README and the manual, and the demo."""

import re
from pathlib import Path

import pytest

from trainers import compare

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})


def test_the_demo_prints_a_table_and_saves_a_plot_and_runs(tmp_path, capsys):
    datasets = "[{package: modeldata, item: permeability_qsar, response: permeability}]"
    config = ROOT / "configs" / "demo.yaml"
    compare.main([f"--config={config}", f"--datasets={datasets}", f"--out={tmp_path}"])
    rows = [line for line in capsys.readouterr().out.splitlines() if "165 × 1107" in line]
    assert [row.split()[4] for row in rows] == ["lasso", "median", "single-index"]
    assert (tmp_path / "figures" / "held_out.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.glob("tensorboard/permeability_qsar/*"))) == 3
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 4
