"""Pointing a `run` script at its replica's own port."""

import re

_PORT_FLAG = r"""
    (?: (?<![a-z]) port (?: ["']? [ \t]* (?:=|:-|:=|:) [ \t]* | (?:[ \t]|\\\n)+ )
      | (?<![\w-]) -p [ \t]*
    ) ["']? \Z
"""
_THIS_HOST = r"""
    (?: (?:localhost | 127\.0\.0\.1 | 0\.0\.0\.0 | \[::1?\] | \$\{?\w+\}? | [\s"'=*]) :
      | ["'] (?:localhost | 127\.0\.0\.1 | 0\.0\.0\.0 | ::1?)? ["'] [ \t]* , [ \t]*
    ) \Z
"""
_SURELY_A_PORT = re.compile(f"{_PORT_FLAG}|{_THIS_HOST}", re.VERBOSE | re.IGNORECASE)
#: Another machine's port, or the value of a flag that plainly sets something else.
_SURELY_NOT = re.compile(
    r"(?:\w:|(?:len|length|size|tokens|timeout|seed|steps|seqs)[ \t=]+)\Z", re.IGNORECASE
)


def rewrite(script: str, declared: int, actual: int) -> str:
    """Replace the declared port where it follows a port flag or a host, or stands alone."""
    found = list(
        re.finditer(rf"(?:(?<![\w./-])|(?<=:-)|(?<=\s-p)){declared}(?![\w-]|\.\w)", script)
    )

    def follows(pattern: re.Pattern[str], match: re.Match[str]) -> bool:
        return bool(pattern.search(script, max(0, match.start() - 200), match.start()))

    chosen = [match for match in found if follows(_SURELY_A_PORT, match)]
    alone = len(found) == 1 and "SKYSERVE_PORT" not in script
    if alone and not chosen and not follows(_SURELY_NOT, found[0]):
        chosen = found
    for match in reversed(chosen):
        script = f"{script[: match.start()]}{actual}{script[match.end() :]}"
    return script
