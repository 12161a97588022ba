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

#: GitHub allows 65,536 characters in a comment, and one comment may cover two stacks.
_MOST_CHARACTERS = 30_000
_MOST_DETAIL = 6_000
#: The steps that say what happens to a resource. A refresh's and a replacement's inner steps don't.
_ACTIONS = ("replace", "delete", "create", "import", "update", "same")
_OUTAGE = re.compile(r"(possible )?outage: .*")
_NEW_ENDPOINT = re.compile(r"the (endpoint|pool's name) changes: .*")
_SECRET = re.compile(r"^  (\S.*: (\w+ \(secret\)|changed where it holds a secret).*)", re.MULTILINE)
_ENGINE_COLOUR = re.compile(r"<\{%[^%]*%\}>")
_NOTHING = Estimate(cost=Span(), billed=False)


class State(msgspec.Struct, rename="camel"):
    type: str = ""
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    retain_on_delete: bool = False
    #: In a `replace` step, whether the engine deletes the old resource before it creates the new.
    pending_replacement: bool = False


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
    """The parts of `pulumi preview --json` that we read."""

    steps: list[Step] = []
    diagnostics: list[Diagnostic] = []


@dataclasses.dataclass(frozen=True)
class _Row:
    urn: str
    action: str
    #: None where the resource doesn't exist.
    before: Estimate | None
    after: Estimate | None
    outage: str = ""


def of(preview: Preview) -> str:
    rows = _rows(preview.steps)
    errors = [each for each in preview.diagnostics if each.severity == "error"]
    blocks = [*_outages(preview.diagnostics, rows), *_failure(errors)]
    blocks += [*_to_review(preview.diagnostics, rows), *_table(rows)]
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
    """One row for each resource, from its last step. An import or a refresh can precede that."""
    counted = [step for step in steps if step.op in _ACTIONS]
    imported = {step.urn for step in counted if step.op == "import"}
    last = {step.urn: step for step in counted}.values()
    ordered = sorted(last, key=lambda step: _ACTIONS.index(step.op))
    rows = [_row(step, step.urn in imported) for step in ordered]
    return [row for row in rows if row.before or row.after]


def _row(step: Step, is_imported: bool) -> _Row:
    old = step.old_state
    before, after = _estimate(old, old), _estimate(step.new_state, old)
    if step.op in ("same", "import"):
        return _Row(step.urn, "import" if is_imported else "none", before or after, before or after)
    is_deleted = old and not old.retain_on_delete
    if step.op == "delete":
        if is_deleted:
            return _Row(step.urn, "delete", before, None, "it is deleted")
        return _Row(step.urn, "retain", before, before)
    goes_first = is_deleted and old and old.pending_replacement
    outage = "it is deleted before its replacement starts" if goes_first else ""
    return _Row(
        step.urn, f"import and {step.op}" if is_imported else step.op, before, after, outage
    )


def _estimate(state: State | None, old: State | None) -> Estimate | None:
    """Estimate a resource. If it names no controller, it stays on its current one."""
    placed = {"controller": old.outputs.get("controller")} if old else {}
    return estimates.estimate(state.type, placed | state.inputs) if state else None


def _outages(diagnostics: Iterable[Diagnostic], rows: Iterable[_Row]) -> Iterator[str]:
    """List outages. The provider isn't told of every delete, so the engine's steps are read too."""
    found = _warnings(diagnostics, _OUTAGE)
    warned = {urn for urn, _ in found}
    found += [(r.urn, f"outage: {r.outage}") for r in rows if r.outage and r.urn not in warned]
    return _section("Outages", found)


def _to_review(diagnostics: list[Diagnostic], rows: Iterable[_Row]) -> Iterator[str]:
    """List the changes that the table doesn't show, but that a service's clients must know of."""
    found = _warnings(diagnostics, _NEW_ENDPOINT)
    found += [(each.urn, line[1]) for each in diagnostics for line in _SECRET.finditer(each.text)]
    differs = "the import also deploys the program, which differs from what is live"
    found += [(row.urn, differs) for row in rows if row.action.startswith("import and")]
    return _section("Review", found)


def _warnings(diagnostics: Iterable[Diagnostic], pattern: re.Pattern[str]) -> list[tuple[str, str]]:
    warnings = (each for each in diagnostics if each.severity == "warning")
    return [(each.urn, found[0]) for each in warnings if (found := pattern.search(each.text))]


def _section(title: str, found: list[tuple[str, str]]) -> Iterator[str]:
    if found:
        lines = dict.fromkeys(f"{_name(urn)}: {text}" for urn, text in found)
        yield f"\n**{title}**\n\n{_block(lines)}"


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
        columns = zip(_cells(row.before), _cells(row.after), strict=True)
        cells = [_code(" → ".join(dict.fromkeys(pair))) for pair in columns]
        yield f"| {_code(_name(row.urn))} | {row.action} | {' | '.join(cells)} |\n"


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
