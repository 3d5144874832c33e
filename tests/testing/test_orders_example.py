"""examples/orders.py, over three nights with changes, removed lines, a 429 and a kill."""

import runpy
from itertools import count
from pathlib import Path
from random import Random

from etlrelay.testing.doomed import Moment
from etlrelay.testing.processes import Program
from tests.testing.generated import rows_of_table
from tests.web import paged, serving

EXAMPLE = str(Path(__file__).parents[2] / "examples/orders.py")


def orders_job(service, database):
    return runpy.run_path(EXAMPLE)["job"](service, database)


def test_the_tables_equal_the_service(launchers, postgres):
    chance, orders, requests = Random(26), {}, count()

    def change(ids, night):
        for id_ in ids:
            items = chance.sample(["tea", "jam", "rye", "oil"], chance.randrange(4))
            lines = [{"item": item, "quantity": chance.randrange(1, 9)} for item in items]
            version = night * 10 + id_ % 3  # with ties
            orders[id_] = {
                "id": id_,
                "status": f"night {night}",
                "version": version,
                "lines": lines,
            }

    def answer(request):
        if next(requests) % 5 == 2:
            return 429, {"Retry-After": 0}, {}
        since = int(request.params.get("since", 0))
        newest_first = sorted(orders.values(), key=lambda order: -order["version"])
        return paged([o for o in newest_first if o["version"] >= since], 7, f"&since={since}")(
            request
        )

    runpy.run_path(EXAMPLE)["create_tables"](postgres)
    with serving(answer) as service:
        url, folder, last = service.url, launchers.new_folder(), 0
        program = Program(launchers, lambda _: orders_job(url, postgres), rows=4)
        for night in 1, 2, 3:
            change(chance.sample(range(30), 20), night)
            if night == 2:
                assert program.run(folder, 1, Moment("commit", last + 2, 1)).was_killed
            life = program.run(folder, 0)
            assert life.error is None
            last = max(moment.segment for moment in life.moments)
            stored = {row["id"]: row | {"lines": []} for row in rows_of_table(postgres, "orders")}
            for line in rows_of_table(postgres, "lines"):
                stored[line.pop("order_id")]["lines"].append(line)
            for order in (*stored.values(), *orders.values()):
                order["lines"].sort(key=lambda line: line["item"])
            assert stored == orders
