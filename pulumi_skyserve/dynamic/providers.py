"""The dynamic providers.

Each resource's state holds its provider, pickled by module and class name. So this module's path
and these names are part of the stored format, and the classes have no fields. A stack program
imports this module too, so whatever only the provider's process needs is imported late.
"""

from typing import TYPE_CHECKING, Any, ClassVar

from pulumi import dynamic

from pulumi_skyserve.dynamic import sdk
from pulumi_skyserve.errors import SkyServeError

if TYPE_CHECKING:
    from pulumi_skyserve.resources.contract import Handler

Properties = dict[str, Any]


class Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False
    #: The resource's name in the catalog.
    type_name: ClassVar[str]

    def handler(self) -> "Handler":
        from pulumi_skyserve.resources import catalog

        return catalog.handler(self.type_name)

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        sdk.tune()

    def check(self, _olds: Properties, _news: Properties) -> dynamic.CheckResult:
        from pulumi_skyserve.resources.contract import SEALED, Setting

        ctx, news, olds = sdk.enter(_news, _olds)
        if news == olds:  # `ignore_changes=["*"]` hands back what was checked before.
            return dynamic.CheckResult(_news, [])
        try:
            setting = Setting.loads(news.pop(SEALED))
            return dynamic.CheckResult(self.handler().check(ctx, olds, news, setting), [])
        except SkyServeError as error:
            # With a property's name, the engine would print that property's value.
            return dynamic.CheckResult(_news, [dynamic.CheckFailure("", str(error))])

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        ctx, inputs, outputs = sdk.enter(_news, _olds)
        diff = self.handler().diff(ctx, outputs, inputs)
        # Given no answer, the engine compares the inputs itself, and only then shows a diff.
        changes = None if diff.shown_by_inputs else bool(diff.changed)
        return dynamic.DiffResult(
            changes, list(diff.replaces), delete_before_replace=diff.delete_first
        )

    def create(self, props: Properties) -> dynamic.CreateResult:
        ctx, inputs, _ = sdk.enter(props)
        return dynamic.CreateResult(*self.handler().create(ctx, inputs))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        ctx, outputs, _ = sdk.enter(props)
        found = self.handler().read(ctx, outputs)
        if found is None:
            return dynamic.ReadResult("", {})
        return dynamic.ReadResult(id_, found.outputs, found.inputs)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        ctx, inputs, outputs = sdk.enter(_news, _olds)
        return dynamic.UpdateResult(self.handler().update(ctx, outputs, inputs))

    def delete(self, _id: str, _props: Properties) -> None:
        ctx, outputs, _ = sdk.enter(_props)
        self.handler().delete(ctx, outputs)


class ServiceProvider(Provider):
    type_name = "Service"


class PoolProvider(Provider):
    type_name = "Pool"


class ReplicaProvider(Provider):
    type_name = "Replica"


class ExporterProvider(Provider):
    type_name = "MetricsExporter"
