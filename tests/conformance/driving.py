"""Building submissions, and waiting on what a controller does with them."""

import contextlib
import pathlib
import shlex
import ssl
import uuid

import httpx
import tenacity

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.submission import Submission

APP = pathlib.Path(__file__).with_name("app.py")
#: Serves `app.py` with no workdir, so that SkyPilot can keep its replicas.
RUN = f"exec python3 -c {shlex.quote(APP.read_text())}"
OWNER = "org/project/stack/skyserve:Service::it's mine"


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


def service(replicas=1, **keys):
    section = {"replicas": replicas, "ports": 8080, **keys.pop("service", {})}
    return {"service": section, "resources": {"ports": 8080}, "run": RUN, **keys}


def submission(document, base=APP.parent, hidden=(), inside=False):
    parsed = tasks.parse(document).document
    pinned, trees = files.pin(parsed, base)
    annotation = Annotation(OWNER, "token-1", uuid.uuid4().hex, hidden, tasks.local_sources(parsed))
    content = {tree.digest: tree for tree in trees.values()}
    return Submission(tasks.from_stored(pinned), annotation, content, files_inside=inside)


def until(look, wanted=bool, seconds=120):
    """Look until what is seen is wanted, and return that."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda seen: not wanted(seen)),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(0.3),
    )
    try:
        return retrying(look)
    except tenacity.RetryError as error:
        raise AssertionError(f"after {seconds} s, still {error.last_attempt.result()!r}") from None


def rolled_out(controller, name, version, count=1, kind="service"):
    def done(seen):
        live = [(row.version, row.status) for row in seen.replicas if row.live]
        active = (version,) if count else ()
        return live == [(version, "READY")] * count and seen.active_versions == active

    return until(lambda: controller.find(name, kind), done)


def ready_ids(seen):
    return {row.replica_id for row in seen.replicas if row.ready}


def get(url, verify=None):
    """The body of a 200, or None."""
    with contextlib.suppress(httpx.TransportError):
        context = verify or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        response = httpx.get(url, verify=context, trust_env=False)
        if response.status_code == 200:
            return response.text
    return None


def tear_down(controller, name, kind="service"):
    controller.terminate(name, kind)
    until(lambda: controller.find(name, kind), lambda seen: seen is None)


@contextlib.contextmanager
def created(controller, prefix, sent):
    """A service or pool that is rolled out, under a name of its own."""
    name, kind = unique(prefix), sent.task.kind
    controller.create(name, sent)
    try:
        rolled_out(controller, name, 1, sent.task.scaling.min_replicas, kind)
        yield name
    finally:
        controller.terminate(name, kind)
