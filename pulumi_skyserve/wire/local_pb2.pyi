# Generated from protos/local.proto by scripts/generate_protos.py. Do not edit.
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Bundle(_message.Message):
    __slots__ = ("task_yaml", "note", "content", "secret_values", "environment", "checks_json", "settle_seconds", "max_unavailable")
    class ContentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TASK_YAML_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SECRET_VALUES_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    CHECKS_JSON_FIELD_NUMBER: _ClassVar[int]
    SETTLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_UNAVAILABLE_FIELD_NUMBER: _ClassVar[int]
    task_yaml: str
    note: str
    content: _containers.ScalarMap[str, str]
    secret_values: _containers.RepeatedScalarFieldContainer[str]
    environment: _containers.ScalarMap[str, str]
    checks_json: str
    settle_seconds: float
    max_unavailable: int
    def __init__(self, task_yaml: _Optional[str] = ..., note: _Optional[str] = ..., content: _Optional[_Mapping[str, str]] = ..., secret_values: _Optional[_Iterable[str]] = ..., environment: _Optional[_Mapping[str, str]] = ..., checks_json: _Optional[str] = ..., settle_seconds: _Optional[float] = ..., max_unavailable: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("identity", "pid", "package_version", "services", "replicas", "balancer_pid")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    BALANCER_PID_FIELD_NUMBER: _ClassVar[int]
    identity: str
    pid: int
    package_version: str
    services: int
    replicas: int
    balancer_pid: int
    def __init__(self, identity: _Optional[str] = ..., pid: _Optional[int] = ..., package_version: _Optional[str] = ..., services: _Optional[int] = ..., replicas: _Optional[int] = ..., balancer_pid: _Optional[int] = ...) -> None: ...

class ListContentRequest(_message.Message):
    __slots__ = ("service_name",)
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    def __init__(self, service_name: _Optional[str] = ...) -> None: ...

class ListContentResponse(_message.Message):
    __slots__ = ("digests",)
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    digests: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, digests: _Optional[_Iterable[str]] = ...) -> None: ...

class CreateServiceRequest(_message.Message):
    __slots__ = ("service_name", "bundle")
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    bundle: Bundle
    def __init__(self, service_name: _Optional[str] = ..., bundle: _Optional[_Union[Bundle, _Mapping]] = ...) -> None: ...

class CreateServiceResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StageVersionRequest(_message.Message):
    __slots__ = ("service_name", "version", "bundle")
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    version: int
    bundle: Bundle
    def __init__(self, service_name: _Optional[str] = ..., version: _Optional[int] = ..., bundle: _Optional[_Union[Bundle, _Mapping]] = ...) -> None: ...

class StageVersionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetNoteRequest(_message.Message):
    __slots__ = ("service_name", "note")
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    note: str
    def __init__(self, service_name: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class SetNoteResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("service_name", "revision", "timeout_seconds")
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    revision: int
    timeout_seconds: float
    def __init__(self, service_name: _Optional[str] = ..., revision: _Optional[int] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StreamLogsRequest(_message.Message):
    __slots__ = ("service_name", "target", "replica_id", "follow", "tail")
    SERVICE_NAME_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REPLICA_ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    service_name: str
    target: str
    replica_id: int
    follow: bool
    tail: int
    def __init__(self, service_name: _Optional[str] = ..., target: _Optional[str] = ..., replica_id: _Optional[int] = ..., follow: _Optional[bool] = ..., tail: _Optional[int] = ...) -> None: ...

class StreamLogsResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class GetMetricsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetMetricsResponse(_message.Message):
    __slots__ = ("exposition",)
    EXPOSITION_FIELD_NUMBER: _ClassVar[int]
    exposition: str
    def __init__(self, exposition: _Optional[str] = ...) -> None: ...

class ShutdownRequest(_message.Message):
    __slots__ = ("stop_replicas", "keep_traffic")
    STOP_REPLICAS_FIELD_NUMBER: _ClassVar[int]
    KEEP_TRAFFIC_FIELD_NUMBER: _ClassVar[int]
    stop_replicas: bool
    keep_traffic: bool
    def __init__(self, stop_replicas: _Optional[bool] = ..., keep_traffic: _Optional[bool] = ...) -> None: ...

class ShutdownResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
