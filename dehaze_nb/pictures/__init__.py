"""Picture files in and out."""

from .io import find_pictures, read_picture, read_rgb, write_picture, write_rgb

__all__ = ["find_pictures", "read_picture", "read_rgb", "write_picture", "write_rgb"]
