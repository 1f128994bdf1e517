"""Finding where each pixel of an image lies in a reference."""
