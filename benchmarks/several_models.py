"""What one model costs another: gaps in its results, the wait after a crash, and memory.

python -m benchmarks.several_models [gaps] [memory]
"""

import signal
import subprocess
import sys
import time

from agent.models import bundle
from benchmarks.rig import KIT, private_megabytes, results, rig
from benchmarks.swaps import VIDEO, longest_gap
from tests.support import boards
from tests.support.models import colour_classifier, colour_detector
from tests.support.orders import Operator
from tests.support.waiting import wait_for

MODELS = KIT / "models"
SESSION_ALONE = """
import sys, numpy, onnxruntime, psutil
from concurrent.futures import ThreadPoolExecutor
def load(file):
    session = onnxruntime.InferenceSession(file)
    feed = {each.name: numpy.zeros(each.shape, "f") for each in session.get_inputs()}
    list(ThreadPoolExecutor(2).map(lambda _: session.run(None, feed), range(8)))
    memory = psutil.Process().memory_info()
    return session, memory.rss - memory.shared
(first, before), (second, after) = map(load, sys.argv[1:])
print((after - before) / 2**20)
"""


def on_the_cpu(daemon):
    video = VIDEO | {"max_fps": 4}
    daemon.configure(
        model=str(MODELS / "yolox-nano"),
        models={"other": str(MODELS / "yolov5n"), "kind": str(MODELS / "yolo11n-cls")},
        sources={
            "cam": video | {"classify": {"kind": {"model": "kind"}}},
            "yard": video | {"model": "other", "max_fps": 2},
        },
    )
    return MODELS / "yolov8n", None


def on_a_double(daemon, chip):
    folder, classify = daemon.folder, {"kind": {"model": "kind", "min_size": 1}}
    made = [colour_detector(folder / name / "model.onnx") for name in ("other", "update")]
    for onnx in (daemon.model, *made, colour_classifier(folder / "kind" / "model.onnx")):
        boards.add_exports(onnx, [chip])
    daemon.configure(
        models={"other": "other", "kind": "kind"},
        sources={"cam": daemon.source(classify=classify), "yard": daemon.source(model="other")},
    )
    return folder / "update", boards.install(folder / "board", chip)


def gap_during(daemon, action):
    """The longest between two results of `cam`, until one that follows the action."""
    began = time.time()
    action()
    daemon.next_result(source="cam")
    return longest_gap([each for each in results(daemon.heard, began - 1) if "/cam" in each.topic])


def gaps():
    print("| Backend | At rest | Rejected | Too slow | Crash | Hang |\n|---|---|---|---|---|---|")
    for backend in ("onnxruntime", "hailo", "rknn"):
        with rig() as (daemon, _):
            seconds = gaps_on(daemon, backend)
        print(f"| {backend} | {' | '.join(f'{each:.2f} s' for each in seconds)} |")


def gaps_on(daemon, backend):
    update, board = on_a_double(daemon, backend) if backend != "onnxruntime" else on_the_cpu(daemon)
    operator = Operator(daemon, probation=3)
    operator.model = "other"
    bundle.pack(bundle.gather(update), daemon.folder / "packed", "update")
    content = (daemon.folder / "packed").read_bytes()
    status = daemon.start(env=board).status()
    assert [model["backend"] for model in status["models"].values()] == [backend] * 3
    daemon.next_result(lambda result: any("attributes" in each for each in result["detections"]))

    def ends_as(state, content, **terms):
        verdict = operator.install(content, compare=False, **terms)
        assert verdict["state"] == state, verdict

    def bring_down(fault, number):
        time.sleep(3)  # or it could strike during a load, which has a longer limit
        before = daemon.ask("ping")["restarts"]
        if board is None:
            daemon.worker().send_signal(number)
        else:  # in an update, which must be what is blamed
            operator.reached(sent := operator.send(content, compare=False), "probation")
            (daemon.folder / "board" / "fault").write_text(f"{fault}:update")
            assert operator.verdict(sent)["state"] == "rolled_back"
            (daemon.folder / "board" / "fault").write_text("")
        wait_for(lambda: daemon.messages("telemetry")[-1]["restarts"] > before)
        daemon.status()

    actions = [
        lambda: time.sleep(5),
        lambda: ends_as("rejected", operator.pack("junk", {"model.onnx": b"junk"})),
        lambda: ends_as("rolled_back", content, min_fps=100_000),
        lambda: bring_down("crash", signal.SIGSEGV),
        lambda: bring_down("hang", signal.SIGSTOP),
    ]
    return [gap_during(daemon, action) for action in actions]


def memory():
    first, second = (next((MODELS / name).glob("*.onnx")) for name in ("yolov8n", "yolox-nano"))
    used = []
    for yard in ("default", "other"):
        sources = {"cam": VIDEO | {"max_fps": 2}, "yard": VIDEO | {"max_fps": 2, "model": yard}}
        settings = {"model": str(first.parent), "models": {"other": str(second.parent)}}
        with rig(sources=sources, **settings) as (daemon, _):
            daemon.start().next_result(lambda result: result["seq"] > 30, source="yard")
            used.append(sum(private_megabytes(daemon.process)))
    alone = float(subprocess.check_output([sys.executable, "-c", SESSION_ALONE, first, second]))
    print(
        f"Two cameras take {used[0]:.0f} MB on one model, and {used[1]:.0f} MB on two. The second "
        f"session alone takes {alone:.0f} MB, which leaves {used[1] - used[0] - alone:.0f} MB."
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["gaps", "memory"]:
        globals()[name]()
