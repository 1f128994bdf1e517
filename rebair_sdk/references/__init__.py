"""Holding references, choosing among them, and placing them on tiles."""
