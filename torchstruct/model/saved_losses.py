"""A loss in a saved file. Ours is a name and arguments; a user's own is only described."""

from typing import Any

from torch import Tensor

from torchstruct.losses import (
    SIR,
    Check,
    Huber,
    Logistic,
    Loss,
    SIRLinear,
    Squared,
    TruncatedSquared,
)

# These names are part of the file format. The only classes that a file can ask for are here.
_OURS: dict[str, tuple[type[Loss], dict[str, str]]] = {
    "squared": (Squared, {}),
    "check": (Check, {"tau": "tau", "link": "single_index"}),
    "huber": (Huber, {"delta": "delta"}),
    "logistic": (Logistic, {}),
    "sir": (SIR, {"scores": "scores", "slices": "slices"}),
    "sir-linear": (SIRLinear, {"scores": "scores", "slices": "slices"}),
    "truncated-squared": (TruncatedSquared, {"kappa": "kappa", "level": "level"}),
}


class OwnLoss(Loss):
    """Stands in for a user's loss, with what is needed to print and predict without its code."""

    def __init__(self, saved: dict[str, Any]) -> None:
        super().__init__()
        self.saved, self.slopes = saved, saved["slopes"] and tuple(saved["slopes"])
        self.certified, self.classifies = saved["certified"], saved["classifies"]
        self.single_index = saved["single_index"]
        self.quantiles = tuple(Check(tau, self.single_index) for tau in saved["quantiles"])

    def __repr__(self) -> str:
        return self.saved["text"]

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        raise self._needed("its values")

    def response(self, prediction: Tensor) -> Tensor:
        if self.saved["response"] == "own":
            raise self._needed("its map to y's scale")
        return prediction.sigmoid() if self.saved["response"] == "logistic" else prediction

    def _needed(self, what: str) -> ValueError:
        return ValueError(
            f"a file holds no code, so {self} was saved without {what}; "
            f"load it with ts.load(file, loss={self.saved['class']}(...))"
        )


def described(loss: Loss) -> dict[str, Any]:
    """The loss as JSON."""
    for name, (kind, arguments) in _OURS.items():
        if type(loss) is kind:
            return {"name": name} | {key: getattr(loss, held) for key, held in arguments.items()}
    if isinstance(loss, OwnLoss):
        return loss.saved
    responses: dict[Any, str] = {Loss.response: "identity", Logistic.response: "logistic"}
    return {
        "name": "own",
        "class": type(loss).__name__,
        "text": repr(loss),
        "response": responses.get(getattr(loss.response, "__func__", None), "own"),
        "slopes": loss.slopes,
        "quantiles": [part.tau for part in loss.quantiles],
    } | {flag: getattr(loss, flag) for flag in ("certified", "classifies", "single_index")}


def restored(saved: dict[str, Any], given: Loss | None) -> Loss:
    """The loss that `described` gave this for. `given` is the user's own, if they passed it."""
    if saved["name"] != "own":
        kind, arguments = _OURS[saved["name"]]
        loss = kind(**{key: saved[key] for key in arguments})
    else:
        loss = OwnLoss(saved)
    if given is not None and (type(given).__name__ != saved.get("class")):
        own = f"an instance of {saved['class']}" if "class" in saved else "left out"
        raise ValueError(f"the file holds a fit of {loss}, so loss must be {own}, not {given!r}")
    return loss if given is None else given
