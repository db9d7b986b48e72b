"""The privacy that a user asks for."""

from dataclasses import dataclass
from importlib.util import find_spec

from medquorum.base.errors import MedquorumError

_DELTA = 1e-5


@dataclass(frozen=True)
class PrivacyBudget:
    epsilon: float
    delta: float

    @classmethod
    def of(
        cls, epsilon: float | None, delta: float | None, **unwanted: float | None
    ) -> "PrivacyBudget | None":
        """`unwanted` are the options that would let the cases steer the run."""
        if epsilon is None:
            if delta is not None:
                raise MedquorumError("--delta goes with --epsilon. Give that too.")
            return None
        delta = _DELTA if delta is None else delta
        if not 0.1 <= epsilon <= 100:
            raise MedquorumError(f"--epsilon must be from 0.1 to 100, not {epsilon}.")
        if not 1e-9 <= delta <= 1e-3:
            raise MedquorumError(f"--delta must be from 1e-9 to 0.001, not {delta}.")
        if given := [name for name, value in unwanted.items() if value is not None]:
            raise MedquorumError(
                "With --epsilon, the steps and thresholds are fixed beforehand. "
                f"Leave out --{given[0]}; --steps sets the length."
            )
        if not find_spec("opacus"):
            raise MedquorumError("--epsilon needs Opacus: pip install 'medquorum[privacy]'")
        return cls(epsilon, delta)
