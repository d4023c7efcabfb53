"""What a user asks of a fit."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from thalweg.shared.spec.base import InlineData, Label, Name, Request

DEFAULT_TOLERANCE = 1e-6
MOST_SHARDS = 1024

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class LinearModel(Request):
    type: Literal["linear"] = "linear"
    loss: Literal["auto", "squared", "logistic"] = "auto"
    l2: Annotated[float, Field(ge=0, le=1e12)] | Literal["auto"] = Field(
        "auto", description="`auto` fits without a penalty wherever that is well posed."
    )
    penalize: list[Name] | None = Field(None, description="The columns that `l2` acts on; null is all.")
    intercept: bool = True
    standardize: bool = True
    reduction: Literal["mean", "sum"] = "mean"

    @model_validator(mode="after")
    def _penalize_needs_a_strength(self) -> Self:
        if self.penalize is not None and self.l2 == "auto":
            raise ValueError("`penalize` needs a number as `l2`")
        return self


class Optimizer(Request):
    name: Literal["auto", "gd", "sgd"] = "auto"
    learning_rate: float | None = Field(None, gt=0, description="Null picks one from the curvature.")
    batch_size: Count | None = None

    @model_validator(mode="after")
    def _settings_must_apply(self) -> Self:
        if self.learning_rate is not None and self.name == "auto":
            raise ValueError("`auto` takes no `learning_rate`; set `name` to 'gd' or 'sgd'")
        if self.batch_size is not None and self.name != "sgd":
            raise ValueError(f"`{self.name}` takes no `batch_size`; set `name` to 'sgd'")
        return self


class Stop(Request):
    tolerance: float = Field(
        DEFAULT_TOLERANCE, ge=0, description="The estimated gap to the optimum, relative to the objective."
    )
    max_epochs: float | None = Field(None, gt=0)
    max_steps: int | None = Field(None, ge=0, le=2**31 - 1)
    max_seconds: float | None = Field(None, gt=0)
    min_step: float | None = Field(None, gt=0, description="Stop when no parameter moves more than this.")


class WarmStart(Request):
    model: Name


class JobSpec(Request):
    name: Name | None = None
    dataset: Name | None = None
    target: Name | None = Field(None, description="Required, unless a warm start's parent supplies it.")
    features: list[Name] | None = None
    exclude: list[Name] = []
    categorical: list[Name] = []
    positive: Label | list[Label] | None = Field(None, description="Target values that count as the event.")
    reference: dict[Name, Label] = {}
    model: LinearModel = LinearModel()
    optimizer: Optimizer = Optimizer()
    stop: Stop = Stop()
    init: dict[str, float] | Literal["random"] = Field({}, description="Starting values, by coefficient.")
    freeze: list[str] = Field([], description="Columns or coefficients that do not move.")
    warm_start: WarmStart | None = None
    shards: Annotated[int, Field(ge=1, le=MOST_SHARDS)] | Literal["auto"] = "auto"
    seed: int = Field(0, ge=0, le=2**63 - 1)

    def inheriting(self, parent: "JobSpec", columns: set[str]) -> "JobSpec":
        """This spec, with what it leaves out of target, column roles and model as the parent wrote it."""
        mine = self.model_dump(exclude_unset=True)
        roles = {"features", "exclude", "categorical", "reference", "model"}
        if self.target in (None, parent.target):
            roles |= {"target", "positive"}
            mine.pop("target", None)
        theirs = parent.model_dump(exclude_unset=True, include=roles - ({"exclude"} if self.features else set()))
        model = theirs.pop("model", {})
        if "l2" in mine.get("model", {}):
            model.pop("penalize", None)
        # The parent may name columns that this table lacks.
        usable = columns - {self.target or parent.target}
        for holder, field in ((theirs, "features"), (theirs, "exclude"), (theirs, "categorical"), (model, "penalize")):
            if holder.get(field):
                holder[field] = [name for name in holder[field] if name in usable]
        theirs["reference"] = {name: level for name, level in parent.reference.items() if name in usable}
        return JobSpec.model_validate(theirs | mine | {"model": model | mine.get("model", {})})


class JobRequest(JobSpec):
    data: InlineData | None = Field(None, description="The rows themselves, in place of `dataset`.")

    @model_validator(mode="after")
    def _needs_rows_and_a_target(self) -> Self:
        if (self.dataset is None) == (self.data is None):
            raise ValueError("give exactly one of `dataset` and `data`")
        if self.target is None and self.warm_start is None:
            raise ValueError("`target` is required: name the column to predict")
        return self


class Resume(Request):
    stop: Stop | None = None
