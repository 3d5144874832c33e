"""An example plug-in, which keeps notes in SQLite and reads and writes `.ini` files."""

from etlrelay_notes.ini import register
from etlrelay_notes.notes import NoteSink, NoteSource

__all__ = ["NoteSink", "NoteSource", "register"]
