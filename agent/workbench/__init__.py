"""What runs a model with no daemon: predicting, measuring and optimising."""

import agent.vision  # noqa: F401 (it limits the libraries' threads before they load)
