"""The dynamic providers.

Each resource's state stores its provider, pickled by module and class name. So this module's path
and these names are part of the stored format, and the classes have no fields. A stack program
imports this module too, so whatever only the provider's process needs is imported late.
"""

from typing import TYPE_CHECKING, Any, ClassVar

from pulumi import dynamic

from pulumi_skyserve.dynamic import sdk
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import catalog

if TYPE_CHECKING:
    from pulumi_skyserve.resources.base import Handler

Properties = dict[str, Any]


class Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False
    #: The resource's name in the catalog.
    type_name: ClassVar[str]

    def handler(self) -> "Handler[Any]":
        return catalog.handler(self.type_name)

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        sdk.tune()

    def check(self, _olds: Properties, _news: Properties) -> dynamic.CheckResult:
        from pulumi_skyserve.resources.contract import SETTING, ProgramInfo

        if SETTING not in _news:  # `ignore_changes=["*"]` hands back what was checked before.
            return dynamic.CheckResult(_news, [])
        news = sdk.plain(_news)
        at = ProgramInfo.loads(news.pop(SETTING))
        try:
            inputs = self.handler().check(sdk.context(at.urn), sdk.plain(_olds), news, at)
        except SkyServeError as error:
            # Name no property, or the engine would print that property's value.
            return dynamic.CheckResult(_news, [dynamic.CheckFailure("", str(error))])
        return dynamic.CheckResult(inputs, [])

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        handler = self.handler()
        old, new = handler.state(sdk.plain(_olds)), handler.checked(sdk.plain(_news))
        diff = handler.diff(sdk.context(new.place.urn), old, new)
        # With None, the engine compares the inputs itself. Only then does it show what differs.
        changes = None if diff.shown_by_inputs and not diff.replaces else bool(diff.changed)
        replaces = list(dict.fromkeys(key[0] for key in diff.replaces))
        return dynamic.DiffResult(changes, replaces, delete_before_replace=diff.delete_first)

    def create(self, props: Properties) -> dynamic.CreateResult:
        from pulumi_skyserve.resources.contract import InterruptedWaitError

        new = self.handler().checked(sdk.plain(props))
        ctx = sdk.context(new.place.urn)
        try:
            return dynamic.CreateResult(*self.handler().create(ctx, new))
        except InterruptedWaitError as error:
            # Pulumi records nothing for a failed create, so succeed. The run fails anyway.
            ctx.report.warn(f"recorded as unfinished. {error}")
            return dynamic.CreateResult(error.resource_id, error.outputs)

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        found = self.handler().read(sdk.context_of(props), self.handler().state(sdk.plain(props)))
        if found is None:
            return dynamic.ReadResult("", {})
        return dynamic.ReadResult(id_, found.outputs, found.inputs)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        handler = self.handler()
        old, new = handler.state(sdk.plain(_olds)), handler.checked(sdk.plain(_news))
        return dynamic.UpdateResult(handler.update(sdk.context(new.place.urn), old, new))

    def delete(self, _id: str, _props: Properties) -> None:
        self.handler().remove(sdk.context_of(_props), self.handler().state(sdk.plain(_props)))


# `ServiceProvider`, `PoolProvider` and so on.
for _type_name in (*catalog.HANDLERS, *catalog.ALIASES):
    _name = f"{_type_name}Provider"
    globals()[_name] = type(_name, (Provider,), {"type_name": _type_name})
