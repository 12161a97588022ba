"""Rewriting a task's script and variables to use its replica's port. This module does no I/O."""

import dataclasses
import re
from collections.abc import Mapping

#: The name of the flag or the variable that the number is the value of.
_NAME = re.compile(
    r"""(?: (?<![\w-]) --? (?P<flag>[a-z][\w.-]*?) (?: = | (?:[ \t]|\\\n)+ )
          | (?<![\w-]) (?P<variable>[a-z_][\w-]*) ["']? [ \t]* (?:=|:-|:=|:[ \t]|(?<=["']):) [ \t]*
        ) ["']? \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_PORT_FLAG = r"""
    (?: (?<![a-z]) port (?: ["']? [ \t]* (?:=|:-|:=|:) [ \t]* | (?:[ \t]|\\\n)+ )
      | (?<![\w-]) -p [ \t]*
      | (?:http\.server|runserver) [ \t]+
    ) ["']? \Z
"""
_THIS_HOST = r"""
    (?: (?:localhost | 127\.0\.0\.1 | 0\.0\.0\.0 | \[::1?\] | [\s=*] | (?<!\w)["']
          | \$\{? \w* (?:host|addr|address|ip|bind) \}? ) :
      | ["'] (?:localhost | 127\.0\.0\.1 | 0\.0\.0\.0 | ::1?)? ["'] [ \t]* , [ \t]*
    ) \Z
"""
_OWN_PORT = re.compile(f"{_PORT_FLAG}|{_THIS_HOST}", re.VERBOSE | re.IGNORECASE)
_ELSEWHERE = "db|database|redis|postgres|pg|mysql|mongo|smtp|upstream|remote|external"
#: A port of another machine: after its name, or in a client's flag or command.
_OTHERS_PORT = re.compile(
    rf"""(?: (?<![a-z]) (?:{_ELSEWHERE}) [_-]? (?:port|host) \W*
           | \b (?:ssh|scp|psql|mysql|redis-cli|mkdir) \b [^\n;&|]* \s (?:-p|--port) [ \t="']*
         ) \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_NAMED_HOST = re.compile(r"(?<!\$)\b[a-z0-9][\w.-]*:\Z", re.IGNORECASE)
#: A name with one of these words in it sets an amount.
_AMOUNTS = frozenset(
    ("len", "length", "size", "tokens", "timeout", "seed", "steps", "seqs", "batch", "limit")
) | {"max", "min", "num", "count", "ms", "seconds", "bytes"}
_NUMBER = re.compile(r"(?:(?<![\w./-])|(?<=:-)|(?<=\s-p))\d{1,5}(?![\w-]|\.\w)")
_SUM = re.compile(r"\+\s*\Z")


@dataclasses.dataclass(frozen=True)
class Rewrite:
    """The places where a task spells out its own port."""

    declared: int
    #: The offsets of the number in the script, and in each variable's value.
    in_script: tuple[int, ...] = ()
    in_variables: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    #: True if nothing in the task shows that the number is its port. Only a launch can tell.
    guessed: bool = False

    def __bool__(self) -> bool:
        return bool(self.in_script or self.in_variables)

    def script(self, text: str, port: int) -> str:
        return self._replace(text, self.in_script, port)

    def variables(self, envs: Mapping[str, str], port: int) -> dict[str, str]:
        """Return the variables that change, with their new values."""
        return {
            name: self._replace(envs[name], offsets, port)
            for name, offsets in self.in_variables.items()
        }

    def _replace(self, text: str, offsets: tuple[int, ...], port: int) -> str:
        for offset in reversed(offsets):
            text = f"{text[:offset]}{port}{text[offset + len(str(self.declared)) :]}"
        return text


def find(script: str, envs: Mapping[str, str], declared: int) -> Rewrite:
    """Find the places that surely name the port. With none, guess one number or variable."""
    mentions = _mentions(script, declared)
    sure = tuple(i for i in mentions if _surely(script, i))
    aware = "SKYSERVE_PORT" in script
    equal = [name for name, value in envs.items() if value == str(declared)]
    candidates = [n for n in equal if all(_possibly(script, i) for i in _uses(script, n))]
    variables: dict[str, tuple[int, ...]] = {
        name: (0,)
        for name in candidates
        if name == "PORT" or (not aware and any(_surely(script, i) for i in _uses(script, name)))
    }
    # A value such as `http://localhost:8000` follows the port wherever it goes.
    addresses = {
        name: found
        for name, value in envs.items()
        if value != str(declared)
        and (found := tuple(i for i in _mentions(value, declared) if _surely(value, i)))
    }
    if sure or variables or aware:
        return Rewrite(declared, sure, variables | addresses)
    if len(mentions) == 1 and _possibly(script, mentions[0]):
        return Rewrite(declared, mentions, addresses, guessed=True)
    candidates = [name for name in candidates if _possibly(f"{name}=", len(name) + 1)]
    named = [name for name in candidates if "port" in _words(name)]
    guesses = dict.fromkeys(named or (candidates if len(candidates) == 1 else []), (0,)) | addresses
    return Rewrite(declared, (), guesses, guessed=bool(guesses))


def possible_ports(script: str, envs: Mapping[str, str]) -> frozenset[int]:
    """Return the numbers in a task that may be local ports which it binds or calls."""
    text = "\n".join([script, *(f"{name}={value}" for name, value in envs.items())])
    return frozenset(
        int(number[0])
        for number in _NUMBER.finditer(text)
        if _possibly(text, number.start())
        and not _SUM.search(_before(text, number.start()))
        and not text[number.end() :].lstrip(" ").startswith("+")
        and "#" not in _before(text, number.start()).rpartition("\n")[2]
    )


def _mentions(text: str, port: int) -> tuple[int, ...]:
    return tuple(number.start() for number in _NUMBER.finditer(text) if number[0] == str(port))


def _uses(script: str, name: str) -> list[int]:
    return [use.start() for use in re.finditer(rf"\$\{{?{re.escape(name)}\b", script)]


def _surely(text: str, offset: int) -> bool:
    before = _before(text, offset)
    return bool(_OWN_PORT.search(before)) and not _OTHERS_PORT.search(before)


def _possibly(text: str, offset: int) -> bool:
    before = _before(text, offset)
    if _OTHERS_PORT.search(before):
        return False
    if _OWN_PORT.search(before):
        return True
    if name := _NAME.search(before):
        return not _AMOUNTS & _words(name["flag"] or name["variable"])
    return not _NAMED_HOST.search(before)


def _before(text: str, offset: int) -> str:
    return text[max(0, offset - 200) : offset]


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
