"""Training an add-on on folders of photos."""
