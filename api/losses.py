from fastapi import APIRouter

from thalweg.shared.learn.families import FAMILIES
from thalweg.shared.spec.model import LossInfo

router = APIRouter(prefix="/v1/losses", tags=["models"])


@router.get("")
def list_losses() -> dict[str, LossInfo]:
    """Every value that `model.loss` takes, besides `auto`."""
    return {
        name: LossInfo(description=str(family.__doc__).partition("\n")[0], target=family.target, link=family.link.name)
        for name, family in FAMILIES.items()
    }
