"""examples/orders.py, over three nights with changes, removed lines, a 429 and a kill."""

import os
import runpy
import signal
from itertools import count
from pathlib import Path
from random import Random

from etlrelay.core.commit import watcher
from etlrelay.testing.processes import Program
from tests.testing.generated import rows_of_table
from tests.web import paged, serving

EXAMPLE = str(Path(__file__).parents[2] / "examples/orders.py")


def orders_job(service, database, is_killed):
    if is_killed:
        turns, watch = count(), watcher.get()

        def dying(step, *details):
            watch(step, *details)
            if step == "commit" and next(turns) == 3:
                os.kill(os.getpid(), signal.SIGKILL)

        watcher.set(dying)
    return runpy.run_path(EXAMPLE)["job"](service, database)


def test_the_tables_equal_the_service(launchers, postgres):
    chance, orders, requests = Random(26), {}, count()

    def change(ids, night):
        for id_ in ids:
            items = chance.sample(["tea", "jam", "rye", "oil"], chance.randrange(4))
            lines = [{"item": item, "quantity": chance.randrange(1, 9)} for item in items]
            version = night * 10 + id_ % 3  # with ties
            orders[id_] = {"id": id_, "status": f"night {night}", "version": version, "lines": lines}

    def answer(request):
        if next(requests) % 5 == 2:
            return 429, {"Retry-After": 0}, {}
        since = int(request.params.get("since", 0))
        newest_first = sorted(orders.values(), key=lambda order: -order["version"])
        return paged([o for o in newest_first if o["version"] >= since], 7, f"&since={since}")(request)

    def run(is_killed=False):
        program = Program(launchers, lambda _: orders_job(url, postgres, is_killed), rows=4)
        return program.run(folder, 0).error

    runpy.run_path(EXAMPLE)["create_tables"](postgres)
    with serving(answer) as service:
        url, folder = service.url, launchers.new_folder()
        for night in 1, 2, 3:
            change(chance.sample(range(30), 20), night)
            if night == 2:
                assert "with the code -9" in run(is_killed=True)
            assert run() is None
            stored = {row["id"]: row | {"lines": []} for row in rows_of_table(postgres, "orders")}
            for line in rows_of_table(postgres, "lines"):
                stored[line.pop("order_id")]["lines"].append(line)
            for order in (*stored.values(), *orders.values()):
                order["lines"].sort(key=lambda line: line["item"])
            assert stored == orders
