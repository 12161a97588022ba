"""Taking a live service into a stack. It writes nothing to the controller: previews import too."""

import dataclasses
import re
import uuid
from collections.abc import Collection

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import OwnershipError
from pulumi_skyserve.lifecycle.ownership import backends
from pulumi_skyserve.lifecycle.plan import changes
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address, names, statuses
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import printable, spell

#: The advice for a service that import can't describe.
ADOPT_INSTEAD = "Declare it with its own task file, its `name` and `adopt=True` instead."

_NAME_FIRST = re.compile(r"([^@/:]*)(?:@(.*))?", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Found:
    controller: address.Address
    live: Snapshot
    #: The task as the controller stored it.
    task: tasks.Task

    @property
    def with_paths(self) -> tasks.Document:
        """The task, with each local source named as its author wrote it."""
        paths, keys = self.live.stored.annotation.paths, tasks.local_sources(self.task.document)
        for key in keys.keys() - paths.keys():
            raise SkyServeError(
                f"{spell(key)}: the controller doesn't know where these files came from. "
                + ADOPT_INSTEAD
            )
        return tasks.with_sources(self.task.document, {key: paths[key] for key in keys})


def parse_id(text: str) -> tuple[str, str | None]:
    """The name and the controller in `NAME`, `NAME@CONTROLLER` or `CONTROLLER/NAME`."""
    if match := _NAME_FIRST.fullmatch(text):
        name, controller = match[1], match[2]
    else:
        controller, _, name = text.rpartition("/")
    try:
        names.validate(name)
    except SkyServeError:
        raise SkyServeError(
            "The id holds no valid name. Use NAME, NAME@CONTROLLER or CONTROLLER/NAME."
        ) from None
    return name, None if controller is None else str(address.parse(controller))


@watching.retried()
def find(
    ctx: Context, where: address.Address, name: str, kind: tasks.Kind, ours: Collection[str]
) -> Found:
    """Find a service to import, or raise. `ours` lists the importing resource's owner names."""
    live = ctx.connect(where).find(name, kind)
    if live is None:
        raise SkyServeError(
            f"{where} has no {kind} named {name!r}. `pulumi-skyserve status` lists what it has; "
            "for another controller, give the id as NAME@CONTROLLER."
        )
    label, owner = f"The {kind} {name!r}", live.stored.annotation.owner
    if owner and owner not in ours:
        raise OwnershipError(
            f"{label} belongs to {printable(owner)}, and was left as it is. To bring it here "
            "from another stack, use `pulumi state move`. If that stack has let it go, run "
            f"`pulumi-skyserve release {name}`. If the owner is this very resource, "
            "declare it with its `name`, and `pulumi up` takes it over."
        )
    if owner and (refusal := backends.refusal_to_take(ctx, live)):
        raise OwnershipError(refusal)
    if live.status in statuses.PAST_SERVING:
        raise SkyServeError(
            f"{label} is {live.status}, so it can't be imported. "
            f"Remove it with `pulumi-skyserve down {name} --purge`."
        )
    if live.stored.task is None or live.stored.hold:
        raise SkyServeError(f"{label} is in the middle of an update. Import it once that is done.")
    return Found(where, live, live.stored.task)


def state(ctx: Context, found: Found, declared: Desired) -> State:
    """Build a live service's state. `declared` is what the generated program would ask for."""
    live, stored = found.live, found.task.document
    theirs = {}
    for key, source in declared.sources.items():
        content, label = tasks.value_at(stored, key), f"{spell(key)}: {source.path}"
        if content == tasks.UNKNOWN_CONTENT:
            ctx.report.warn(
                f"{label} is taken on trust to be what the replicas run, as SkyPilot can't tell. "
                "If it isn't, change `triggers` to roll it out."
            )
        elif content != tasks.value_at(declared.task.document, key):
            theirs[key] = content
            ctx.report.warn(f"{label} is not what the replicas run. The next `up` rolls it out.")
    task = tasks.Task(tasks.with_sources(declared.task.document, theirs))
    ours = {key: tasks.value_at(task.document, key) for key in declared.sources}
    if lost := tasks.changed_keys(tasks.with_sources(stored, ours), task.document):
        keys = ", ".join(changes.key_names(lost))
        raise SkyServeError(f"No arguments give the live task's {keys}. {ADOPT_INSTEAD}")
    sources = {key: source for key, source in declared.sources.items() if key not in theirs}
    annotation = live.stored.annotation
    unseen = State(
        desired=dataclasses.replace(declared, task=task, sources=sources, owner=annotation.owner),
        identity=ctx.connect(found.controller).identity(),
        hash=live.hash,
        token=annotation.token or uuid.uuid4().hex,
        outputs={},
        accepted=None if drift.same_content(found.task, task) else found.task,
        settled=False,
        claim=uuid.uuid4().hex,
        workspace=annotation.workspace,
    )
    return drift.refreshed(unseen, live)
