"""The custom resource inside a `MetricsExporter`."""

import contextlib
import dataclasses
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.metrics import detached
from pulumi_skyserve.metrics.settings import Settings
from pulumi_skyserve.model import address
from pulumi_skyserve.redaction.redactor import MASK
from pulumi_skyserve.resources import arguments, contract, naming, sealed
from pulumi_skyserve.resources.contract import UNKNOWN, Diff, Properties, Refreshed, Setting
from pulumi_skyserve.resources.exporter import outputs as public
from pulumi_skyserve.resources.exporter.inputs import ExporterInputs
from pulumi_skyserve.resources.service import display

_COMPARED = ("controller", "services", "host", "port", "gpu_sources")


@dataclasses.dataclass(frozen=True)
class _Wanted:
    settings: Settings
    run: bool
    owner: str


@dataclasses.dataclass(frozen=True)
class _State:
    wanted: _Wanted
    #: Made at each create, so that the delete that ends `up --replace` spares the successor.
    token: str
    #: `SKYSERVE_HOME` when the exporter was started. A later command may have another.
    home: str
    #: That of the exporter last seen running; empty for none.
    fingerprint: str = ""

    @property
    def slot(self) -> detached.Slot:
        return detached.Slot(Home(Path(self.home)), self.wanted.owner)

    def observed(self) -> "_State":
        ours = (found.fingerprint for found in self.slot.running() if found.token == self.token)
        return dataclasses.replace(self, fingerprint=next(ours, ""))


class ExporterHandler:
    """Checked inputs are the arguments, less any URL with credentials, and `sealed`."""

    inputs: type = ExporterInputs
    outputs: type = public.ExporterOutputs

    def check(self, ctx: Context, olds: Properties, news: Properties, at: Setting) -> Properties:
        before = sealed.unseal(olds) if olds.get(contract.SEALED) else None
        given = display.unmasked(news, olds, before["arguments"]) if before else news
        wanted, unknown = _resolve(given, at, _wanted(before["wanted"]) if before else None)
        shown = dict(given)
        if isinstance(sources := given.get("gpu_sources"), dict):
            masks = dict.fromkeys(wanted.settings.private_sources, MASK)
            shown["gpu_sources"] = {**sources, **masks}
        return shown | sealed.seal(at.urn, arguments=given, wanted=_dump(wanted), unknown=unknown)

    def diff(self, ctx: Context, outputs: Properties, inputs: Properties) -> Diff:
        state, fields = _state(outputs), sealed.unseal(inputs)
        old, new = state.wanted, _wanted(fields["wanted"])
        changed = [n for n in _COMPARED if getattr(old.settings, n) != getattr(new.settings, n)]
        changed += ["run"] * (old.run != new.run)
        changed = list(dict.fromkeys([*changed, *fields["unknown"]]))
        if changed:
            verb = "may change" if fields["unknown"] else "changed"
            ctx.report.info(f"{', '.join(changed)} {verb}: {_effect(old, new)}")
        elif new.run and (reason := _reason_to_start(state, new)):
            changed = ["run"]
            ctx.report.info(f"the exporter {reason}, and is started again")
        else:  # A new release may have new alerts or panels.
            changed = [
                n for n, text in vars(public.of(new.settings)).items() if outputs.get(n) != text
            ]
        return Diff(tuple(changed))

    def create(self, ctx: Context, inputs: Properties) -> tuple[str, Properties]:
        fields = sealed.unseal(inputs)
        state = _launch(ctx, _wanted(fields["wanted"]), uuid.uuid4().hex)
        return state.token[:12], _outputs(fields["urn"], state)

    def read(self, ctx: Context, outputs: Properties) -> Refreshed:
        state = _state(outputs).observed()
        if state.wanted.run and not state.fingerprint:
            ctx.report.warn(f"the exporter is not running on this machine; see {state.slot.log}")
        return Refreshed({**outputs, **_sealed(sealed.unseal(outputs)["urn"], state)})

    def update(self, ctx: Context, outputs: Properties, inputs: Properties) -> Properties:
        old, fields = _state(outputs).observed(), sealed.unseal(inputs)
        old.slot.stop()
        try:
            state = _launch(ctx, _wanted(fields["wanted"]), old.token)
        except SkyServeError:
            if old.fingerprint:  # The state keeps the old settings, so keep them true.
                with contextlib.suppress(SkyServeError):
                    old.slot.start(old.wanted.settings, old.token)
            raise
        return _outputs(fields["urn"], state)

    def delete(self, ctx: Context, outputs: Properties) -> None:
        state = _state(outputs)
        state.slot.stop(state.token)
        for other in state.slot.running():
            ctx.report.info(f"the exporter (pid {other.process.pid}) has passed to a successor")


EXPORTER = ExporterHandler()


def _resolve(given: Properties, at: Setting, was: _Wanted | None) -> tuple[_Wanted, list[str]]:
    """Also returns the arguments that may differ once they are known."""
    unknown = [name for name, value in given.items() if contract.has_unknown(value)]
    known = {name: value for name, value in given.items() if name not in unknown}
    if "gpu_sources" in unknown and isinstance(sources := given["gpu_sources"], dict):
        known["gpu_sources"] = {n: u for n, u in sources.items() if not contract.has_unknown(u)}
    args = arguments.validate(ExporterInputs, known)
    chosen = contract.chosen_controller(args.controller, at.config)
    services = tuple(sorted(set(args.services)))
    # A preview knows no output of a service that is being updated, though these rarely change.
    if was and "controller" in unknown:
        chosen = None
        unknown.remove("controller")
    if was and "services" in unknown and _may_be(given["services"], was.settings.services):
        services = was.settings.services
        unknown.remove("services")
    wrapped = [key[1:] for key in at.wrapped if key[0] == "gpu_sources"]
    settings = Settings(
        controller=chosen or (was.settings.controller if was else address.LOCAL),
        services=services,
        host=args.host,
        port=args.port,
        gpu_sources=args.gpu_sources,
        secret_sources=tuple(n for n in sorted(args.gpu_sources) if {(), (n,)} & set(wrapped)),
    )
    run = settings.controller == address.LOCAL if args.run is None else args.run
    owner = naming.owner(at.organization, at.urn, "service", at.config.get("owner", ""))
    return _Wanted(settings, run, owner), unknown


def _may_be(partly_known: Any, names: tuple[str, ...]) -> bool:
    if not isinstance(partly_known, list) or len(partly_known) != len(names):
        return False
    return all(name == UNKNOWN or name in names for name in partly_known)


def _effect(old: _Wanted, new: _Wanted) -> str:
    if new.run:
        return f"the exporter is {'restarted' if old.run else 'started'}"
    return "the exporter is stopped" if old.run else "restart your exporter with the new `command`"


def _reason_to_start(state: _State, new: _Wanted) -> str | None:
    if not state.fingerprint:
        return "is not running"
    if state.fingerprint != detached.fingerprint(new.settings):
        return "runs another release or other settings"
    return "has a new name" if state.wanted.owner != new.owner else None


def _launch(ctx: Context, wanted: _Wanted, token: str) -> _State:
    state = _State(wanted, token, str(Home.current().root))
    if not wanted.run:
        state.slot.stop()  # A killed `up` may have left one.
        return state
    with ctx.redacting(wanted.settings.private_sources.values()):
        if wanted.settings.controller == address.LOCAL:
            ctx.connect(address.LOCAL).identity()  # Starts it, which a scrape never does.
        state.slot.start(wanted.settings, token)
    return dataclasses.replace(state, fingerprint=detached.fingerprint(wanted.settings))


def _outputs(urn: str, state: _State) -> Properties:
    return {**vars(public.of(state.wanted.settings)), **_sealed(urn, state)}


def _sealed(urn: str, state: _State) -> Properties:
    return sealed.seal(urn, **{**vars(state), "wanted": _dump(state.wanted)})


def _state(outputs: Properties) -> _State:
    fields = sealed.unseal(outputs)
    return _State(_wanted(fields["wanted"]), fields["token"], fields["home"], fields["fingerprint"])


def _dump(wanted: _Wanted) -> dict[str, Any]:
    return {**vars(wanted), "settings": wanted.settings.to_json()}


def _wanted(data: Mapping[str, Any]) -> _Wanted:
    return _Wanted(Settings.from_json(data["settings"]), data["run"], data["owner"])
