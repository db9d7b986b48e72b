"""The base of everything that a card holds."""

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    """A piece of a card. Anything that is not described here is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
