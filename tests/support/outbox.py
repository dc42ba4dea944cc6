"""Looking into the outbox of a daemon that is running."""

import contextlib
import shutil
import sqlite3


def saved_events(daemon, scratch):
    """Counted in a copy, as the daemon holds the lock."""
    for file in daemon.state_dir.glob("outbox.db*"):
        shutil.copy(file, scratch)
    database = sqlite3.connect(scratch / "outbox.db")
    with contextlib.closing(database), contextlib.suppress(sqlite3.Error):
        return database.execute("SELECT count(*) FROM events").fetchone()[0]
    return 0
