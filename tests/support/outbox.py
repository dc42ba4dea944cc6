"""Looking into an outbox."""

import contextlib
import shutil
import sqlite3


def everything(outbox):
    """All that it has not yet handed out, oldest first."""
    outbox.states()  # which opens it
    found = {}
    while outbox.unread:
        found |= outbox.take(min(outbox.unread))
    return [found[number] for number in sorted(found)]


def saved_events(daemon, scratch):
    """Counted in a copy, as the daemon holds the lock."""
    for stale in scratch.glob("outbox.db*"):  # An old journal would undo the new copy.
        stale.unlink()
    for file in daemon.state_dir.glob("outbox.db*"):
        with contextlib.suppress(FileNotFoundError):  # A new file has a journal for a moment.
            shutil.copy(file, scratch)
    database = sqlite3.connect(scratch / "outbox.db")
    with contextlib.closing(database), contextlib.suppress(sqlite3.Error):
        return database.execute("SELECT count(*) FROM events").fetchone()[0]
    return 0
