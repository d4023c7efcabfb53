"""A job's `model`: what is fitted, and to which objective."""

from typing import Annotated, Literal

from pydantic import Field

from thalweg.shared.spec.base import Name, Request, one_of
from thalweg.shared.spec.losses import LOSSES

Strength = Annotated[float, Field(ge=0, le=1e12)]
Activation = Literal["relu", "tanh", "softplus"]

_SUPERVISED = ("linear", "mlp")
_USED_BY = {
    **dict.fromkeys(["l1", "penalize", "intercept"], ("linear",)),
    **dict.fromkeys(["loss", "l2", "reduction", "class_weight"], _SUPERVISED),
    **dict.fromkeys(["hidden", "activation", "dropout"], ("mlp",)),
    "perplexity": ("tsne",),
}


class ModelSpec(Request):
    type: Literal["linear", "mlp", "tsne"] = "linear"
    loss: Annotated[str, *one_of(["auto", *LOSSES])] = "auto"
    delta: float | None = Field(None, gt=0, le=1e100, description="Huber: where the loss turns linear (1).")
    quantile: float | None = Field(None, gt=0, lt=1, description="Quantile loss: which one (0.5).")
    power: float | None = Field(None, gt=1, lt=2, description="Tweedie: the power of its variance (1.5).")
    l2: Strength | Literal["auto"] = Field("auto", description="`auto`: no penalty wherever that is well posed.")
    l1: Strength = 0
    penalize: list[Name] | None = Field(None, description="The columns that the penalties act on; null is all.")
    intercept: bool = True
    standardize: bool = True
    reduction: Literal["mean", "sum"] = "mean"
    class_weight: Literal["balanced"] | None = Field(None, description="`balanced`: each class weighs the same.")
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([100], min_length=1, max_length=16)
    activation: Activation = "relu"
    dropout: float = Field(0, ge=0, le=0.95)
    perplexity: float = Field(30, ge=1, le=300)

    def check(self) -> None:
        """Once it is whole: a warm start's may be only what differs from its parent's."""
        for field in self.misplaced():
            raise ValueError(f"`model.{field}` does not go with type {self.type!r} and loss {self.loss!r}")
        if self.penalize is not None and self.l2 == "auto" and not self.l1:
            raise ValueError("`model.penalize` needs a number as `l2` or `l1`")

    def misplaced(self) -> list[str]:
        """Fields that are set, but mean nothing to this type or loss."""
        unused = [field for field, types in _USED_BY.items() if self.type not in types]
        unused += [loss.setting[0] for name, loss in LOSSES.items() if loss.setting and name != self.loss]
        return [field for field in unused if getattr(self, field) != type(self).model_fields[field].default]

    def shape(self, loss: str) -> float:
        """The value of the loss's own setting."""
        field, default = LOSSES[loss].setting or ("", 0.0)
        return float(getattr(self, field, None) or default)
