"""The base of the kinds of value that come by the dozen: events and rows."""

from dataclasses import dataclass


class Value:
    """Each method that `dataclass` writes is compiled again by every command, so these kinds share all but `__init__`.

    For the same reason it is the type checker that holds them frozen.
    """

    def __eq__(self, other: object) -> bool:
        return self.__class__ is other.__class__ and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def add_init(kind: type[Value], *, kw_only: bool = False) -> None:
    kind.__doc__ = kind.__doc__ or kind.__name__  # or one would be made from its signature
    dataclass(eq=False, repr=False, kw_only=kw_only)(kind)
