"""What a network's outputs mean: the scores of classes, or the argument of one of the losses."""

from torch import Tensor
from torch.nn.functional import cross_entropy

import torchstruct as ts
from trainers.data import Sample
from trainers.scores import check_target, scores


class Classes:
    """One output for each class, with the cross-entropy as its loss."""

    centre, scale, unit = 0.0, 1.0, 1.0

    def __init__(self, count: int) -> None:
        self.outputs = count

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(output, y.long())

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        return {"accuracy": float((output.argmax(1) == y).double().mean())}


class Regression:
    """One output. For a loss of residuals, training ignores y's offset and its units.

    The output is then `centre` plus a multiple of `scale`, and the loss counts in `unit`s.
    """

    outputs, centre, scale, unit = 1, 0.0, 1.0, 1.0

    def __init__(self, loss: ts.Loss, y: Tensor) -> None:
        self._loss = loss.prepare(y).loss
        if loss.of_residual:
            self.centre = float(y.median())
            deviations = (y - self.centre).abs()
            self.scale = float(deviations.median()) or float(deviations.mean()) or 1.0
            self.unit = float(
                self.loss(y.new_tensor([[-self.scale], [self.scale]]), y.new_zeros(2))
            )

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return self._loss(output[:, 0], y).mean()

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        return scores(self._loss, self._loss.response(output[:, 0]), y)


Task = Classes | Regression


def task_for(loss: ts.Loss | None, sample: Sample) -> Task:
    if loss is None and sample.classes is not None:
        return Classes(len(sample.classes))
    loss = loss or ts.Squared()
    if loss.single_index:
        raise ValueError(f"{loss} finds a linear index, and a network needs none; try Squared")
    check_target(loss, sample)
    return Regression(loss, sample.y)
