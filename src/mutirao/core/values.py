"""The base of the core's values, and of rows."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Value:
    """A dataclass that is cheap to define.

    Every command compiles each method that `dataclass` writes, so values share all but `__init__`. For the same reason
    it is the type checker that holds them frozen.
    """

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        doc, cls.__doc__ = cls.__doc__, cls.__name__  # or one would be made from its signature
        dataclass(eq=False, repr=False, kw_only=kw_only)(cls)
        cls.__doc__ = doc

    def __eq__(self, other: object) -> bool:
        return self.__class__ is other.__class__ and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
