"""Looking a model's revision up on the Hugging Face hub."""

import huggingface_hub
from huggingface_hub import errors

from pulumi_skyserve.pins.query import HF_TOKEN, SECONDS, Query, RefusedError, UnavailableError


def commit(query: Query) -> str:
    repo, revision = query.reference.name, query.reference.ref
    # Replicas have only the task's token, so this machine's own login must not stand in for it.
    hub = huggingface_hub.HfApi(query.source or None, token=query.secret.strip() or False)
    token = f"the task's {HF_TOKEN}" if query.secret else f"a task with no {HF_TOKEN}"
    denied = RefusedError if query.checks_access else UnavailableError
    try:
        info = hub.model_info(repo, revision=revision, expand=["sha", "gated"], timeout=SECONDS)
        if info.gated and query.checks_access:
            hub.auth_check(repo)
    except errors.GatedRepoError:
        raise denied(
            f"it is gated, and the hub denies it to {token}. Accept its terms on the hub, and put "
            f"that account's token in `secrets` as {HF_TOKEN}"
        ) from None
    except errors.RevisionNotFoundError:
        raise RefusedError("it has no such revision. Name a branch, a tag or a commit") from None
    except errors.RepositoryNotFoundError:
        raise denied(
            f"the hub shows no such model to {token}. Check its spelling; a private one needs "
            f"{HF_TOKEN} in `secrets`"
        ) from None
    except errors.HFValidationError:
        raise RefusedError("that is no model's name. Write it as in `Qwen/Qwen3-8B`") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403) and query.secret:
            raise denied(f"the hub refuses {token} with {status}. Give it one that works") from None
        raise UnavailableError(f"the hub answered {status}") from None
    except Exception as error:  # Its HTTP library, and so the errors, differ between releases.
        raise UnavailableError(f"the hub can't be reached ({type(error).__name__})") from None
    return info.sha or ""
