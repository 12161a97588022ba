"""The custom resource inside a `MetricsExporter`."""

import contextlib
import dataclasses
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.metrics.daemon import Daemon
from pulumi_skyserve.metrics.settings import Settings, may_contain_credentials
from pulumi_skyserve.model import address
from pulumi_skyserve.pricing import prices
from pulumi_skyserve.resources import arguments, base, state_format
from pulumi_skyserve.resources.contract import (
    UNKNOWN,
    Diff,
    ProgramInfo,
    Properties,
    Refreshed,
    has_unknown,
)
from pulumi_skyserve.resources.exporter import outputs as public
from pulumi_skyserve.resources.exporter.inputs import ExporterInputs
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import Key, as_map, without

_COMPARED = ("controller", "services", "gateways", "host", "port", "gpu_sources", "prices")
_INPUT_OF = {"prices": state_format.PLACE}


@dataclasses.dataclass(frozen=True)
class _Desired:
    settings: Settings
    run: bool
    owner: str
    urn: str


class _State(msgspec.Struct, frozen=True):
    wanted: _Desired
    #: New at each create, so that the delete in `up --replace` leaves the new exporter running.
    token: str
    #: `SKYSERVE_HOME` when the exporter was started. A later command may have another.
    home: str
    #: The id that its process was started with. It is empty if that process was seen to be gone.
    launch_id: str = msgspec.field(default="", name="fingerprint")
    #: The stored public outputs. A newer release may generate different ones.
    outputs: Mapping[str, Any] = {}

    @property
    def daemon(self) -> Daemon:
        return Daemon(Home(Path(self.home)), self.wanted.owner)

    def refreshed(self) -> "_State":
        """Clear `launch_id` unless that process runs. A killed update may have left another."""
        ours = (self.token, self.launch_id)
        runs = any((each.token, each.launch_id) == ours for each in self.daemon.running())
        return self if runs else msgspec.structs.replace(self, launch_id="")


class ExporterHandler(base.Handler[_State]):
    inputs = ExporterInputs
    outputs = public.ExporterOutputs

    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        config = {name: at.config[name] for name in prices.CONFIG if name in at.config}
        prices.Prices.read(config)  # A bad setting fails the preview.
        place = dataclasses.replace(given.place, config=config)
        checked = base.keep_ignored(Checked(given.arguments, place), before)
        _resolve(checked, None)
        return checked

    def migrate(self, inputs: Properties) -> Checked:
        sealed = state_format.read_json(inputs, state_format.SEALED)
        settings = Settings.from_json(sealed["wanted"]["settings"])
        wrapped = tuple(("gpu_sources", name) for name in settings.secret_sources)
        place = state_format.Place(sealed["urn"], sealed["wanted"]["owner"], wrapped)
        return Checked({**sealed["arguments"], "controller": str(settings.controller)}, place)

    def secret_places(self, checked: Checked) -> set[Key]:
        sources = as_map(checked.arguments.get("gpu_sources"))
        return {
            ("gpu_sources", name) for name, url in sources.items() if may_contain_credentials(url)
        }

    def state(self, outputs: Properties) -> _State:
        name = state_format.SEALED if state_format.is_format_1(outputs) else state_format.RECORD
        record = state_format.read_json(outputs, name)
        record["wanted"]["settings"] = Settings.from_json(record["wanted"]["settings"])
        record["wanted"]["urn"] = state_format.urn_in(outputs)
        return msgspec.convert({**record, "outputs": without(outputs, name)}, _State)

    def diff(self, ctx: Context, old: _State, new: Checked) -> Diff:
        was, (wanted, unknown) = old.wanted, _resolve(new, old.wanted)
        changed = [n for n in _COMPARED if getattr(was.settings, n) != getattr(wanted.settings, n)]
        if was.run != wanted.run:
            changed.append("run")
        by_inputs = changed = list(dict.fromkeys([*changed, *unknown]))
        if changed:
            verb = "may change" if unknown else "changed"
            ctx.report.info(f"{', '.join(changed)} {verb}: {_effect(was, wanted)}")
        elif wanted.run and (reason := _reason_to_start(old, wanted)):
            changed = ["run"]
            ctx.report.info(f"the exporter {reason}, and is started again")
        elif stale := _stale_outputs(old):  # An upgrade must show no diff.
            ctx.report.info(f"this release has a newer {', '.join(stale)}: run `pulumi refresh`")
        diff = Diff(
            tuple((_INPUT_OF.get(name, name),) for name in changed), shown_by_inputs=bool(by_inputs)
        )
        return base.with_replacements(diff, new.place)

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        base.refuse_skipped(new)
        state = _launch(ctx, _resolve(new, None)[0], uuid.uuid4().hex)
        return state.token[:12], _outputs(state)

    def read(self, ctx: Context, old: _State) -> Refreshed:
        state = old.refreshed()
        if state.wanted.run and not state.launch_id:
            ctx.report.warn(f"the exporter is not running on this machine; see {state.daemon.log}")
        return Refreshed(_outputs(state))

    def update(self, ctx: Context, old: _State, new: Checked) -> Properties:
        old, wanted = old.refreshed(), _resolve(new, old.wanted)[0]
        old.daemon.stop()
        try:
            return _outputs(_launch(ctx, wanted, old.token))
        except SkyServeError:
            if old.launch_id:  # Pulumi keeps the old state, so bring the old exporter back.
                with contextlib.suppress(SkyServeError):
                    old.daemon.start(old.wanted.settings, old.token, old.launch_id)
            raise

    def delete(self, ctx: Context, old: _State, timeout: float | None = None) -> None:
        old.daemon.stop(old.token)
        for other in old.daemon.running():
            ctx.report.info(f"the exporter (pid {other.process.pid}) has passed to a successor")


EXPORTER = ExporterHandler()


def _resolve(checked: Checked, was: _Desired | None) -> tuple[_Desired, list[str]]:
    """Return the desired exporter, and the names of the arguments that are still unknown."""
    given = checked.arguments
    unknown = [name for name, value in given.items() if has_unknown(value)]
    known = without(given, *unknown)
    if "gpu_sources" in unknown and isinstance(sources := given["gpu_sources"], dict):
        known["gpu_sources"] = {n: url for n, url in sources.items() if not has_unknown(url)}
    args = arguments.validate(ExporterInputs, known)
    services = tuple(sorted(set(args.services)))
    # An updating service's outputs are unknown in a preview. Its controller and name rarely change.
    if was and "controller" in unknown:
        unknown.remove("controller")
    if was and "services" in unknown and _could_equal(given["services"], was.settings.services):
        services = was.settings.services
        unknown.remove("services")
    # `command` is no secret, so a secret address is left to the services' annotations.
    is_secret = any(key[0] == "gateways" for key in checked.place.wrapped)
    gateways = () if is_secret else tuple(sorted(set(args.gateways)))
    if was and was.settings.gateways and "gateways" in unknown:
        gateways = was.settings.gateways
        unknown.remove("gateways")
    wrapped = [key[1:] for key in checked.place.wrapped if key[0] == "gpu_sources"]
    default = was.settings.controller if was else address.LOCAL
    settings = Settings(
        controller=address.parse(args.controller) if args.controller else default,
        services=services,
        host=args.host,
        port=args.port,
        gpu_sources=args.gpu_sources,
        secret_sources=tuple(n for n in sorted(args.gpu_sources) if {(), (n,)} & set(wrapped)),
        prices=checked.place.config,
        gateways=gateways,
    )
    run = settings.controller == address.LOCAL if args.run is None else args.run
    return _Desired(settings, run, checked.place.owner, checked.place.urn), unknown


def _could_equal(partly_known: Any, names: tuple[str, ...]) -> bool:
    if not isinstance(partly_known, list) or len(partly_known) != len(names):
        return False
    return all(name == UNKNOWN or name in names for name in partly_known)


def _effect(old: _Desired, new: _Desired) -> str:
    if new.run:
        return f"the exporter is {'restarted' if old.run else 'started'}"
    return "the exporter is stopped" if old.run else "restart your exporter with the new `command`"


def _reason_to_start(state: _State, new: _Desired) -> str | None:
    if not state.launch_id:
        return "is not running"
    return "has a new name" if state.wanted.owner != new.owner else None


def _stale_outputs(state: _State) -> list[str]:
    generated = vars(public.of(state.wanted.settings))
    return [f"`{name}`" for name, text in generated.items() if state.outputs.get(name) != text]


def _launch(ctx: Context, wanted: _Desired, token: str) -> _State:
    state = _State(wanted, token, str(Home.current().root), uuid.uuid4().hex if wanted.run else "")
    if not wanted.run:
        state.daemon.stop()  # A killed `up` may have left one.
        return state
    with ctx.redacting(wanted.settings.private_sources.values()):
        if wanted.settings.controller == address.LOCAL:
            ctx.connect(address.LOCAL).identity()  # Start the controller, as a scrape never does.
        state.daemon.start(wanted.settings, token, state.launch_id)
    return state


def _outputs(state: _State) -> Properties:
    """Build the outputs. The record is encrypted, as a source's URL can contain a password."""
    settings = state.wanted.settings
    record = without(msgspec.to_builtins(state), "outputs")
    record["wanted"]["settings"] = settings.to_json()
    return {**vars(public.of(settings)), **state_format.outputs(state.wanted.urn, record)}
