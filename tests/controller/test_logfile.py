import asyncio
import random

import pytest

from pulumi_skyserve.controller.store import logfile


@pytest.mark.parametrize("seed", range(5))
def test_a_log_comes_whole_in_small_pieces_that_end_with_lines(tmp_path, seed):
    lengths = random.Random(seed).choices([0, 40, 20_000, 120_000], [20, 20, 4, 1], k=200)
    text = "".join(f"{'é' * length}\n" for length in lengths)
    (tmp_path / "log").write_text(text, encoding="utf-8")

    async def read():
        return [piece async for piece in logfile.read(tmp_path / "log", None, lambda: False)]

    pieces = asyncio.run(read())

    assert "".join(pieces) == text
    assert all(piece.endswith("\n") and len(piece.encode()) <= 1 << 18 for piece in pieces)
