"""Frozen models: loading them, keeping them private, and splitting them."""
