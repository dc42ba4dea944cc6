"""Printing text that came from a file or a device."""


def printable(text: str) -> str:
    """Replace control characters, so that a device's text cannot steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
