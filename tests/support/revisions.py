"""Versions of one service whose workdir, `app` in the current folder, differs by one page."""

import dataclasses
import os
import pathlib
import random
import shutil

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import desired
from pulumi_skyserve.lifecycle.rollout import submit
from pulumi_skyserve.model import address
from pulumi_skyserve.model.revision import History, Revision
from tests.conformance import driving

#: Nothing calls it: what an API server can give back is in the status.
SERVER = address.parse("http://127.0.0.1:9")


def version(text, controller=SERVER, large=False, **keys):
    """Write the page, and return what a program would then ask for."""
    app = pathlib.Path("app")
    app.mkdir(exist_ok=True)
    (app / "page").write_text(text)
    if large:
        (app / "weights").write_bytes(random.Random(0).randbytes(300_000))
    task = tasks.parse(driving.service(**{"workdir": "app"} | keys))
    pinned, sources = desired.pin(task, "task", desired.INLINE_FILES_KIB)
    return desired.Desired("llm", controller, pinned, driving.OWNER, sources=sources)


def without_sources(wanted):
    return dataclasses.replace(wanted, sources={})


def revision_of(wanted, **fields):
    paths = tuple((key, source.path) for key, source in wanted.sources.items())
    document = wanted.task.document
    return Revision("id", task=document, paths=paths, files_inside=wanted.files_inside, **fields)


def sent(wanted, *history, earlier=None):
    """Its submission, with these earlier versions as its history."""
    made = submit.submission(wanted, driving.OWNER, "token", earlier)
    packed = History(earlier=tuple(map(revision_of, history))).pack()
    return dataclasses.replace(
        made, annotation=dataclasses.replace(made.annotation, history=packed)
    )


def forget():
    """Become a runner that has neither the checkout nor a cache."""
    for folder in ("app", os.environ["XDG_CACHE_HOME"]):
        shutil.rmtree(folder, ignore_errors=True)
