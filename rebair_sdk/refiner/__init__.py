"""The add-on: the only weights that are trained."""
