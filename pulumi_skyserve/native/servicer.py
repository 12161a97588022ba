"""Pulumi's provider protocol, answered by the handlers that the dynamic providers use."""

import contextlib
import dataclasses
import json
import threading
import traceback
from collections.abc import Iterator, Sequence

import grpc
from google.protobuf import empty_pb2, struct_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc, status_pb2

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context, Run
from pulumi_skyserve.native import config, diffs, quoting, registry
from pulumi_skyserve.native.config import Config
from pulumi_skyserve.resources import secret_properties, state_format, values
from pulumi_skyserve.resources.contract import (
    SETTING,
    InterruptedWaitError,
    ProgramInfo,
    Properties,
    ResourceOptions,
)
from pulumi_skyserve.resources.engine import EngineReporter
from pulumi_skyserve.resources.service import importing
from pulumi_skyserve.resources.service.handler import ServiceHandler
from pulumi_skyserve.resources.service.record import StoredState
from pulumi_skyserve.resources.stack_state import StackState
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import strings, value_at, without

Call = grpc.ServicerContext


class Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, engine: str, cancelled: threading.Event) -> None:
        self._engine, self._run, self._config = engine, Run(cancelled), Config()
        #: The URNs of the resources that sent no `ProgramInfo`, so their options are unknown.
        self._without_program_info: set[str] = set()

    def GetPluginInfo(self, request: empty_pb2.Empty, context: Call) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=VERSION)

    def GetSchema(
        self, request: provider_pb2.GetSchemaRequest, context: Call
    ) -> provider_pb2.GetSchemaResponse:
        from pulumi_skyserve.native import schema

        # With this name, `pulumi import` prints a program for our own classes.
        package = schema.build("pulumi_skyserve.native")
        return provider_pb2.GetSchemaResponse(schema=json.dumps(package))

    def CheckConfig(
        self, request: provider_pb2.CheckRequest, context: Call
    ) -> provider_pb2.CheckResponse:
        try:
            quoting.require(dict[str, str], without(values.decode(request.news), *config.NOT_TEXT))
        except SkyServeError as error:
            return _refusal(request, error)
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(
        self, request: provider_pb2.DiffRequest, context: Call
    ) -> provider_pb2.DiffResponse:
        """Never replace the provider. Each resource's diff decides what a new setting means."""
        return provider_pb2.DiffResponse(changes=provider_pb2.DiffResponse.DIFF_UNKNOWN)

    def Configure(
        self, request: provider_pb2.ConfigureRequest, context: Call
    ) -> provider_pb2.ConfigureResponse:
        with _answering(context):
            self._config = Config.read(values.decode(request.args))
        # Without the last flag, the engine wouldn't say when `pulumi:autonaming` deletes first.
        return provider_pb2.ConfigureResponse(
            acceptSecrets=True, supportsPreview=True, supports_autonaming_configuration=True
        )

    def Cancel(self, request: empty_pb2.Empty, context: Call) -> empty_pb2.Empty:
        self._run.cancelled.set()
        return empty_pb2.Empty()

    def Check(
        self, request: provider_pb2.CheckRequest, context: Call
    ) -> provider_pb2.CheckResponse:
        if request.news == request.olds and state_format.VERSION in request.news:
            # An import, or `ignore_changes=["*"]`, hands back what was checked before.
            return provider_pb2.CheckResponse(inputs=request.news)
        ctx, secret = self._context(request.urn), values.secret_paths(request.news)
        with _answering(context):
            try:
                handler = registry.handler(request.urn)
                olds, news = values.decode(request.olds), values.decode(request.news)
                before = handler.checked(olds) if olds else None
                if SETTING not in news:  # Our Python classes turn a variable into text themselves.
                    quoting.require(handler.inputs, news)
                at = self._program_info(request, news.pop(SETTING, None), secret)
                news, filled = importing.fill_references(ctx, before, news, self._config.secrets)
                at = dataclasses.replace(at, wrapped=tuple(sorted({*at.wrapped, *filled})))
                inputs = handler.check(ctx, olds, news, at)
                if SETTING not in request.news:
                    # Any text may be another resource's. A saved plan allows a null that it lacks.
                    texts = [key for key, _ in strings(news)]
                    inputs = secret_properties.reserved(news, texts, None) | inputs
            except SkyServeError as error:
                return _refusal(request, error)
            return provider_pb2.CheckResponse(inputs=values.encode(inputs, secret))

    def Diff(self, request: provider_pb2.DiffRequest, context: Call) -> provider_pb2.DiffResponse:
        with _answering(context):
            handler, inputs = registry.handler(request.urn), values.decode(request.news)
            old = handler.state(values.decode(request.olds))
            new = _with_request_options(handler.checked(inputs), request.ignoreChanges)
            diff = handler.diff(ctx := self._context(request.urn), old, new)
            is_sure = diff.delete_first or new.place.options.delete_first
            if diff.replaces and not is_sure and request.urn in self._without_program_info:
                ctx.report.warn(
                    "possible outage: it is deleted before its replacement starts, if it has the "
                    "option `deleteBeforeReplace`"
                )
            return diffs.response(diff, values.decode(request.old_inputs), inputs)

    def Create(
        self, request: provider_pb2.CreateRequest, context: Call
    ) -> provider_pb2.CreateResponse:
        urn, source = request.urn, request.properties
        with _answering(context), _keeping_partial_state(context, urn, source):
            handler = registry.handler(urn)
            new = _with_request_options(
                handler.checked(values.decode(source)), create=request.timeout
            )
            if request.preview:
                made, outputs = "", handler.preview(None, new)
            else:
                made, outputs = handler.create(self._context(urn), new)
            return provider_pb2.CreateResponse(id=made, properties=_outputs(urn, outputs, source))

    def Read(self, request: provider_pb2.ReadRequest, context: Call) -> provider_pb2.ReadResponse:
        urn = request.urn
        with _answering(context):
            if state_format.VERSION not in request.properties:
                return self._import(request)
            handler = registry.handler(urn)
            old = handler.state(values.decode(request.properties))
            if isinstance(old, StoredState):  # Pulumi's SDK gained this field after 3.216.
                old.checked = _with_request_options(
                    old.checked, read=getattr(request, "timeout", 0)
                )
            found = handler.read(self._context(urn), old)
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
            old, new = (
                handler.state(values.decode(request.olds)),
                handler.checked(values.decode(source)),
            )
            new = _with_request_options(new, request.ignoreChanges, update=request.timeout)
            if request.preview:
                outputs = handler.preview(old, new)
            else:
                outputs = handler.update(self._context(urn), old, new)
            return provider_pb2.UpdateResponse(properties=_outputs(urn, outputs, source))

    def Delete(self, request: provider_pb2.DeleteRequest, context: Call) -> empty_pb2.Empty:
        with _answering(context):
            handler = registry.handler(request.urn)
            old = handler.state(values.decode(request.properties))
            handler.remove(self._context(request.urn), old, request.timeout)
        return empty_pb2.Empty()

    def _import(self, request: provider_pb2.ReadRequest) -> provider_pb2.ReadResponse:
        urn, handler = request.urn, registry.handler(request.urn)
        at = ProgramInfo(registry.portable_urn(urn), config=self._config.settings)
        found = (
            importing.discover(self._context(urn), handler, request.id, at)
            if isinstance(handler, ServiceHandler)
            else handler.discover(self._context(urn), request.id, at)
        )
        # Keep the id as typed, or a leftover `import_` would import it again at every run.
        return provider_pb2.ReadResponse(
            id=request.id,
            inputs=values.encode(found.inputs or {}, set()),
            properties=_outputs(urn, found.outputs, request.properties),
        )

    def _context(self, urn: str) -> Context:
        return Context(EngineReporter(self._engine, urn), run=self._run, stack=StackState(urn))

    def _program_info(
        self, request: provider_pb2.CheckRequest, sent: str | None, secret: set[values.Path]
    ) -> ProgramInfo:
        """Use the `ProgramInfo` that our Python classes send, or derive one from the request."""
        if sent:
            at = ProgramInfo.loads(sent)
        else:
            self._without_program_info.add(request.urn)
            news = values.decode(request.news)
            whole = [key for key in secret if isinstance(value_at(news, key), dict | list)]
            whole += [key for key in secret if len(key) == 1]
            options = ResourceOptions(delete_first=_is_named_verbatim(request))
            at = ProgramInfo(
                "", wrapped=tuple(sorted(secret)), late=tuple(sorted(set(whole))), options=options
            )
        urn = registry.portable_urn(request.urn)
        return dataclasses.replace(at, urn=urn, config=self._config.settings)


def _refusal(
    request: provider_pb2.CheckRequest, error: SkyServeError
) -> provider_pb2.CheckResponse:
    """Report a failed check without naming a property, or the engine would print its value."""
    failure = provider_pb2.CheckFailure(reason=str(error))
    return provider_pb2.CheckResponse(inputs=request.news, failures=[failure])


def _is_named_verbatim(request: provider_pb2.CheckRequest) -> bool:
    """Whether autonaming is verbatim, so the engine deletes first. Of a pattern we can't tell."""
    naming = request.autonaming
    return naming.mode == naming.DISABLE or naming.proposed_name == request.urn.split("::", 3)[3]


def _with_request_options(
    checked: Checked, ignore_changes: Sequence[str] = (), **timeouts: float
) -> Checked:
    """Add the options that came with a request, where the program could not name them itself."""
    was = checked.place.options
    options = dataclasses.replace(
        was,
        ignore_changes=tuple(dict.fromkeys([*was.ignore_changes, *ignore_changes])),
        custom_timeouts={**was.custom_timeouts, **{verb: s for verb, s in timeouts.items() if s}},
    )
    return Checked(checked.arguments, dataclasses.replace(checked.place, options=options))


def _outputs(urn: str, outputs: Properties, source: struct_pb2.Struct) -> struct_pb2.Struct:
    """Encode the outputs. One that repeats a secret input or earlier output is secret too."""
    marked = {**outputs, "__provider": registry.dynamic_provider(urn)}
    return values.encode(marked, values.secret_paths(source))


@contextlib.contextmanager
def _answering(call: Call) -> Iterator[None]:
    """Fail the call with our error's text. A bug's message may contain secrets, so omit it."""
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
