"""What to ask about a reference, and with which of the task's credentials. It does no I/O."""

import dataclasses
from urllib.parse import unquote

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import git_login
from pulumi_skyserve.pins.references import Reference
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import as_map

#: How long one look-up may take.
SECONDS = 15.0
HF_TOKEN = "HF_TOKEN"

#: With one of these set, a SkyPilot replica clones what it says, whatever the workdir says.
_GIT_OVERRIDES = {"GIT_URL": "url", "GIT_BRANCH": "ref", "GIT_TAG": "ref", "GIT_COMMIT_HASH": "ref"}


class UnavailableError(SkyServeError):
    """A reference can't be looked up from here. The text is the cause."""


class RefusedError(UnavailableError):
    """The hub has answered, and no replica could download the model."""


@dataclasses.dataclass(frozen=True)
class Query:
    reference: Reference
    #: The git URL, the image's whole name, or the hub's address if the task sets one.
    source: str = dataclasses.field(default="", repr=False)
    username: str = dataclasses.field(default="", repr=False)
    #: A password, a token or an ssh key.
    secret: str = dataclasses.field(default="", repr=False)
    #: Whether to make sure that the token may download a gated model.
    checks_access: bool = False
    #: Why the reference can't be pinned at all, if it can't.
    obstacle: str = ""


def of(task: tasks.Task, key: tasks.Key, reference: Reference) -> Query:
    """The query for the reference that the task has, or had before it was pinned, at this key."""
    values = variables.values_of(task.document)
    if reference.kind == "model":
        # Only the server knows the value of a managed secret.
        knows_token = HF_TOKEN not in task.secret_references
        token = values.get(HF_TOKEN, "")
        return Query(reference, values.get("HF_ENDPOINT", ""), "", token, checks_access=knows_token)
    return (
        _of_git(task, reference) if reference.kind == "workdir" else _of_image(task, key, reference)
    )


def _of_git(task: tasks.Task, reference: Reference) -> Query:
    workdir, values = task.document["workdir"], variables.values_of(task.document)
    for name, field in _GIT_OVERRIDES.items():
        if values.get(name, "") not in ("", workdir.get(field)):
            return Query(reference, obstacle=f"the task's {name} says what SkyPilot clones")
    url, login = git_login.split(workdir["url"])
    if not url.lower().startswith(("http://", "https://")):
        return Query(reference, url, secret=values.get(git_login.SSH_KEY, ""))
    if ":" not in login and values.get(git_login.TOKEN) and git_login.token_site(url):
        return Query(reference, url, values[git_login.TOKEN])  # As on SkyPilot, it is the user.
    username, _, password = login.partition(":")
    return Query(reference, url, unquote(username), unquote(password))


def _of_image(task: tasks.Task, key: tasks.Key, reference: Reference) -> Query:
    own = tasks.value_at(task.document, key[: key.index("image_id")])
    candidate, values = {**task.document["resources"], **own}, variables.values_of(task.document)
    cloud, name = str(candidate.get("infra", "")).partition("/")[0], reference.name
    if cloud == "slurm" or name.endswith(".sqsh"):
        return Query(reference, obstacle="Slurm's Enroot may not take a digest")
    login = as_map(candidate.get("_docker_login_config")) or {
        field: values.get(variable, "") for field, variable in variables.DOCKER_LOGIN.items()
    }
    prefix = f"{login.get('server')}/"
    # SkyPilot puts the server before the name. On Kubernetes it ignores the login.
    if login.get("server") and not name.startswith(prefix) and cloud != "kubernetes":
        name = prefix + name
    if not login.get("server") or not name.startswith(prefix):
        return Query(reference, name)
    return Query(reference, name, login.get("username", ""), login.get("password", ""))
