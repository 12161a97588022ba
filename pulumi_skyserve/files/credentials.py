"""Which files look like credentials. A wrong guess only makes a task's files travel as mounts."""

import re
from collections.abc import Iterator

from pulumi_skyserve.files.tree import Tree, explained

_READ_BYTES = 1 << 20
_PATH = re.compile(
    r"""(^|/)(
        \.env(rc|[._-][^/]*)? | [^/]+\.env
      | [._]netrc | \.(npmrc|pypirc|pgpass|htpasswd|boto|s3cfg|dockercfg|my\.cnf|databrickscfg)
      | id_(rsa|dsa|ecdsa|ed25519)(_[^/.]*)? | [^/]*kubeconfig(\.\w+)? | rclone\.conf
      | [^/]+\.(key|p8|p12|pfx|jks|keystore|keytab|ppk|kdbx|tfvars|tfstate(\.backup)?)
      | ([^/]*[._-])?(credentials?|creds|secrets?|passwords?|token|api[_-]?keys?|access[_-]?keys?
          |service[_-]?account)(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv|db|properties))?
      | (\.(aws|azure|ssh|gnupg|kube|oci|lambda_cloud|runpod|nebius|secrets)|\.config/(gcloud|gh)
          |secrets|credentials)/.+
      | \.docker/config\.json | \.sky/(config\.yaml|cookies\.txt) | stored_tokens
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
#: Such a file is judged by its content alone.
_HARMLESS = re.compile(r"\.(example|sample|template|dist|pub|md|py)$", re.IGNORECASE)
_CONTENT = re.compile(
    rb"""-----BEGIN[ A-Z0-9]*PRIVATE\ KEY | PuTTY-User-Key-File- | AGE-SECRET-KEY-1
      | client-key-data: | "(private_key|refresh_token|client_?[sS]ecret)"\s*:\s*"[^"\s]{8}
      | (?i:aws_secret_access_key)\W{1,5}[A-Za-z0-9/+]{40}
      | \b(A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{35} | hf_[A-Za-z0-9]{30} | gh[pousr]_[A-Za-z0-9]{36}
          | github_pat_\w{22} | glpat-[\w-]{20} | sk-[\w-]{32} | xox[abp]-[\w-]{20}
          | pul-[0-9a-f]{40})""",
    re.VERBOSE,
)


def among(tree: Tree, *places: str) -> Iterator[str]:
    """Name each such file. `places` are the tree's other paths, such as where it is mounted."""
    for entry in tree.entries:
        if entry.kind != "file" or not entry.size:
            continue
        inner = "" if tree.is_file else f"/{entry.path}"
        paths = [entry.path, *(_last_names(place) + inner for place in places)]
        if any(_PATH.search(path) and not _HARMLESS.search(path) for path in paths):
            yield entry.path
            continue
        with explained(tree.root, "read"), open(f"{tree.root}{inner}", "rb") as file:
            start = file.read(_READ_BYTES)
        if _CONTENT.search(start.replace(b"\0", b"")):  # UTF-16 has a NUL beside each letter.
            yield entry.path


def _last_names(path: str) -> str:
    """Leave out the folders far above, since a whole project may lie in one named `secrets`."""
    return "/".join(path.rstrip("/").split("/")[-2:])
