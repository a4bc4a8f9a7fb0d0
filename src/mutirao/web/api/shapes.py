"""What several routes take or give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from mutirao.core.text import storable
from mutirao.service.app import MAX_TEXT_BYTES

Text = Annotated[str, Field(max_length=MAX_TEXT_BYTES), AfterValidator(storable)]
Line = Annotated[str, Field(max_length=4000), AfterValidator(storable), AfterValidator(str.strip)]
Dollars = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=200)]
Seq = Annotated[int | None, Query(ge=0, le=2**53)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Limits(Body):
    """For the work that one request starts."""

    model: Line | None = None
    base: Line | None = None
    max_steps: Count | None = None
    budget_usd: Dollars | None = None


@dataclass(frozen=True)
class Problem:
    detail: str


@dataclass(frozen=True)
class Link:
    url: str


@dataclass(frozen=True)
class Started:
    project: str
    tasks: list[str]
    thread: str | None
    notes: list[str]


@dataclass(frozen=True)
class Page[T]:
    items: list[T]
    next: str | None  # the cursor of the page that follows, if there may be one


def page[T](items: Sequence[T], limit: int, cursor: Callable[[T], object]) -> Page[T]:
    return Page(list(items), str(cursor(items[-1])) if len(items) == limit else None)
