import io

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchstruct as ts
from torchstruct.monitoring import progress

from cases import regression

X, Y = regression()


def test_tensorboard_gets_objective_gap_and_support(tmp_path):
    model = ts.Model(ts.Check(), ts.KSupport(2), tune=ts.CrossValidation(2))
    with ts.monitoring.TensorBoard(tmp_path) as monitor:
        fit, path = model.fit(X, Y, monitor=monitor), model.path(X, Y, [0.2, 0.1], monitor=monitor)
    events = EventAccumulator(str(tmp_path)).Reload()

    def logged(tag):
        return [event.value for event in events.Scalars(tag)]

    assert logged("fit/objective")[-1] == pytest.approx(float(fit.objective))
    assert logged("fit/gap")[-1] == pytest.approx(float(fit.gap))
    assert logged("fit/gap")[0] > 1e-2
    assert logged("fit/support")[-1] == fit.coef.count_nonzero()
    assert logged("tuning/objective") == pytest.approx(fit.cv_losses.tolist())
    assert logged("path/objective") == pytest.approx(path.objective.tolist())


@pytest.mark.parametrize(("terminal", "delay"), [(True, 0), (False, 0), (True, 1000)])
def test_the_bar_shows_only_for_long_work_in_a_terminal(terminal, delay, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_BAR_DELAY_SECONDS", delay)
    ts.Model(ts.Squared(), ts.L1()).path(X, Y)
    assert ("/100" in stream.getvalue()) == (terminal and delay == 0)
