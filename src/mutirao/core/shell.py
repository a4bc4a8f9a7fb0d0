"""Which commands a shell script would run, as far as its text can tell.

This is a best effort that serves the permission rules. The sandbox is the boundary.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise, takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Word = str | None  # None stands for a word that only running the script would reveal
Command = tuple[Word, ...]

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "fish"})
_MAX_NESTING = 8

# Programs that run another: their options that take a value, and how many operands come first.
_WRAPPERS: dict[str, tuple[str, int]] = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "chroot": ("", 1),
    "chrt": ("", 1),
    "command": ("", 0),
    "coproc": ("", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "fakeroot": ("", 0),
    "flock": ("-w -E", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "npx": ("-p --package", 0),
    "parallel": ("-j -n --jobs", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "strace": ("-e -o -s", 0),
    "sudo": ("-u -g -h -p -C -D --user --group", 0),
    "taskset": ("", 1),
    "time": ("-f -o", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "unshare": ("", 0),
    "uvx": ("--from --with --python", 0),
    "watch": ("-n --interval", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
    "xvfb-run": ("-n -s", 0),
    "bundle exec": ("", 0),
    "conda run": ("-n -p --name --prefix", 0),
    "git bisect run": ("", 0),
    "git submodule foreach": ("", 0),
    "hatch run": ("", 0),
    "npm exec": ("-p --package", 0),
    "pdm run": ("", 0),
    "pipenv run": ("", 0),
    "pipx run": ("--spec", 0),
    "pnpm dlx": ("", 0),
    "pnpm exec": ("", 0),
    "poetry run": ("", 0),
    "uv run": ("-p --with --python --group --extra --project --directory --package --env-file", 0),
    "yarn dlx": ("-p --package", 0),
    "yarn exec": ("", 0),
}
_FETCHERS = frozenset({"npx", "uvx", "npm exec", "pipx run", "pnpm dlx", "yarn dlx"})  # a name may carry a version
_FIND_RUNS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_REDIRECTS_PROGRAMS = re.compile(r"(PATH|ENV|BASH_ENV|LD_\w+|GIT_\w+|\w*PAGER|EDITOR|VISUAL|NODE_OPTIONS)\+?=")


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    opaque: bool = False  # it may run something that `commands` does not show


@lru_cache(maxsize=64)
def parse(text: str) -> Script:
    script = Script()
    _read(text, script, 0)
    return script


def program(word: Word) -> str:
    return (word or "").rpartition("/")[2]


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _read(text: str, script: Script, depth: int) -> None:
    root = _parser().parse(text.encode()).root_node
    # The grammar splits a word at a line continuation, where the shell joins it.
    script.opaque |= root.has_error or bool(re.search(r"\S\\\n\S", text))
    for node in _walk(root):
        if node.type == "command":
            _add(tuple(map(_literal, _words(node))), script, depth)
        elif node.type == "variable_assignment":
            script.opaque |= bool(_REDIRECTS_PROGRAMS.match(_source(node)))
        elif node.type == "heredoc_body" and "`" in _source(node):
            # The grammar sees no backticks here, and the shell runs them unless the delimiter is quoted.
            siblings = node.parent.children if node.parent else []
            script.opaque |= any(n.type == "heredoc_start" and _source(n).isidentifier() for n in siblings)


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(node.named_children))


def _words(command: Node) -> list[Node]:
    words = command.children_by_field_name("name") + command.children_by_field_name("argument")
    # In `git >log clean` the grammar hangs `clean` on the redirection, which may enclose a whole list.
    inner, outer = command, command.parent
    while outer and outer.type in ("list", "pipeline", "negated_command") and outer.end_byte == inner.end_byte:
        inner, outer = outer, outer.parent
    if outer and outer.type == "redirected_statement":
        for redirect in outer.children_by_field_name("redirect"):
            words += redirect.children_by_field_name("destination")[1:]
            words += redirect.children_by_field_name("argument")
    return words


def _source(node: Node) -> str:
    return (node.text or b"").decode()


def _literal(word: Node) -> Word:
    for node in _walk(word):
        if node.type not in (
            "command_name",
            "concatenation",
            "word",
            "number",
            "raw_string",
            "string",
            "string_content",
        ):
            return None
        if node.type == "word" and re.search(r"(?<!\\)[*?\[{]", _source(node)) and _source(word) != "{}":
            return None
    if simple := re.fullmatch(r"""([^\s'"\\]+)|'([^']*)'""", _source(word)):  # shlex is slow on a long word
        return simple[1] or simple[2]
    try:
        return "".join(shlex.split(_source(word)))
    except ValueError:
        return None


def _add(command: Command, script: Script, depth: int) -> None:
    if not command:
        return
    if command[0] is None or depth > _MAX_NESTING:
        script.opaque = True
        return
    script.commands.append(command)
    name, arguments = program(command[0]), command[1:]
    if name in SHELLS:
        _add_shell(arguments, script, depth)
    elif name in ("eval", "trap"):
        _add_text(arguments if name == "eval" else arguments[:1], script, depth)
    elif name == "alias" or (name in (".", "source") and None in arguments[:1]):
        script.opaque = True
    elif name == "find":
        words = iter(arguments)
        for word in words:
            if word in _FIND_RUNS:
                _add(tuple(takewhile(lambda inner: inner not in (";", "+"), words)), script, depth + 1)
    elif name in ("su", "runuser", "script"):
        for option, text in pairwise(arguments):
            if re.fullmatch(r"-[a-z]*c|--command", option or ""):
                _add_text((text,), script, depth)
    else:
        for length in range(3):
            if (wrapper := " ".join(map(str, (name, *arguments[:length])))) in _WRAPPERS:
                _add_wrapped(wrapper, arguments[length:], script, depth)
                break


def _add_text(words: Command, script: Script, depth: int) -> None:
    if not words or None in words:
        script.opaque = True
    else:
        _read(" ".join(map(str, words)), script, depth + 1)


def _add_shell(arguments: Command, script: Script, depth: int) -> None:
    flags, rest = "", list(arguments)
    while rest and (option := rest[0]) and option[0] in "-+":
        flags += "" if option.startswith("--") else option
        del rest[: 2 if re.fullmatch(r"[-+]\w*[oO]|--rcfile|--init-file", option) else 1]
    if "c" in flags:
        _add_text(tuple(rest[:1]), script, depth)
    elif "s" in flags or not rest or rest[0] in (None, "/dev/stdin"):
        script.opaque = True


def _add_wrapped(wrapper: str, arguments: Command, script: Script, depth: int) -> None:
    valued, operands = _WRAPPERS[wrapper]
    rest = list(arguments)
    while rest and (word := rest[0]) and (word.startswith("-") or _ASSIGNMENT.match(word)):
        if wrapper == "command" and word in ("-v", "-V"):
            return
        script.opaque |= bool(_REDIRECTS_PROGRAMS.match(word)) or word.startswith(("-S", "--split-string"))
        del rest[: 2 if _takes_next_word(word, valued.split()) else 1]
    inner = tuple(rest[operands:])
    if inner and inner[0] and wrapper in _FETCHERS:
        inner = (re.sub(r"(?<=\w)(@|==)[^\s/]+$", "", inner[0]), *inner[1:])
    if inner and (inner[0] == "-c" or " " in (inner[0] or "")):  # a whole script in one word
        _add_text(inner[1:2] if inner[0] == "-c" else inner, script, depth)
    else:
        _add((*inner, None) if inner and wrapper == "xargs" else inner, script, depth + 1)


def _takes_next_word(option: str, valued: list[str]) -> bool:
    """In `-iu`, the last letter does. In `-uHOME`, the value has been given."""
    if not re.fullmatch(r"-\w+", option):
        return option in valued
    return next((index for index, letter in enumerate(option) if f"-{letter}" in valued), 0) == len(option) - 1
