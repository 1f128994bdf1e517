"""Files, devices, processes and settings: what knows nothing of restoration."""
