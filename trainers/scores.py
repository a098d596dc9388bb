"""How well predictions match the rows, by the measures that suit each kind of loss."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

import torchstruct as ts
from trainers.curves import COLOURS, panel_grid
from trainers.data import Sample


def check_target(loss: ts.Loss, sample: Sample) -> None:
    """Refuse a target of text, unless it has the two classes that the loss tells apart."""
    if sample.classes is not None and not (loss.classifies and len(sample.classes) == 2):
        raise ValueError(
            f"the target has {len(sample.classes)} classes, such as {sample.classes[0]!r}, "
            f"which {loss} cannot predict; Logistic takes two"
        )


def scores(loss: ts.Loss, predicted: Tensor, y: Tensor) -> dict[str, float]:
    """The scores of predictions on y's scale."""
    errors = y - predicted
    each = {"mean absolute error": errors.abs()}
    if loss.classifies:
        each = {"accuracy": (predicted > 0.5) == (y > 0.5)}
    elif loss.slopes is not None:
        each["share below"] = errors <= 0
    means = {name: float(values.double().mean()) for name, values in each.items()}
    return means | {"RMS error": float(errors.square().mean().sqrt())}


def predictions_figure(predicted: Tensor, y: Tensor, part: str) -> Figure:
    figure, (axes,) = panel_grid(1, 1)
    middle = float(torch.median(predicted))
    axes.axline((middle, middle), slope=1, color="0.6", linewidth=1)
    points = predicted.numpy(force=True), y.numpy(force=True)
    axes.plot(*points, "o", markersize=3.5, alpha=0.6, color=COLOURS[0])
    axes.set(xlabel="predicted", ylabel="observed", title=f"The {part} rows")
    return figure
