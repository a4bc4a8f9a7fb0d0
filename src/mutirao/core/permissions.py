"""The patterns of `permissions.json`, and how they match a command or a host."""

import json
import re
import shlex
from fnmatch import fnmatchcase
from typing import Self, get_args

from mutirao.core.actions import ActionType, Verdict
from mutirao.core.errors import UsageError
from mutirao.core.shell import Command, program
from mutirao.core.text import storable, without_repeats
from mutirao.core.values import Value

MAX_BYTES = 1_000_000
_NAMES: dict[str, ActionType] = {kind.title().replace("_", ""): kind for kind in get_args(ActionType)}


class Pattern(Value):
    type: ActionType
    tokens: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.DOTALL)
        if not found or found[1] not in _NAMES:
            raise ValueError(f"{text!r} is not a pattern like Terminal(npm test); the names are {', '.join(_NAMES)}")
        if storable(text) != text:
            raise ValueError(f"{text!r} holds a character that is not text")
        kind = _NAMES[found[1]]
        try:
            tokens = tuple(shlex.split(found[2].lower() if kind == "network" else found[2]))
        except ValueError:
            raise ValueError(f"{text!r} has a quote that is never closed") from None
        if kind == "terminal" and tokens and tokens[0].endswith(":*"):
            raise ValueError(f"{text!r} would match nothing; patterns already match by prefix, so leave out the :*")
        if kind == "mcp" and (len(tokens) > 2 or (tokens and tokens[0].startswith("mcp__"))):
            raise ValueError(f"{text!r} must name a server and at most one tool, like Mcp(tracker get_issue)")
        if kind == "network":
            if len(tokens) > 1 or any("/" in token for token in tokens):
                raise ValueError(f"{text!r} must name one host, like Network(example.org:8443)")
        elif any("*" in token[:-1] for token in tokens):
            raise ValueError(f"{text!r} has a * that is not at the end of a word")
        elif re.search(r"[;&|]", re.sub(r"""\\.|'[^']*'|"[^"]*\"""", "", found[2])):
            raise ValueError(f"{text!r} would never match: a pattern names one command, so write one for each")
        return cls(kind, tokens)

    def __str__(self) -> str:
        words = (token if re.fullmatch(r"[^\s'\"\\;&|]+", token) else shlex.quote(token) for token in self.tokens)
        return f"{self.type.title().replace('_', '')}({' '.join(words)})"

    def matches(self, words: Command) -> bool:
        """By token prefix, exactly as written: this is how a rule allows."""
        if self.type == "network" and self.tokens:
            host, _, port = str(words[0]).rpartition(":")
            names = [f"{host}:{port}", host] if port in ("80", "443") else [f"{host}:{port}"]
            return any(name == self.tokens[0] or fnmatchcase(name, self.tokens[0]) for name in names)
        return len(words) >= len(self.tokens) and all(map(_token_matches, self.tokens, words, strict=False))

    def catches(self, words: Command) -> bool:
        """Also through a path, leading options or another port: this is how a rule restricts."""
        if self.matches(words):
            return True
        if self.type == "network":
            return fnmatchcase(str(words[0]).rpartition(":")[0], self.tokens[0])
        if self.type != "terminal" or not _token_matches(self.tokens[0], program(words[0])):
            return False
        for index in range(1, len(words) + 1):
            if self.matches((self.tokens[0], *words[index : index + len(self.tokens)])):
                return True
            if not any((word or "").startswith(("-", "+")) for word in words[max(1, index - 1) : index + 1]):
                break  # neither an option nor an option's value, so the subcommand has gone by
        return False

    def could_catch(self, words: Command) -> bool:
        """Would it, if the first word that is not known turned out to be the rest of the pattern?"""
        if None not in words:
            return False
        known = words[: words.index(None)]
        return any(self.catches((*known, *self.tokens[index:])) for index in range(1, len(self.tokens)))

    def appears_in(self, text: str) -> bool:
        """For a script that cannot be read: is every word of the pattern somewhere in it?"""
        words = set(re.split(r"[^\w.+:@-]+", re.sub(r"\\\n|[\\'\"]", "", text)))
        return all(any(_token_matches(program(token), word) for word in words) for token in self.tokens)


def _token_matches(token: str, word: str | None) -> bool:
    if token.endswith(":*") and token[:-2] == word:  # as other tools read `git clean:*`
        return True
    if token.endswith("*"):
        return token == "*" or (word is not None and word.startswith(token[:-1]))
    return token == word


class Permissions(Value):
    allow: tuple[Pattern, ...] = ()
    ask: tuple[Pattern, ...] = ()
    deny: tuple[Pattern, ...] = ()

    @classmethod
    def parse(cls, data: bytes, name: str) -> Self:
        try:
            if len(data) > MAX_BYTES:
                raise ValueError("it is over 1 MB")
            lists = json.loads(data, object_pairs_hook=without_repeats)
            if not isinstance(lists, dict):
                raise ValueError('it must be an object like {"allow": [], "ask": [], "deny": []}')
            for key, patterns in lists.items():
                if key not in get_args(Verdict):
                    raise ValueError(f"{key!r} is not one of allow, ask, deny")
                if not isinstance(patterns, list) or not all(isinstance(text, str) for text in patterns):
                    raise ValueError(f"{key!r} must be a list of strings")
            return cls(**{key: tuple(map(Pattern.parse, patterns)) for key, patterns in lists.items()})
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{name} is not a valid permissions file: {error}.") from None

    def of(self, verdict: Verdict, kind: ActionType) -> list[Pattern]:
        return [pattern for pattern in getattr(self, verdict) if pattern.type == kind]

    def to_json(self) -> str:
        lists = {verdict: list(map(str, getattr(self, verdict))) for verdict in get_args(Verdict)}
        return json.dumps(lists, indent=2, ensure_ascii=False) + "\n"
