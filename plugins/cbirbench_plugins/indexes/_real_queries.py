"""The base of indexes that rank one kind of compressed rows against real queries."""

from typing import Any

from cbirbench import Codes, ExactIndex, InputError


class RealQueryIndex(ExactIndex):
    """`takes` is "real", and then the kind of the database."""

    @classmethod
    def accepts(cls, queries: str, database: str) -> bool:
        return (queries, database) == cls.takes

    def build(self, database: Any) -> None:
        if not isinstance(database, Codes) or database.kind != self.takes[1]:
            raise InputError(f"The {self.name} index needs {self.takes[1]} codes as its database.")
        super().build(database)

    def checked(self, queries: Any) -> Codes:
        if (codes := super().checked(queries)).kind != "real":
            raise InputError(f"The {self.name} index needs real vectors as its queries.")
        return codes
