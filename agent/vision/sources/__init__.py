"""Getting frames from cameras, streams and files."""
