"""Made-up, seeded inputs that look like everyday exports.

The orders have quoted text, money, full floats, dates, booleans and gaps. The events are nested.
"""

import csv
import json
import shutil
from datetime import datetime, timedelta
from itertools import chain
from random import Random
from uuid import UUID

from inputs import FOLDER

from etlrelay import FileSink, FileSource

ROWS = 1_000_000
WORDS = "handle with care keep dry ring twice side gate after noon crème größer 大阪 top shelf"
YEAR = 31_000_000  # seconds


def _moment(random):
    return datetime(2024, 1, 1) + timedelta(seconds=random.randrange(YEAR))


def _words(random, most):
    return random.choices(WORDS.split(), k=random.randint(0, most))


def _order(number, random):
    customer, placed = random.randrange(ROWS // 10), _moment(random)
    return {
        "id": number,
        "customer": customer,
        "name": f"Customer {customer}, Ltd",
        "country": random.choice(["BR", "DE", "FR", "JP", "US"]),
        "placed": placed.isoformat(),
        "due": placed.date() + timedelta(days=30),
        "amount": f"{random.randint(1, 499_999) / 100:.2f}",
        "weight": random.uniform(0, 40) if number % 11 else None,
        "quantity": random.randint(1, 19),
        "paid": random.choice(["true", "false"]),
        "note": " ".join(_words(random, 4)) + (', "soon"' if random.random() < 0.25 else ""),
    }


def _event(number, random):
    user = {"id": random.randrange(ROWS // 10), "mobile": number % 3 == 0}
    return {
        "id": str(UUID(int=random.getrandbits(128))),
        "at": _moment(random).isoformat(),
        "kind": random.choice(["view", "cart", "buy"]),
        "user": {**user, "city": random.choice(["Malmö", "Graz", None])},
        "amount": random.randint(1, 499_999) / 100,
        "tags": _words(random, 3),
    }


def _made(name, write):
    if not (path := FOLDER / name).exists():
        FOLDER.mkdir(exist_ok=True)
        with path.with_suffix(".part").open("w", encoding="utf-8", newline="") as file:
            write(file)
        path.with_suffix(".part").rename(path)
    return path


def _repeated(path, times, *, has_header):
    def write(file):
        for copy in range(times):
            with path.open(encoding="utf-8", newline="") as part:
                if has_header and copy:
                    part.readline()
                shutil.copyfileobj(part, file)

    return path if times == 1 else _made(f"{path.stem}-{times}{path.suffix}", write)


def orders_csv(times=1):
    def write(file):
        random = Random(1)
        orders = (_order(number, random).values() for number in range(ROWS))
        csv.writer(file).writerows(chain([_order(0, Random())], orders))

    return _repeated(_made("orders.csv", write), times, has_header=True)


def events_jsonl(times=1):
    def write(file):
        random = Random(1)
        for number in range(ROWS):
            print(json.dumps(_event(number, random), ensure_ascii=False), file=file)

    return _repeated(_made("events.jsonl", write), times, has_header=False)


def orders_parquet(times=1):
    if not (path := FOLDER / f"orders-{times}.parquet").exists():
        (FileSource([orders_csv()] * times) | FileSink(path)).run()
    return path
