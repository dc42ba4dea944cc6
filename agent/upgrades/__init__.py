"""Releases of edge-agent itself: the wheels that bring one, and the launcher that starts it."""
