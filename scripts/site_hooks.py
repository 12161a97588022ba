"""MkDocs hooks that let one set of pages serve both GitHub and the site.

A link may lead out of `docs/`, to an example or the changelog. Its target then becomes a page of
the site. The navigation has every page, in the order in which the contents pages link to them.
"""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown import Extension
from markdown.treeprocessors import Treeprocessor
from markdown_it import MarkdownIt
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
#: The file or folder that each page of the site is made from.
SOURCES: dict[str, Path] = {}


def uri(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return (path / "README.md" if path.is_dir() else path).relative_to(DOCS).as_posix()
    # MkDocs leaves out a folder whose name begins with a dot.
    name = f"repository/{path.relative_to(ROOT).as_posix()}".replace("/.", "/_")
    return name if path.suffix == ".md" else f"{name}.md"


def target(page: Path, href: str) -> Path | None:
    """The file or folder of this repository that a link leads to, if there is one."""
    link = urlsplit(href)
    if link.scheme or link.netloc or not link.path:
        return None
    path = (page.parent / unquote(link.path)).resolve()
    return path if path.exists() and path.is_relative_to(ROOT) else None


def linked(page: Path) -> list[Path]:
    if page.suffix != ".md" or not page.exists():
        return []
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    spans = [span for block in blocks for span in block.children or []]
    targets = [target(page, span.attrs["href"]) for span in spans if span.type == "link_open"]
    return [path for path in targets if path]


def as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    files = [path]
    if path.is_dir():  # Git leaves out what running an example has put there.
        command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(command, cwd=path, text=True).splitlines()
        files = [path / name for name in names if (path / name).exists()]
    text = f"# `{path.relative_to(ROOT)}`\n"
    for file in files:
        if path.is_dir():
            text += f"\n## `{file.relative_to(path)}`\n"
        text += f"\n````{file.suffix[1:] or 'text'}\n{file.read_text()}\n````\n"
    return text


def navigation(folder: Path) -> list:
    contents = folder / "README.md"
    order = [contents, *linked(contents), *linked(DOCS / "README.md")]

    def place(entry: Path) -> tuple[int, str]:
        mentions = (i for i, path in enumerate(order) if path.is_relative_to(entry))
        return next(mentions, len(order)), entry.name

    found: list = []
    for entry in sorted(folder.iterdir(), key=place):
        if entry.suffix == ".md":
            found.append(uri(entry))
        elif entry.is_dir() and (pages := navigation(entry)):
            found.append({entry.name.capitalize(): pages})
    return found


class Links(Treeprocessor, Extension):
    """Points each link at its target's place in the site. MkDocs then checks it as any other."""

    page = ""

    def extendMarkdown(self, md):
        md.treeprocessors.register(self, "repository_links", 1)  # Just before MkDocs's own.

    def run(self, root):
        for link in root.iter("a"):
            href = link.get("href", "")
            if path := target(SOURCES[self.page], href):
                moved = os.path.relpath(uri(path), os.path.dirname(self.page) or ".")
                link.set("href", urlsplit(href)._replace(path=moved).geturl())


LINKS = Links()


def on_config(config):
    config.nav = navigation(DOCS)
    config.markdown_extensions.append(LINKS)


def on_files(files, config):
    SOURCES.clear()
    pending = list(DOCS.rglob("*.md"))
    while pending:
        if (name := uri(path := pending.pop())) in SOURCES:
            continue
        SOURCES[name] = path
        pending += linked(path)
        if not path.is_relative_to(DOCS):
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, name, content=as_markdown(path), inclusion=hidden))


def on_page_markdown(markdown, page, **_):
    LINKS.page = page.file.src_uri
