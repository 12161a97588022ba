"""The lab's short periods hide some of SkyPilot's races, so one story runs at the real ones."""

import pytest

from tests.lab import Lab, no_gap


@pytest.mark.slow
def test_an_update_that_keeps_replicas_fails_no_request(tmp_path):
    with Lab(real_periods=True) as lab:
        assert no_gap.measure(lab, "grpc", 1, tmp_path)
