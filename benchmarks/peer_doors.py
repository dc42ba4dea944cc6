"""The peer counting at doors, with a thread and a model for each, as its documentation shows.

python peer_doors.py MODEL PORT URL ...     This runs in the peer's own venv.
"""

import json
import sys
import threading

import paho.mqtt.client as paho
from ultralytics import YOLO

LINE = 0.7
model, port, *urls = sys.argv[1:]
client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", int(port))
client.loop_start()


def count(door, url):
    sides = {}
    results = YOLO(model).track(url, stream=True, classes=[0], verbose=False)
    for number, result in enumerate(results):
        if number == 0:
            client.publish(f"edge/d1/counts/door{door}", "{}")
        if result.boxes.is_track:
            for track, x in zip(result.boxes.id.tolist(), result.boxes.xywhn[:, 0], strict=True):
                side = bool(x > LINE)
                if sides.setdefault(track, side) != side:
                    sides[track] = side
                    event = {"type": "line_cross", "direction": "out" if side else "in"}
                    client.publish(f"edge/d1/events/door{door}", json.dumps(event))


for arguments in enumerate(urls):
    threading.Thread(target=count, args=arguments).start()
