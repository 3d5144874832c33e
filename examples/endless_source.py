"""Store a stream that never ends, and stop cleanly on Ctrl-C, or here after a second."""

import shutil
import signal
import threading
import time
from itertools import count
from pathlib import Path

from etlrelay import Checkpoint, FileSource, FolderSink, Summary, source

OUTPUT = Path("output/readings")


def sensor():
    for number in count():
        yield {"reading": number, "at": time.time()}
        time.sleep(0.01)


shutil.rmtree(OUTPUT, ignore_errors=True)
checkpoint = Checkpoint(None, seconds=0.3)
signal.signal(signal.SIGINT, lambda *_: checkpoint.stop())
threading.Timer(1, checkpoint.stop).start()

job = source(sensor) | FolderSink(OUTPUT, mode="append")
job.run(checkpoint=checkpoint, summary=(summary := Summary()))
stored = len(FileSource(OUTPUT).to_batch()) if summary.read else 0
print(summary, f"Stopped, with every reading stored: {stored == summary.read}", sep="\n")
