"""Remake the tutorial's picture of a release that is stopped: `python -m scripts.screenshot`.

It follows the tutorial up to that release, and runs it in a real terminal. It needs tmux.
"""

import itertools
import os
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.docs import pages
from tests.support import PATH

COLUMNS = 130
RELEASE = f"""
    tmux="tmux -f /dev/null -S $SKYSERVE_HOME/tmux"
    $tmux new-session -d -x {COLUMNS} -y 100 "pulumi up --yes --skip-preview; $tmux wait -S up; cat"
    $tmux wait up
    echo '$ pulumi up --yes --skip-preview'
    $tmux capture-pane -e -p
    $tmux kill-session
"""
#: Rich's own template draws a window, and fetches a font.
SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" rx="8" fill="#292929"/>
<g transform="translate({terminal_x}, 16)" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def main() -> None:
    steps = pages.blocks(pages.DOCS / "tutorial.md")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            PATH=PATH,
            PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true",
            PULUMI_DISABLE_REGISTRY_RESOLVE="true",
            PULUMI_SKIP_UPDATE_CHECK="true",
            SKYSERVE_CONTROLLER="local",
            SKYSERVE_HOME=f"{scratch}/skyserve",
        )
        reader = pages.Reader(Path(scratch))
        try:
            reader.follow(itertools.takewhile(lambda block: block.comment != "fails", steps))
            reader.run(RELEASE)
            screen = Text.from_ansi(reader.printed.rstrip())
        finally:
            reader.run("pulumi destroy --yes; pulumi-skyserve controller stop --replicas")
    console = Console(record=True, width=COLUMNS)
    console.print(screen)
    console.save_svg(str(pages.DOCS / "stopped-release.svg"), code_format=SVG, unique_id="t")


if __name__ == "__main__":
    main()
