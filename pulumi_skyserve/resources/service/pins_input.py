"""The input `pins`, which has the commit or digest that each of a task's references stands for."""

from collections.abc import Iterable

import msgspec

from pulumi_skyserve.pins.references import Pin
from pulumi_skyserve.resources import state_format
from pulumi_skyserve.resources.contract import UNKNOWN, Properties

PINS = "pins"


def dumps(pins: Iterable[Pin]) -> str:
    return msgspec.json.encode(sorted(pins)).decode()


def loads(arguments: Properties) -> list[Pin]:
    if arguments.get(PINS, UNKNOWN) == UNKNOWN:
        return []
    try:
        return msgspec.json.decode(arguments[PINS], type=list[Pin])
    except (msgspec.MsgspecError, TypeError):
        raise state_format.damaged(PINS) from None
