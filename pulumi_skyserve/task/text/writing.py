"""Documents as YAML text."""

from typing import Any

import yaml

from pulumi_skyserve.task.document import Document

_NEVER_FOLD = 1 << 30


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # Only double quotes keep every kind of line break and invisible character.
    style = None
    if not text.isprintable():
        style = "|" if text.replace("\n", "").isprintable() and text.strip() else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dumps(document: Document) -> str:
    """YAML that reads back as the same document."""
    return yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NEVER_FOLD
    )
