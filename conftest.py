import os
import threading

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis also draws on the constants of whichever of our modules are loaded so far, which would
# make a test's examples depend on the tests that its process ran before.
providers._get_local_constants = getattr(providers, "Constants", None)  # older ones do not
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Or importing pandera would set it, and change the zoned times that later tests give to pyarrow.
os.environ["PYARROW_IGNORE_TIMEZONE"] = ""


@pytest.fixture(autouse=True)
def no_thread_is_left():
    """Tests that block a thread on purpose release it, so it need only end soon after."""
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("etlrelay"):
            thread.join(10)
            assert not thread.is_alive(), f"{thread.name} outlived its run"
