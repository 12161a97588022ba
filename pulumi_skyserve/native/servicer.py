"""Pulumi's provider protocol, answered by the handlers that the dynamic providers use."""

import contextlib
import json
import threading
import traceback
from collections.abc import Iterator

import grpc
from google.protobuf import empty_pb2, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc, status_pb2

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context, Run
from pulumi_skyserve.native import diffs, previews, registry, values
from pulumi_skyserve.native.config import Config
from pulumi_skyserve.resources.contract import SEALED, InterruptedWaitError, Properties, Setting
from pulumi_skyserve.resources.engine import EngineReporter
from pulumi_skyserve.resources.service import importing
from pulumi_skyserve.resources.service.handler import ServiceHandler
from pulumi_skyserve.resources.stack_state import StackState

Call = grpc.ServicerContext
#: The outputs that repeat the argument of the same name, and so are secret if that is.
_ECHOED = {("name",), ("controller",), ("replica_id",)}


class Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, engine: str, cancelled: threading.Event) -> None:
        self._engine, self._run, self._config = engine, Run(cancelled), Config()

    def GetPluginInfo(self, request: empty_pb2.Empty, context: Call) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=VERSION)

    def GetSchema(
        self, request: provider_pb2.GetSchemaRequest, context: Call
    ) -> provider_pb2.GetSchemaResponse:
        from pulumi_skyserve.native import schema

        return provider_pb2.GetSchemaResponse(schema=json.dumps(schema.build()))

    def CheckConfig(
        self, request: provider_pb2.CheckRequest, context: Call
    ) -> provider_pb2.CheckResponse:
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(
        self, request: provider_pb2.DiffRequest, context: Call
    ) -> provider_pb2.DiffResponse:
        """Never a replacement: each resource's own diff says what a new setting means for it."""
        return provider_pb2.DiffResponse(changes=provider_pb2.DiffResponse.DIFF_UNKNOWN)

    def Configure(
        self, request: provider_pb2.ConfigureRequest, context: Call
    ) -> provider_pb2.ConfigureResponse:
        with _answering(context):
            self._config = Config.read(values.decode(request.args))
        return provider_pb2.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def Cancel(self, request: empty_pb2.Empty, context: Call) -> empty_pb2.Empty:
        self._run.cancelled.set()
        return empty_pb2.Empty()

    def Check(
        self, request: provider_pb2.CheckRequest, context: Call
    ) -> provider_pb2.CheckResponse:
        if request.news == request.olds and "format_version" in request.news:
            return provider_pb2.CheckResponse(inputs=request.news)  # What an import just read.
        ctx, secret = self._context(request.urn), values.secret_paths(request.news)
        with _answering(context):
            try:
                olds, news = values.decode(request.olds), values.decode(request.news)
                # Only our Python classes send this, and only they can tell the organization.
                sent = news.pop(SEALED, None)
                organization = Setting.loads(sent).organization if sent else ""
                news, filled = importing.fill_references(ctx, olds, news, self._config.secrets)
                wrapped = {path[:2] for path in secret if path != (SEALED,)} | set(filled)
                at = self._setting(request.urn, organization, wrapped)
                inputs = registry.handler(request.urn).check(ctx, olds, news, at)
            except SkyServeError as error:
                # With a property's name, the engine would print that property's value.
                failure = provider_pb2.CheckFailure(reason=str(error))
                return provider_pb2.CheckResponse(inputs=request.news, failures=[failure])
            return provider_pb2.CheckResponse(inputs=values.encode(inputs, secret | set(filled)))

    def Diff(self, request: provider_pb2.DiffRequest, context: Call) -> provider_pb2.DiffResponse:
        with _answering(context):
            outputs, inputs = values.decode(request.olds), values.decode(request.news)
            diff = registry.handler(request.urn).diff(self._context(request.urn), outputs, inputs)
            return diffs.response(diff, values.decode(request.old_inputs), outputs, inputs)

    def Create(
        self, request: provider_pb2.CreateRequest, context: Call
    ) -> provider_pb2.CreateResponse:
        urn, source = request.urn, request.properties
        with _answering(context), _keeping_partial_state(context, urn, source):
            handler, inputs = registry.handler(urn), values.decode(source)
            if request.preview:
                made, outputs = "", previews.outputs(handler, None, inputs)
            else:
                made, outputs = handler.create(self._context(urn), inputs)
            return provider_pb2.CreateResponse(id=made, properties=_outputs(urn, outputs, source))

    def Read(self, request: provider_pb2.ReadRequest, context: Call) -> provider_pb2.ReadResponse:
        urn = request.urn
        with _answering(context):
            if SEALED not in request.properties:
                return self._import(request)
            found = registry.handler(urn).read(
                self._context(urn), values.decode(request.properties)
            )
            if found is None:
                return provider_pb2.ReadResponse()
            inputs = request.inputs
            if found.inputs is not None:
                inputs = values.encode(found.inputs, values.secret_paths(inputs))
            outputs = _outputs(urn, found.outputs, request.properties)
            return provider_pb2.ReadResponse(id=request.id, properties=outputs, inputs=inputs)

    def Update(
        self, request: provider_pb2.UpdateRequest, context: Call
    ) -> provider_pb2.UpdateResponse:
        urn, source = request.urn, request.news
        with _answering(context), _keeping_partial_state(context, urn, source):
            handler = registry.handler(urn)
            olds, inputs = values.decode(request.olds), values.decode(source)
            if request.preview:
                outputs = previews.outputs(handler, olds, inputs)
            else:
                outputs = handler.update(self._context(urn), olds, inputs)
            return provider_pb2.UpdateResponse(properties=_outputs(urn, outputs, source))

    def Delete(self, request: provider_pb2.DeleteRequest, context: Call) -> empty_pb2.Empty:
        with _answering(context):
            outputs = values.decode(request.properties)
            registry.handler(request.urn).delete(self._context(request.urn), outputs)
        return empty_pb2.Empty()

    def _import(self, request: provider_pb2.ReadRequest) -> provider_pb2.ReadResponse:
        urn, handler = request.urn, registry.handler(request.urn)
        if not isinstance(handler, ServiceHandler):
            raise SkyServeError(
                "Only a Service or a Pool can be imported. Declare this resource and run "
                "`pulumi up`, which disturbs no replica."
            )
        at = self._setting(urn, "", set())
        found = importing.discover(self._context(urn), handler.kind, request.id, at)
        return provider_pb2.ReadResponse(
            id=found.id,
            inputs=values.encode(found.inputs, set()),
            properties=_outputs(urn, found.outputs, request.properties),
        )

    def _context(self, urn: str) -> Context:
        return Context(EngineReporter(self._engine, urn), run=self._run, stack=StackState(urn))

    def _setting(self, urn: str, organization: str, wrapped: set[values.Path]) -> Setting:
        settings = self._config.settings
        return Setting(registry.portable_urn(urn), organization, settings, tuple(sorted(wrapped)))


def _outputs(urn: str, outputs: Properties, source: struct_pb2.Struct) -> struct_pb2.Struct:
    marked = {**outputs, "__provider": registry.dynamic_provider(urn)}
    return values.encode(marked, values.secret_paths(source) & _ECHOED)


@contextlib.contextmanager
def _answering(call: Call) -> Iterator[None]:
    """Fail the call with our error's text. A bug gives its place, but not its text: any value."""
    try:
        yield
    except SkyServeError as error:
        call.abort(grpc.StatusCode.UNKNOWN, str(error))
    except Exception as error:
        where = "".join(traceback.format_tb(error.__traceback__))
        report = f"This is a bug in pulumi-skyserve: {type(error).__name__} at\n{where}"
        call.abort(grpc.StatusCode.UNKNOWN, report)


@contextlib.contextmanager
def _keeping_partial_state(call: Call, urn: str, inputs: struct_pb2.Struct) -> Iterator[None]:
    """Have the engine record a service whose rollout was interrupted."""
    try:
        yield
    except InterruptedWaitError as error:
        partial = provider_pb2.ErrorResourceInitFailed(
            id=error.resource_id,
            properties=_outputs(urn, error.outputs, inputs),
            inputs=inputs,
            reasons=[str(error)],
        )
        status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error))
        status.details.add().Pack(partial)
        call.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
        raise
