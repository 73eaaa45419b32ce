"""Errors in rules, each with its location and a suggested fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pydantic import BaseModel

from editrules.errors import InputError


class Problem(BaseModel):
    message: str
    fix: str | None = None
    rule: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        parts = [
            self.rule and f"rule '{self.rule}'",
            self.file,
            self.line and f"line {self.line}",
            self.column and f"column {self.column}",
        ]
        location = ", ".join(part for part in parts if part)
        sentence = f"In {location}: {self.message}" if location else self.message
        return f"{sentence} {self.fix}" if self.fix else sentence


class RuleError(InputError):
    """Rules that cannot be used. `problems` lists each error."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(list(problems))
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def locate_problems(self, **location: str | int | None) -> list[Problem]:
        """Return the problems, with each attribute in `location` filled in where it is None."""
        return [
            problem.model_copy(update={key: value for key, value in location.items() if getattr(problem, key) is None})
            for problem in self.problems
        ]


def build_rule_error(
    message: str, fix: str | None = None, *, line: int | None = None, column: int | None = None
) -> RuleError:
    return RuleError([Problem(message=message, fix=fix, line=line, column=column)])


def suggest_name(name: str, known: Iterable[str]) -> str | None:
    """Return a hint that names the closest match to `name` in `known`, or None."""
    by_folded_name = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f"Did you mean '{by_folded_name[nearest[0]]}'?" if nearest else None
