"""Seeded schedules of changes and faults, judged by what the endpoint answers."""

from tests.lifecycle.faults.programs import PROGRAM

__all__ = ["PROGRAM"]
