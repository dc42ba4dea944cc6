"""Noticing a camera that is blocked, blurred or moved, by the edges that persist in its view."""
