"""How far line counts lie from people's labels, on the kit's recorded detections.

python -m benchmarks.counting [--leave-one-out]

The error is the sum of |counted - true| over lines and directions, as a share of the true
crossings. With `--leave-one-out`, each scene is counted with the constants that suit the other
scenes best. That takes some minutes, and also shows which values those scenes chose.
"""

import sys
from collections import Counter
from contextlib import ExitStack
from math import inf
from unittest import mock

from agent.vision.tracking import anchors, lines, tracker
from benchmarks.labelled_scenes import recordings

RATES = (None, 5, 2, 1)

# The values to try beside the present one. Where a rule can be turned off, the first does that.
OTHER_VALUES = {
    (tracker, "JITTER"): (0.07, 0.15),
    (tracker, "FIRST_SPEED"): (1.5, 2),
    (tracker, "ACCELERATION"): (0.25, 0.6),
    (tracker, "RESIZE"): ((0.25, 0.15), (0.5, 0.3)),
    (tracker, "GATE"): (3, 5),
    (tracker, "MAX_UNSEEN"): (2, 4),
    (tracker, "MAX_JUMP"): (inf, 2),
    (tracker, "TAILS"): (1e6, 4),
    (tracker, "PENALTY"): (0, 4),
    (tracker, "STAYED"): (1, 0.7),
    (tracker, "PARTLY_HIDDEN"): (0,),
    (tracker, "MAX_RECOVERY_COST"): (inf, 8, 11),
    (tracker, "MAX_REDUNDANCY"): (1, 0.5),
    (tracker, "MAX_FIRST_REDUNDANCY"): (1, 0.25),
    (tracker, "GROWTH"): (1e6, 0.5),
    (tracker, "PERSPECTIVE"): (0, 0.5),
    (tracker, "BORDER"): (-1,),
    (lines, "FAR"): (inf, 2.5),
    (lines, "UNSEEN_STRIDES"): (0, 1),
    (anchors, "MARGIN"): (0.1, 0.3),
}


def excess(scene, constants):
    """Count a scene with these constants. Return counted - true, by rate, line and direction."""
    result = Counter()
    with ExitStack() as stack:
        for (module, name), value in constants.items():
            stack.enter_context(mock.patch.object(module, name, value))
        for recording in scene:
            for rate in RATES:
                counted = recording.counted(rate)
                for key in counted.keys() | recording.true.keys():
                    (kind, _), _ = key
                    result[kind, rate, recording, key] = counted[key] - recording.true[key]
    return result


def error(scene, constants):
    true = len(RATES) * sum(recording.true.total() for recording in scene)
    return sum(map(abs, excess(scene, constants).values())) / true


def chosen_without_each(scenes):
    """For each scene, choose one constant at a time by its mean error on the other scenes."""
    chosen = {name: {} for name in scenes}
    present = {name: error(scene, {}) for name, scene in scenes.items()}
    for constant, values in OTHER_VALUES.items():
        errors = {getattr(*constant): present}
        for value in values:
            errors[value] = {name: error(each, {constant: value}) for name, each in scenes.items()}
            changes = " ".join(f"{errors[value][name] - present[name]:+.3f}" for name in scenes)
            print(f"{constant[1]} = {value} changes each scene's error by {changes}", flush=True)
        for name in scenes:
            others = {value: sum(each.values()) - each[name] for value, each in errors.items()}
            chosen[name][constant] = min(others, key=others.get)
        print("  chosen:", *(chosen[name][constant] for name in scenes))
    return chosen


def main():
    scenes, true, wrong, net = {}, Counter(), Counter(), Counter()
    for recording in recordings():
        scenes.setdefault(recording.scene, []).append(recording)
        for ((kind, _), _), count in recording.true.items():
            true[kind] += count
    chosen = chosen_without_each(scenes) if "--leave-one-out" in sys.argv else {}
    for name, scene in scenes.items():
        for (kind, rate, *_), count in excess(scene, chosen.get(name, {})).items():
            net[kind, rate] += count
            wrong[kind, rate] += abs(count)
    for kind in true:
        for rate in RATES:
            error, total = wrong[kind, rate] / true[kind], net[kind, rate] / true[kind]
            shares = f"error {error:.3f}, total {total:+.1%}"
            print(f"{true[kind]:,} crossings of {kind} lines, rate {rate or 'full'}: {shares}")


if __name__ == "__main__":
    main()
