"""Runs one contender once, and prints its seconds, peak memory and result as JSON."""

import sys
import time


def peak_megabytes():
    # Not getrusage, whose figure a process inherits from its parent.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    contender = getattr(__import__(f"jobs.{module}", fromlist=[function]), function)
    started = time.perf_counter()
    result = contender(*sys.argv[2:])
    seconds = time.perf_counter() - started

    import json

    print(json.dumps([seconds, peak_megabytes(), result]))
