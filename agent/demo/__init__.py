"""The demo: a generated street, and a small detector that was trained on it."""

from pathlib import Path

DETECTOR = Path(__file__).with_name("detector")


def film_the_street(folder: Path) -> Path:
    """Write a clip of the street that loops smoothly."""
    from agent.demo.scene import Scene

    scene, file = Scene(), folder / "street.mp4"
    scene.write_video(file, scene.period)
    return file
