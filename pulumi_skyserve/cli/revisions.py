"""`get` and `history`, which show a service's task and its revisions."""

import dataclasses
import datetime
import itertools
from typing import Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import common, lookup, terminal
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import live_task, manual_changes
from pulumi_skyserve.lifecycle.plan import canary_plan, changes
from pulumi_skyserve.lifecycle.revisions import content, masking, targets
from pulumi_skyserve.lifecycle.revisions import history as histories
from pulumi_skyserve.model import capabilities, effects
from pulumi_skyserve.model.check_result import CanaryResult, SideResult
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.replies.verdicts import duration
from pulumi_skyserve.task.errors import printable, spell

_COLUMNS = ("VERSION", "ID", "STATUS", "SENT", "BY", "COMMIT", "CHECKS", "CHANGED")
_COMMIT_LENGTH = 7


@click.command()
@lookup.name_argument
@click.option("--version", metavar="VERSION", help="Print this revision from `history` instead.")
@lookup.scope_options
def get(name: str, version: str | None, scope: lookup.Scope) -> None:
    """Print the live task, with secrets hidden, as a file that `apply` takes."""
    ref = scope.ref(name)
    seen = ref.require()
    stored = seen.stored
    if version is None:
        task, document = manual_changes.task_of(seen).document, live_task.shown(seen)
        number, paths, whose = seen.version, stored.annotation.paths, "the live"
        if seen.replicas and seen.version not in seen.active_versions:
            why = "is held back from traffic" if stored.hold else "takes no traffic"
            click.echo(f"warning: this is the newest version, which {why}", err=True)
    else:
        revision = targets.named(seen, _revisions(ref, seen), version)
        if revision.task is None:
            raise SkyServeError(f"The task of {targets.label(revision)} was too large to keep.")
        task = document = effects.without_triggers(masking.shown(revision.task))
        number, paths, whose = revision.version, dict(revision.paths), "that version's"
    notes = [f"Version {number} of the {seen.kind} {seen.name}."]
    if live_task.hides_anything(document):
        notes.append("`apply` keeps the live value of each '[secret]'.")
    for key in tasks.local_sources(task):
        path = paths.get(key) or "elsewhere"
        note = f"{spell(key)} has {whose} files, which came from {path}. A path sends others."
        notes.append(stored.redactor.prose(note))
    header = "".join(f"# {printable(note)}\n" for note in notes)
    click.echo((header + tasks.dumps(document)).encode(), nl=False)  # In UTF-8, for any locale.


@click.command()
@lookup.name_argument
@common.json_option
@lookup.scope_options
def history(name: str, as_json: bool, scope: lookup.Scope) -> None:
    """List the versions that passed and served, newest first, with what changed in each."""
    ref = scope.ref(name)
    seen = ref.require()
    revisions = _revisions(ref, seen)
    passed = revisions.passed
    entries = [
        _entry(seen, each, before, is_stable=each is revisions.stable)
        for each, before in itertools.zip_longest(passed, passed[1:])
    ]
    if as_json:
        terminal.print_json(entries)
        return
    if entries:
        terminal.print_table(_COLUMNS, [_row(entry) for entry in entries])
    for each in passed:
        if each.canary:
            click.echo(f"Version {each.version or each.id}: {_canary(each.canary)}.")
    if revisions.pending:
        why = "is held back from traffic" if seen.stored.hold else "has not been seen to pass"
        click.echo(f"Version {seen.version}, the newest, {why}.")


def _revisions(ref: lookup.ServiceRef, seen: Snapshot) -> histories.Revisions:
    return histories.read(seen, None, capabilities.of(ref.address))


def _entry(
    seen: Snapshot, revision: Revision, before: Revision | None, is_stable: bool
) -> dict[str, Any]:
    changed: list[str] = []
    if before and before.task and revision.task:
        keys = tasks.changed_keys(content.of(before.task), content.of(revision.task))
        changed = [seen.stored.redactor.text(name) for name in changes.key_names(keys)]
    status = "replaced" if revision.inherited else "superseded"
    status = "rolled back" if revision.rolled_back else status
    sent = datetime.datetime.fromtimestamp(revision.sent_at, datetime.timezone.utc)
    source = "hand" if revision.by_hand else "pulumi"
    return {
        "version": revision.version or None,
        "id": revision.id,
        "status": "serving" if is_stable and not revision.inherited else status,
        "sent_at": sent.strftime("%Y-%m-%dT%H:%M:%SZ") if revision.sent_at else None,
        "by": "rollback" if revision.from_rollback else source,
        "commit": revision.commit or None,
        "checks": [{"name": r.name, "seconds": r.seconds} for r in revision.results]
        if revision.checked
        else None,
        "canary": revision.canary and dataclasses.asdict(revision.canary),
        "changed": changed,
    }


def _canary(result: CanaryResult) -> str:
    def side(each: SideResult) -> str:
        p90 = "" if each.p90_seconds is None else f", p90 {duration(each.p90_seconds)}"
        return f"{each.failed:,} of {each.requests:,} failed{p90}"

    what = "passed" if result.passed else "was undecided"
    return (
        f"its canary {what} after {result.seconds:.0f} s at {canary_plan.percent(result.share)} "
        f"(canary: {side(result.canary)}; live: {side(result.live)})"
    )


def _row(entry: dict[str, Any]) -> list[object]:
    checks, commit = entry["checks"], (entry["commit"] or "")[:_COMMIT_LENGTH]
    passed = "not recorded" if checks is None else checks and f"{len(checks)} passed"
    known = [entry[name] for name in ("version", "id", "status", "sent_at", "by")]
    return [*known, commit, passed or None, ", ".join(entry["changed"])]
