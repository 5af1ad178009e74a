"""Picture files, and their pages as the steps take them."""

from .files import Pages, open_picture
from .levels import DeepPixels
from .picture import UPSIDE_DOWN, Image, Picture, pillow

__all__ = ["UPSIDE_DOWN", "DeepPixels", "Image", "Pages", "Picture", "open_picture", "pillow"]
