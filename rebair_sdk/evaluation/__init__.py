"""Measuring the wrapped model against its bare backbone."""
