"""Printing text that came from a file or a device."""


def printable(text: str) -> str:
    """So that it cannot steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
