"""A preview as Markdown. Users' text appears only as code, so none of it is read as markup."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from pulumi_skyserve import estimates
from pulumi_skyserve.client import colours
from pulumi_skyserve.estimates import Estimate
from pulumi_skyserve.lifecycle.plan import sizes
from pulumi_skyserve.pricing import money
from pulumi_skyserve.pricing.money import Span
from pulumi_skyserve.task.errors import printable

#: GitHub takes 65,536 characters in a comment, and a comment may hold two stacks.
_MOST_CHARACTERS = 30_000
_MOST_DETAIL = 6_000
#: The steps that say what happens to a resource. A replacement has two more, which don't.
_ACTIONS = ("replace", "delete", "create", "import", "update", "same")
_OUTAGE = re.compile(r"(possible )?outage: .*")
_ENGINE_COLOUR = re.compile(r"<\{%[^%]*%\}>")
_NOTHING = Estimate(cost=Span(), billed=False)


class State(msgspec.Struct):
    type: str = ""
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    retainOnDelete: bool = False


class Step(msgspec.Struct, rename="camel"):
    op: str
    urn: str
    old_state: State | None = None
    new_state: State | None = None


class Diagnostic(msgspec.Struct):
    urn: str = ""
    message: str = ""
    severity: str = ""

    @property
    def text(self) -> str:
        return colours.plain(_ENGINE_COLOUR.sub("", self.message)).strip("\n")


class Preview(msgspec.Struct, rename="camel"):
    """What is read of `pulumi preview --json`."""

    steps: list[Step] = []
    diagnostics: list[Diagnostic] = []


@dataclasses.dataclass(frozen=True)
class _Row:
    urn: str
    action: str
    #: None where the resource doesn't exist.
    before: Estimate | None
    after: Estimate | None


def of(preview: Preview) -> str:
    rows = _rows(preview.steps)
    errors = [each for each in preview.diagnostics if each.severity == "error"]
    blocks = [*_outages(preview.diagnostics, rows), *_failure(errors), *_table(rows)]
    others = {s.urn for s in preview.steps if s.op in _ACTIONS[:-1] and "::pulumi:" not in s.urn}
    if count := len(others - {row.urn for row in rows}):
        blocks.append(f"\nThe preview also changes {sizes.counted(count, 'other resource')}.\n")
    text = ""
    for block in [*blocks, *_details(preview.diagnostics)]:
        if len(text) + len(block) > _MOST_CHARACTERS:
            return f"{text}\nThe rest is left out, to fit in a comment. See `pulumi preview`.\n"
        text += block
    return text.lstrip("\n")


def _rows(steps: Iterable[Step]) -> list[_Row]:
    rows: dict[str, _Row] = {}
    for step in sorted((s for s in steps if s.op in _ACTIONS), key=lambda s: _ACTIONS.index(s.op)):
        old, new = step.old_state, None if step.op == "delete" else step.new_state
        before = _estimate(old, old)
        after = before if step.op == "same" else _estimate(new, old)
        if step.op == "delete" and old and old.retainOnDelete:
            rows.setdefault(step.urn, _Row(step.urn, "retain", before, before))
        elif before or after:
            rows.setdefault(step.urn, _Row(step.urn, step.op, before, after))
    return [row for row in rows.values() if row.before or row.after]


def _estimate(state: State | None, old: State | None) -> Estimate | None:
    """A resource that names no controller stays on the one that it has."""
    placed = {"controller": old.outputs.get("controller")} if old else {}
    return estimates.estimate(state.type, placed | state.inputs) if state else None


def _outages(diagnostics: Iterable[Diagnostic], rows: Iterable[_Row]) -> Iterator[str]:
    lines = [
        f"{_name(each.urn)}: {found[0]}"
        for each in diagnostics
        if each.severity == "warning" and (found := _OUTAGE.search(each.text))
    ]
    lines += [f"{_name(row.urn)}: outage: it is deleted" for row in rows if row.action == "delete"]
    if lines:
        yield f"\n**Outages**\n\n{_block(dict.fromkeys(lines))}"


def _failure(errors: list[Diagnostic]) -> Iterator[str]:
    if errors:
        lines = [f"{_name(each.urn)}: {each.text}" if each.urn else each.text for each in errors]
        yield f"\n**The preview failed**, so the table may be incomplete.\n\n{_block(lines)}"


def _table(rows: list[_Row]) -> Iterator[str]:
    if not rows:
        yield "\nThe preview lists no service or pool.\n"
        return
    yield f"\n{_total(rows)}\n"
    yield "\n| service | action | replicas | GPUs | cost |\n| --- | --- | --- | --- | --- |\n"
    for row in rows:
        action = "none" if row.action == "same" else row.action
        columns = zip(_cells(row.before), _cells(row.after), strict=True)
        cells = [_code(" → ".join(dict.fromkeys(pair))) for pair in columns]
        yield f"| {_code(_name(row.urn))} | {action} | {' | '.join(cells)} |\n"


def _cells(side: Estimate | None) -> tuple[str, str, str]:
    if side is None:
        return "0", "none", money.hourly(Span())
    task = side.task
    if task is None:
        return "unknown", "unknown", "unknown"
    gpus = sizes.gpus([(task, task.scaling.most)]) or "none"
    gpus = gpus if sizes.is_fixed(task) or gpus == "none" else f"up to {gpus}"
    cost = money.hourly(side.cost) + (" or more" if side.partial and side.cost else "")
    return sizes.size(task), gpus, cost if side.billed else "not billed"


def _total(rows: list[_Row]) -> str:
    before, after, unknown = Span(), Span(), 0
    for row in rows:
        one, other = (s if s and s.billed else _NOTHING for s in (row.before, row.after))
        if one.cost and other.cost:
            before, after = before + one.cost, after + other.cost
        unknown += not (one.cost and other.cost) or one.partial or other.partial
    if unknown and not before.high and not after.high:
        return "**Total:** unknown."
    known = f"{money.change(before, after)}, {money.monthly_change(before, after)} a month"
    rest = f", plus an unknown cost for {unknown} of these" if unknown else ""
    return f"**Total:** {_code(known)}{rest}."


def _details(diagnostics: Iterable[Diagnostic]) -> Iterator[str]:
    said: dict[str, dict[str, None]] = {}
    for each in diagnostics:
        if "skyserve:" in each.urn and each.severity != "error":
            said.setdefault(each.urn, {})[each.text] = None
    for urn, texts in said.items():
        # The blank lines make GitHub read what is inside as Markdown, which code needs.
        heading = f"<summary>\n\n{_code(_name(urn))}\n\n</summary>"
        yield f"\n<details>\n{heading}\n\n{_block(texts)}\n</details>\n"


def _name(urn: str) -> str:
    return printable(urn.split("::", 3)[-1])


def _code(text: str) -> str:
    """Inline code that is safe in a table's cell."""
    ticks = _fence(text, least=1)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{text}{padding}{ticks}".replace("|", "\\|")


def _block(texts: Iterable[str]) -> str:
    body = "\n".join(printable(line) for text in texts for line in text.split("\n"))
    body = body if len(body) <= _MOST_DETAIL else f"{body[:_MOST_DETAIL]}\n…"
    fence = _fence(body, least=3)
    return f"{fence}text\n{body}\n{fence}\n"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
