"""A workdir that serves `model_server.py`."""

import shutil
from pathlib import Path

RUN = "exec python3 model_server.py"


def write(parent):
    folder = parent / "app"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("model_server.py"), folder)
    (folder / "weights.txt").write_text("first")
    return folder
