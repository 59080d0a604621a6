"""Which way up a stored image is shown."""

import struct

from PIL import ExifTags, Image

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""For each of EXIF's orientations, what undoes it."""
SIDEWAYS = (5, 6, 7, 8)


def orientation_of(image: Image.Image) -> int:
    """EXIF's number, from 1 to 8. Ask a TIFF after loading, when Pillow has turned it itself."""
    try:
        # A PNG's own `getexif` would decode the pixels to look for chunks after them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore broken EXIF too.
        return 1
    return orientation if orientation in UPRIGHT else 1
