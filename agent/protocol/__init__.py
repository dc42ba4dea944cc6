"""What passes over the broker, and between the supervisor and the worker."""
