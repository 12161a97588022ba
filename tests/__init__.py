"""The tests, and what they and the benchmarks share."""

import os

# Nothing here may fetch the public price catalog. A test that wants prices names its own.
os.environ["SKYSERVE_PRICE_CATALOG"] = "off"
