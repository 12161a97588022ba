"""The handler of `ApiKey` resources."""

import contextlib
import dataclasses
import secrets
import uuid
from collections.abc import Sequence

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.lifecycle import unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.gateway import GatewayAddress, Key
from pulumi_skyserve.resources import arguments, base, naming, secret_properties, state_format
from pulumi_skyserve.resources.api_key import plan
from pulumi_skyserve.resources.api_key.inputs import ApiKeyInputs, ApiKeyOutputs
from pulumi_skyserve.resources.contract import Diff, ProgramInfo, Properties, Refreshed, has_unknown
from pulumi_skyserve.resources.gateway import stacks
from pulumi_skyserve.resources.state_format import Checked, Place
from pulumi_skyserve.task.document import present, without


@dataclasses.dataclass(frozen=True)
class _State:
    urn: str
    secret: str = dataclasses.field(repr=False)
    key: Key
    gateways: tuple[str, ...]
    triggers: str | None = None
    #: The gateways on which a refresh found the key missing or changed.
    drifted: tuple[str, ...] = ()


class ApiKeyHandler(base.Handler[_State]):
    inputs = ApiKeyInputs
    outputs = ApiKeyOutputs
    owner_word = "key"

    def prepare(
        self, ctx: Context, given: Checked, before: Checked | None, at: ProgramInfo
    ) -> Checked:
        checked = base.keep_ignored(given, before)
        _arguments(checked)
        return checked

    def state(self, outputs: Properties) -> _State:
        state_format.is_format_1(outputs)  # This refuses a newer format.
        return msgspec.convert(state_format.read_json(outputs, state_format.RECORD), _State)

    def diff(self, ctx: Context, old: _State, new: Checked) -> Diff:
        unknown, wanted = _unknown(new), _wanted(old, new)
        if "triggers" in unknown or wanted.triggers != old.triggers:
            ctx.report.warn(plan.replacement(old.key, is_sure="triggers" not in unknown))
            return Diff((("triggers",),), (("triggers",),))
        pairs = {
            "gateways": (old.gateways, wanted.gateways),
            "models": (old.key.models, wanted.key.models),
            "requests_per_minute": (old.key.requests_per_minute, wanted.key.requests_per_minute),
        }
        differing = [name for name, (was, now) in pairs.items() if was != now]
        changed = [name for name in pairs if name in (*differing, *unknown)]
        dropped = _addresses(gateway.dropped(old.gateways, wanted.gateways))
        for line in plan.losses(old.key, wanted.key, dropped):
            ctx.report.warn(line)
        if changed:
            verb = "may change" if unknown else "changed"
            ctx.report.info(f"{', '.join(changed)} {verb}: the key itself stays the same")
        if drifted := ", ".join(each for each in old.drifted if each in wanted.gateways):
            ctx.report.info(f"the key is put back on {drifted}")
        if not changed and (drifted or wanted.key != old.key):
            return Diff(((state_format.PLACE,),))
        diff = Diff(tuple((name,) for name in changed), shown_by_inputs=bool(differing))
        return base.with_replacements(diff, new.place)

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        base.refuse_skipped(new)
        secret = f"sk-{secrets.token_urlsafe(32)}"
        key = Key("", uuid.uuid4().hex, "", gateway.key_digest(secret))
        state = _in_backend(ctx, _wanted(_State("", secret, key, ()), new))
        addresses = _addresses(state.gateways)
        try:
            client.on_each(addresses, lambda each: each.put_key(state.key))
        except SkyServeError:  # Pulumi records nothing, so nobody would ever remove it.
            client.attempt_each(addresses, lambda each: each.remove_key(key.token))
            raise
        return key.token[:12], _outputs(state)

    def read(self, ctx: Context, old: _State) -> Refreshed:
        """A key outlasts its gateways: the next `up` puts the same one back."""

        def has_it(each: client.Gateway) -> bool:
            with contextlib.suppress(GoneError):
                return old.key in each.describe().keys
            return False

        found = client.on_each(_addresses(old.gateways), has_it)
        drifted = tuple(str(address) for address, is_there in found.items() if not is_there)
        if drifted:
            ctx.report.warn(f"the key is missing or differs on {', '.join(drifted)}")
        return Refreshed(_outputs(dataclasses.replace(old, drifted=drifted)))

    def update(self, ctx: Context, old: _State, new: Checked) -> Properties:
        state = _in_backend(ctx, _wanted(old, new))
        current = set(old.gateways) - set(old.drifted) if state.key == old.key else set()
        due = _addresses([each for each in state.gateways if each not in current])
        results, failures = client.attempt_each(due, lambda each: each.put_key(state.key))
        try:
            client.require_all(results, failures)
        finally:  # A key that moves stays where it was until it works where it is going.
            if all(str(each) in old.gateways for each in failures):
                dropped = _addresses(gateway.dropped(old.gateways, state.gateways))
                _remove(ctx, old.key, dropped)
        return _outputs(state)

    def delete(self, ctx: Context, old: _State, timeout: float | None = None) -> None:
        _remove(ctx, old.key, _addresses(old.gateways))
        ctx.report.info(plan.lost(old.key, old.gateways))

    def preview(self, old: _State | None, new: Checked) -> Properties:
        return {"key": secret_properties.wrap(old.secret)} if old else {}

    def discover(self, ctx: Context, import_id: str, at: ProgramInfo) -> Refreshed:
        name, _, places = import_id.partition("@")
        if not places:
            raise SkyServeError("A key's id is NAME@ADDRESS, with commas between several gateways.")
        addresses = _addresses(places.split(","))
        keys = [each for each in client.Gateway(addresses[0]).describe().keys if each.name == name]
        if not keys:
            raise SkyServeError(f"{addresses[0]} has no key named {name!r}.")
        key = max(reversed(keys), key=lambda each: bool(stacks.prefix(each.owner, at.urn)))
        stacks.require_ours(key.owner, at.urn, f"The key {name!r}")
        ctx.report.warn("the key works on, but its output `key` is empty until `triggers` changes")
        state = _State(at.urn, "", key, tuple(sorted(map(str, addresses))))
        given = {
            "gateways": list(state.gateways),
            "models": key.models and list(key.models),
            "requests_per_minute": key.requests_per_minute,
        }
        inputs = self.encode(Checked(present(given), Place(at.urn, key.owner)))
        return Refreshed(self.read(ctx, state).outputs, inputs)


API_KEY = ApiKeyHandler()


def _unknown(checked: Checked) -> list[str]:
    return [name for name, value in checked.arguments.items() if has_unknown(value)]


def _arguments(checked: Checked) -> ApiKeyInputs:
    unknown = _unknown(checked)
    stand_in: Properties = {"gateways": []} if "gateways" in unknown else {}
    args = arguments.validate(ApiKeyInputs, without(checked.arguments, *unknown) | stand_in)
    if not (args.gateways or stand_in):
        raise SkyServeError("gateways: name at least one gateway.")
    if args.models == ():
        raise SkyServeError("models: name at least one model, or leave this out to allow all.")
    for model in args.models or ():
        gateway.check_model(model, "models")
    _addresses(args.gateways)
    return args


def _wanted(old: _State, checked: Checked) -> _State:
    """The old key with the new arguments. One that is unknown keeps its old value."""
    args, unknown = _arguments(checked), _unknown(checked)
    limits = {
        "models": args.models and tuple(sorted(set(args.models))),
        "requests_per_minute": args.requests_per_minute,
    }
    place = {"owner": checked.place.owner, "name": checked.place.urn.split("::", 3)[3]}
    key = dataclasses.replace(old.key, **without(limits | place, *unknown))
    gateways = tuple(sorted({str(each) for each in _addresses(args.gateways)})) or old.gateways
    return _State(
        checked.place.urn, old.secret, key, gateways, naming.triggers_digest(args.triggers)
    )


def _in_backend(ctx: Context, state: _State) -> _State:
    key = dataclasses.replace(state.key, backend=ctx.stack.backend if ctx.stack else "")
    return dataclasses.replace(state, key=key)


def _addresses(texts: Sequence[str]) -> list[GatewayAddress]:
    return list(map(gateway.parse_address, texts))


def _remove(ctx: Context, key: Key, addresses: Sequence[GatewayAddress]) -> None:
    with unreachable.forgetting(ctx, f"a gateway that accepts the key {key.name!r}"):
        client.on_each(addresses, lambda each: each.remove_key(key.token))


def _outputs(state: _State) -> Properties:
    record = state_format.outputs(state.urn, msgspec.to_builtins(state))
    return {"key": secret_properties.wrap(state.secret), **record}
