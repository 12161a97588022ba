"""The handler of `Gateway` resources."""

import contextlib
import dataclasses
import uuid

import msgspec

from pulumi_skyserve.client.errors import ControllerError, UnreachableError
from pulumi_skyserve.gateway import client, protocol
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.gateway.records import Owner, Settings, Summary
from pulumi_skyserve.lifecycle import unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.resources import arguments, base, state_format
from pulumi_skyserve.resources.contract import Diff, ProgramInfo, Properties, Refreshed, has_unknown
from pulumi_skyserve.resources.gateway import settings, stacks
from pulumi_skyserve.resources.gateway.inputs import GatewayInputs, GatewayOutputs
from pulumi_skyserve.resources.state_format import Checked, Place
from pulumi_skyserve.task.document import Key, without

_EFFECTS = {
    "listen": "clients must use the new `url`, and open requests go on",
    "tls": "new connections get it, and open requests go on",
    "credentials": "nothing restarts",
}


@dataclasses.dataclass(frozen=True)
class _State:
    urn: str
    address: str
    url: str
    owner: Owner
    settings: Summary
    #: Why it didn't serve when it was last seen.
    problem: str = ""

    @property
    def gateway(self) -> client.Gateway:
        return client.Gateway(gateway.parse_address(self.address))


@dataclasses.dataclass(frozen=True)
class _Desired:
    host: Address
    settings: Settings
    #: The arguments whose effect can't be known yet. `settings` has stand-ins for them.
    unknown: list[str]


class GatewayHandler(base.Handler[_State]):
    inputs = GatewayInputs
    outputs = GatewayOutputs
    owner_word = "gateway"

    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        checked = base.keep_ignored(given, before)
        wanted = _resolve(checked, files_may_come=at.files_may_come)
        is_new = before is None or before.arguments.get("host") != checked.arguments.get("host")
        if "host" not in wanted.unknown and is_new:
            try:
                client.check_host(wanted.host)
            except ControllerError as error:
                # Another resource may yet start that machine, or install the package there.
                if not (isinstance(error, UnreachableError) or at.files_may_come):
                    raise
                ctx.warn_once(str(error), at.urn)
        return checked

    def secret_places(self, checked: Checked) -> set[Key]:
        return {("credentials",)}

    def state(self, outputs: Properties) -> _State:
        state_format.is_format_1(outputs)  # This refuses a newer format.
        return msgspec.convert(state_format.read_json(outputs, state_format.RECORD), _State)

    def diff(self, ctx: Context, old: _State, new: Checked) -> Diff:
        wanted = _resolve(new, files_may_come=True)
        if "host" in wanted.unknown or wanted.host != old.gateway.address.host:
            verb = "may be" if "host" in wanted.unknown else "is"
            ctx.report.warn(
                f"replace: it {verb} made anew on another host, with another `url` and `address`. "
                f"Clients of {old.url} lose access, and other stacks must take the new address"
            )
            return Diff((("host",),), (("host",),))
        differing = settings.differences(old.settings, wanted.settings.summary())
        changed = [name for name in _EFFECTS if name in (*differing, *wanted.unknown)]
        for name in changed:
            verb = "may change" if name in wanted.unknown else "changes"
            is_toggled = name == "tls" and bool(old.settings.tls) != ("tls" in new.arguments)
            ctx.report.info(f"{name} {verb}: {_EFFECTS['listen' if is_toggled else name]}")
        if old.problem:
            ctx.report.info(f"the gateway is started or configured again: {old.problem}")
        if not changed and (old.problem or old.owner.name != new.place.owner):
            changed = [state_format.PLACE]
        return base.with_replacements(Diff(tuple((name,) for name in changed)), new.place)

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        base.refuse_skipped(new)
        wanted, owner = _resolve(new), _owner(ctx, new.place.owner, uuid.uuid4().hex)
        request = protocol.Create(new.place.urn.split("::", 3)[3], owner, wanted.settings)
        state = _state(new.place.urn, wanted.host, client.create(wanted.host, request))
        return state.address, _outputs(state)

    def read(self, ctx: Context, old: _State) -> Refreshed | None:
        try:
            seen = old.gateway.describe()
        except GoneError:
            return None
        if seen.problem:
            ctx.report.warn(f"the gateway doesn't serve: {seen.problem}")
        state = _state(old.urn, old.gateway.address.host, seen)
        return Refreshed(_outputs(dataclasses.replace(state, owner=old.owner)))

    def update(self, ctx: Context, old: _State, new: Checked) -> Properties:
        owner = _owner(ctx, new.place.owner, old.owner.token)
        seen = old.gateway.call(protocol.Configure(old.owner.name, owner, _resolve(new).settings))
        return _outputs(_state(new.place.urn, old.gateway.address.host, seen))

    def delete(self, ctx: Context, old: _State, timeout: float | None = None) -> None:
        owner = _owner(ctx, old.owner.name, old.owner.token)
        request = protocol.Delete(owner, stacks.prefix(owner.name, old.urn) or owner.name)
        advice = (
            "If its machine comes back, run "
            f"`pulumi-skyserve gateway stop {old.gateway.address.name} --purge` there."
        )
        forgetting = unreachable.forgetting(ctx, f"the gateway {old.address}", advice)
        with forgetting, contextlib.suppress(GoneError):
            if not old.gateway.call(request):
                ctx.report.info("the gateway has passed to a successor, and serves on")

    def preview(self, old: _State | None, new: Checked) -> Properties:
        if old is None:
            return {}
        wanted = _resolve(new, files_may_come=True)
        moved = {*settings.differences(old.settings, wanted.settings.summary()), *wanted.unknown}
        keeps_url = "listen" not in moved and bool(old.settings.tls) == ("tls" in new.arguments)
        return {"address": old.address} | ({"url": old.url} if keeps_url else {})

    def discover(self, ctx: Context, import_id: str, at: ProgramInfo) -> Refreshed:
        address = gateway.parse_address(import_id)
        seen = client.Gateway(address).describe()
        stacks.require_ours(seen.owner.name, at.urn, f"The gateway {address}")
        if servers := ", ".join(seen.settings.credentials):
            ctx.report.warn(f"add `credentials` for {servers}, or the next `up` removes them")
        given = settings.as_arguments(address.host, seen.settings)
        inputs = self.encode(Checked(given, Place(at.urn, seen.owner.name)))
        return Refreshed(_outputs(_state(at.urn, address.host, seen)), inputs)


GATEWAY = GatewayHandler()


def _resolve(checked: Checked, files_may_come: bool = False) -> _Desired:
    unknown = [name for name, value in checked.arguments.items() if has_unknown(value)]
    args = arguments.validate(GatewayInputs, without(checked.arguments, *unknown))
    host = gateway.parse_host(args.host)
    if {"tls", "plain_http"} & {*unknown}:
        args = dataclasses.replace(args, plain_http=True)
    try:
        return _Desired(host, settings.of(args), unknown)
    except settings.MissingFileError:
        if not files_may_come:
            raise
    args = dataclasses.replace(args, tls=None, plain_http=True)
    return _Desired(host, settings.of(args), [*unknown, "tls"])


def _owner(ctx: Context, name: str, token: str) -> Owner:
    return Owner(name, token, ctx.stack.backend if ctx.stack else "")


def _state(urn: str, host: Address, seen: protocol.Description) -> _State:
    address, url = gateway.GatewayAddress(host, seen.name), client.url(host, seen.settings)
    return _State(urn, str(address), url, seen.owner, seen.settings, seen.problem)


def _outputs(state: _State) -> Properties:
    record = state_format.outputs(state.urn, msgspec.to_builtins(state))
    return {**vars(GatewayOutputs(state.url, state.address)), **record}
