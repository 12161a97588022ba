"""Replies with chosen times, for the tests of what is made of them."""

import itertools
import json

from pulumi_skyserve.replies.reply import Reply


def reply(value, seconds=0.1, status=200, **more):
    return Reply(status, json.dumps(value).encode(), seconds, **more)


class Canned:
    """A target that gives these replies in turn, over and over."""

    def __init__(self, *replies):
        self._replies = itertools.cycle(replies)

    def ask(self, check, least_seconds):
        return next(self._replies)
