"""Who may use the service. Only a token's hash is kept."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Literal

from medquorum.base.errors import MedquorumError
from medquorum.models.card import as_name
from medquorum.store.database import Database, now

Role = Literal["read", "manage"]


@dataclass(frozen=True)
class Person:
    name: str
    role: Role
    created: str


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, role: str, *, replace: bool = False) -> str:
        """The new token, which cannot be shown again."""
        if role not in ("read", "manage"):
            raise MedquorumError(f"A role is read or manage, not {role!r}.")
        if not name or name != as_name(name) or "/" in name or not name.strip("."):
            raise MedquorumError("Name the token after who will use it, in one line with no slash.")
        token = f"mq_{secrets.token_urlsafe(32)}"
        way = "REPLACE" if replace else "IGNORE"
        query = f"INSERT OR {way} INTO tokens VALUES (?, ?, ?, ?) RETURNING name"
        with self._database.promised():
            if not self._database.rows(query, name, _hashed(token), role, now()):
                raise MedquorumError(
                    f"There is a token called {name}. Revoke it, or use another name."
                )
        return token

    def revoke(self, name: str) -> None:
        with self._database.promised():
            self._database.row("token", "DELETE FROM tokens WHERE name = ? RETURNING name", name)

    def holder(self, token: str) -> Person | None:
        query = "SELECT name, role, created FROM tokens WHERE hash = ?"
        return next((Person(*row) for row in self._database.rows(query, _hashed(token))), None)

    def people(self) -> list[Person]:
        query = "SELECT name, role, created FROM tokens ORDER BY name"
        return [Person(*row) for row in self._database.rows(query)]


def _hashed(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
