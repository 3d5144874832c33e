"""Generated pipelines store each row once, wherever they are killed.

ETLRELAY_TEST_SEEDS=20-60 tries those seeds, and ETLRELAY_TEST_KILLS=1000 kills each more often.
"""

import os
from random import Random

import pytest

from etlrelay.testing.crashes import Simulation
from tests.testing.generated import ROWS, SOURCES, Generated
from tests.web import paged, serving

pytestmark = pytest.mark.timeout(900)

KILLS = int(os.environ.get("ETLRELAY_TEST_KILLS", 2))


def seeds():
    if chosen := os.environ.get("ETLRELAY_TEST_SEEDS"):
        first, _, last = chosen.partition("-")
        return range(int(first), int(last or first) + 1)
    return range(len(SOURCES) if os.environ.get("ETLRELAY_TEST_LONG") else 2)


@pytest.mark.parametrize("seed", seeds())
def test_a_generated_pipeline(seed, launchers, tmp_path, postgres, mysql):
    def some_of(tries):
        """Many shapes with a few kills each find more than one shape with all."""
        return Random(seed).sample(tries, min(KILLS, len(tries)))

    with serving(paged(ROWS, 4)) as service:
        servers = {"postgres": postgres, "mysql": mysql, "http": service.url}
        generated = Generated(seed, tmp_path, servers)
        print(generated.build(tmp_path / "shown"))
        Simulation(launchers, generated.build, generated.read_back, generated.rows).check(some_of)
