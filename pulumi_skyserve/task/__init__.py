"""SkyPilot's task format: reading, merging, checking and comparing."""

from pulumi_skyserve.task.document import Document, Key, Kind, changed_keys, kind_of, value_at
from pulumi_skyserve.task.errors import TaskError
from pulumi_skyserve.task.merging import key_of, merge
from pulumi_skyserve.task.parsing import from_stored, parse
from pulumi_skyserve.task.secret_places import redacted, secret_keys, secret_values
from pulumi_skyserve.task.sources import (
    CONTENT,
    REPLICA_WORKDIR,
    UNKNOWN_CONTENT,
    destination,
    local_sources,
    replica_sources,
    with_sources,
)
from pulumi_skyserve.task.summary import facts
from pulumi_skyserve.task.text.reading import load, loads, read
from pulumi_skyserve.task.text.writing import dumps
from pulumi_skyserve.task.views import Task
