"""Reads a page of the manual as steps, and takes them as its reader would.

| a block | is |
| --- | --- |
| That begins with a comment that names a file | Written there, or compared if the file exists. |
| `diff` | Applied to the one file that has its old lines. |
| `sh` | Run, in the folder and with the variables that the block before it left. |
| `text` | Lines that the last `sh` block prints, in that order. `...` stands for any text. |

A comment before a block, `<!-- fails -->` or `<!-- not run: REASON -->`, says that it must fail or
that it is only shown. Any other block is an error, so none goes untested by accident.
"""

import contextlib
import dataclasses
import os
import re
import subprocess
from pathlib import Path

import psutil
from markdown_it import MarkdownIt

from tests.support import ROOT

DOCS = ROOT / "docs"
GUIDES = sorted(set((DOCS / "guides").glob("*.md")) - {DOCS / "guides/README.md"})
#: What differs from one run to the next: times, ports, ids, durations and a canary's counts.
VARIES = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:]+Z?"
    r"|(?<=127\.0\.0\.1:)\d+"
    r"|(?<=\w-)[0-9a-f]{6}\b|\b[0-9a-f]{7,}\b"
    r"|\b[1-9]\d*(?= of \d+ failed)|\b\d+(?= failed)"
    r"|(?<![\w.])[\d.,]+ ?m?s\b"
)
#: A reader's own servers. A preview gets a closed loopback port in their place.
PLACEHOLDER, CLOSED = re.compile(r"https://[\w.]+\.example\.com"), "http://127.0.0.1:1"


@dataclasses.dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    comment: str

    @property
    def file(self):
        found = re.match(r"# ([\w./-]+\.\w+)\n", self.text)
        return found[1] if found else None

    @property
    def content(self):
        return self.text.partition("\n")[2]


def blocks(page):
    found, comment = [], ""
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence":
            place = f"{page.name}:{token.map[0] + 1}"
            found.append(Block(place, token.info, token.content, comment))
        comment = token.content.strip("<!->\n ") if token.type == "html_block" else ""
    return found


def file(guide, name):
    """The text of a file that a guide shows."""
    (found,) = [block for block in blocks(DOCS / f"guides/{guide}.md") if block.file == name]
    return found.content


def missing_line(shown, printed):
    """The first line that is shown and was not printed in that order, if there is one."""

    def plain(text):
        return [" ".join(VARIES.sub("*", line).split()) for line in text.splitlines()]

    rest = iter(plain(printed))
    for line, wanted in zip(shown.splitlines(), plain(shown), strict=True):
        pattern = ".*".join(re.escape(part.strip()) for part in wanted.split("..."))
        if wanted.strip(".") and not any(re.fullmatch(pattern, each) for each in rest):
            return line
    return None


class Reader:
    """A shell in an empty folder."""

    def __init__(self, scratch):
        self.scratch, self.folder = scratch, scratch / "reader"
        self.folder.mkdir()
        self.env = os.environ | {
            "CHECKOUT": str(ROOT),
            "PULUMI_HOME": str(scratch / "pulumi"),
            "SKYSERVE_PRICE_CATALOG": "off",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@example.com"}
        self.printed = self.transcript = ""
        self._started = []

    def follow(self, steps):
        for block in steps:
            if not block.comment.startswith("not run: "):
                self._take(dataclasses.replace(block, text=PLACEHOLDER.sub(CLOSED, block.text)))

    def _take(self, block):
        if block.file:
            self._write(block)
        elif block.language == "diff":
            self._edit(block)
        elif block.language == "sh":
            code = self.run(block.text)
            assert bool(code) == (block.comment == "fails"), f"{block.place}\n{self.printed}"
        else:
            assert block.language == "text", f"{block.place} is no file, edit, command or output"
            line = missing_line(block.text, self.printed)
            assert line is None, f"{block.place} shows\n{line}\nbut it printed\n{self.printed}"

    def _write(self, block):
        path = self.folder / block.file
        if path.exists():
            assert path.read_text() == block.content, f"{block.place} is not {block.file}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.content)

    def _edit(self, block):
        lines = block.text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        files = [path for path in self.folder.iterdir() if path.suffix in (".py", ".yaml")]
        found = [path for path in files for _ in range(path.read_text().count(old))]
        assert len(found) == 1, f"{block.place} fits {len(found)} places"
        found[0].write_text(found[0].read_text().replace(old, new))

    def run(self, script):
        """Output goes to a file, since a command in the background would keep a pipe open."""
        log = self.scratch / f"output-{len(self._started)}"
        left, jobs = self.scratch / "variables", self.scratch / "jobs"
        keep = f"trap 'env -0 > {left}; jobs -pr > {jobs}' EXIT"
        with log.open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-aeuo", "pipefail", "-c", f"{keep}\n{script}"],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._started.append(psutil.Process(shell.pid))
        code = shell.wait(timeout=600)
        self._started += [psutil.Process(int(pid)) for pid in jobs.read_text().split()]
        self.env = dict(pair.split("=", 1) for pair in left.read_text().split("\0") if pair)
        self.folder, self.printed = Path(self.env["PWD"]), log.read_text()
        self.transcript += self.printed
        print(f"$ {script}{self.printed}")
        assert "Traceback" not in self.printed, self.printed
        return code

    def close(self):
        """End what a page left running. psutil knows when a pid has passed to another process."""
        for process in self._started:
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in (process, *process.children(recursive=True)):
                    each.kill()
