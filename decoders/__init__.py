"""What output tensors mean: pure functions of arrays, for any device."""

BOX_TASKS = ("detect", "segment", "pose", "obb")
