"""Options that control how rules are read."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from editrules.rules.limits import MAX_DECIMALS

RuleFormat = Literal["text", "json", "banff", "table", "ratios", "ranges", "balances", "zeros"]


class RuleOptions(BaseModel):
    tolerance: Decimal = Field(
        Decimal(0), ge=0, max_digits=30, description="The gap allowed in each balance that states none."
    )
    rules_format: RuleFormat | None = Field(None, description="The format of the rules, if it is not found by itself.")
    household: str | None = Field(
        None, description="The column that groups records, such as a household's persons, to edit them together."
    )
    accept_negative: bool = Field(False, description="For Banff edits: do not add 'field >= 0' for every field.")
    edit_groups: list[str] = Field(
        [], description="For Banff edits: the edit groups to apply. By default, those that the job's steps use."
    )
    soft: list[str] = Field([], description="Names of rules that flag a record for review and never force a change.")
    whole: list[str] = Field([], description="Fields that hold whole numbers.")
    categorical: list[str] = Field([], description="Fields that hold codes, even if these look like numbers.")
    decimals: dict[str, Annotated[int, Field(ge=0, le=MAX_DECIMALS)]] = Field(
        {}, description="For each field, its number of decimals. By default it is read from the data."
    )
