# Settings of edge-agent. Reload the service after a change; if they are wrong, the old ones stay.
# Relative paths start at this folder. The service cannot see /home, /root or /tmp.

# The default is the host name and a mark of the hardware, which differs between cloned cards.
#device_id: gate-1
#group: entrances

mqtt:
  url: mqtt://localhost:1883  # mqtts://host:8883 is encrypted
  #username: gate-1
  #password_file: password

# A model directory or file, or a name that `edge-agent model pull` knows.
#model: /opt/models/yolov8n

#detect: {conf: 0.25, classes: [person, car]}

sources:
  #door:
    #url: rtsp://camera/stream  # or 0, /dev/v4l/by-id/..., picamera:0
    #max_fps: 10

#memory: {budget_mb: 400}

# With no key, nothing can be changed from afar. `edge-agent commission` writes all this for a fleet.
#updates:
  #trusted_keys: [fleet.pub]  # They sign models, and what the next two lines allow.
  #settings: true
  #access: true  # the keys, the broker and its login
  #upgrade_keys: [release.pub]  # They sign releases of edge-agent.
  #recovery_keys: [safe.pub]  # They replace keys that are lost or stolen.
  #locked: []  # By default, pictures cannot be turned on from afar.
