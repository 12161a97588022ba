"""Reads a task file, and applies the variables from `--env`, `--secret` and `--env-file`."""

import dataclasses
import functools
import io
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import as_map
from pulumi_skyserve.task.errors import printable
from pulumi_skyserve.task.text import reading

_PATH = click.Path(readable=False)  # The type gives shell completion. We report errors ourselves.
secret_option = click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="K[=V]",
    help="Set a secret; a bare K copies yours.",
)
_OPTIONS = (
    click.option(
        "--env-file",
        type=_PATH,
        help="A dotenv file. Its variables are secrets, unless the task has them under `envs`.",
    ),
    secret_option,
    click.option(
        "--env",
        "envs",
        multiple=True,
        metavar="K[=V]",
        help="Set a variable; a bare K copies yours.",
    ),
    click.argument("file", type=_PATH),
)


@dataclasses.dataclass(frozen=True)
class UncheckedTask:
    """A task that has not been checked yet."""

    file: str
    document: tasks.Document = dataclasses.field(repr=False)
    warnings: list[str]

    def parse(self) -> tasks.Task:
        task = tasks.parse(self.document, self.file)
        task.warnings.extend(self.warnings)
        return task


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILE and the flags for variables to a command, which gets them as `written`."""

    @functools.wraps(command)
    def reading_first(
        file: str, envs: Sequence[str], secrets: Sequence[str], env_file: str | None, **rest: Any
    ) -> None:
        command(written=read(file, envs, secrets, env_file), **rest)

    for option in _OPTIONS:
        option(reading_first)
    return reading_first


def read(
    file: str, envs: Sequence[str], secrets: Sequence[str], env_file: str | None
) -> UncheckedTask:
    document, warnings = tasks.read(file)
    given = {"envs": variables_of("--env", envs), "secrets": variables_of("--secret", secrets)}
    if env_file is not None:
        found, file_warnings = _read_env_file(env_file)
        warnings += file_warnings
        # As with `sky`, a variable is a secret unless the task or a flag has it under `envs`.
        plain = {*as_map(document.get("envs")), *given["envs"]}
        plain -= as_map(document.get("secrets")).keys()
        for name, value in found.items():
            given["envs" if name in plain else "secrets"].setdefault(name, value)
    kind = tasks.kind_of(document)
    # With neither section, or both, `parse` has the better message.
    if kind and any(given.values()) and None in (document.get("service"), document.get("pool")):
        document = tasks.merge(document, {k: v for k, v in given.items() if v}, kind)
    return UncheckedTask(file, document, warnings)


def variables_of(flag: str, words: Sequence[str]) -> dict[str, str]:
    found = {}
    for position, word in enumerate(words, 1):
        name, equals, value = word.partition("=")
        if not equals and name not in os.environ:
            # A bare word after --secret may be the value itself, so the error doesn't quote it.
            which = f"{flag} number {position}" if flag == "--secret" else f"{flag} {name}"
            raise SkyServeError(f"{which} names no variable of your environment. Use NAME=VALUE.")
        found[name] = value if equals else os.environ[name]
        if flag == "--secret" and not found[name]:
            raise SkyServeError(
                f"--secret number {position} is empty, as when a shell variable is unset, so "
                "nothing was changed. If it is meant to be, write it in the task file."
            )
    return found


def _read_env_file(path: str) -> tuple[dict[str, str], list[str]]:
    """Read a dotenv file. A line that the library would skip is an error, which quotes nothing."""
    import dotenv.parser  # Few runs have such a file.
    from dotenv.variables import Variable, parse_variables

    label = printable(path)
    text, is_unicode = reading.read_text(path)
    defined = set(os.environ)
    for entry in dotenv.parser.parse_stream(io.StringIO(text, newline=None)):
        is_setting = re.fullmatch(variables.NAME, entry.key or "") and entry.value is not None
        if entry.error or (entry.key is not None and not is_setting):
            # This text begins with the blank lines before the entry.
            written = entry.original.string
            line = entry.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise SkyServeError(
                f"{label}: line {line} is not NAME=VALUE. A name has letters, digits and `_`, a "
                "quote must be closed, and a comment starts with `#`."
            )
        for part in parse_variables(entry.value or ""):
            if isinstance(part, Variable) and part.default is None and part.name not in defined:
                # Other text between the braces may be a part of the secret.
                name = part.name if re.fullmatch(variables.NAME, part.name) else "…"
                raise SkyServeError(
                    f"{label}: {entry.key} uses ${{{name}}}, which is not set. Set it, or write "
                    f"${{{name}:-}} if it may be empty."
                )
        defined.add(entry.key or "")
    values = dotenv.dotenv_values(stream=io.StringIO(text, newline=None))
    warnings = [] if is_unicode else [f"{label}: {reading.NOT_UNICODE}"]
    return {name: value or "" for name, value in values.items()}, warnings
