"""edge-agent: camera to model to MQTT, for boards that nobody can walk to."""

__version__ = "0.3.0"
