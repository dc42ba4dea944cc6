"""The peer doing our job, as its documentation shows. This runs in the peer's own venv.

python peer_loop.py MODEL SOURCE PORT
"""

import json
import sys

import paho.mqtt.client as paho
from ultralytics import YOLO

model, source, port = sys.argv[1:]
client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", int(port))
client.loop_start()
network = YOLO(model)
while True:
    for result in network.predict(source, stream=True, verbose=False):
        client.publish("edge/d1/detections/cam", json.dumps({"detections": result.summary()}))
