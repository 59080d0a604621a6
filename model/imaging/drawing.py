"""Detections drawn on their image."""

from PIL import Image, ImageDraw, ImageFont

from frcnn.model.results import Result


def draw(image: Image.Image, result: Result) -> Image.Image:
    """A copy of the upright image with labelled boxes, over any proposals in white."""
    canvas = image.copy()
    pen, line = ImageDraw.Draw(canvas, "RGBA"), max(2, max(image.size) // 300)
    font = ImageFont.load_default(7 * line)
    for proposal in result.proposals or ():
        pen.rectangle(proposal.box.corners, outline=(255, 255, 255, 110), width=line // 2)
    for detection in reversed(result.detections):
        box, text = detection.box, f"{detection.label} {detection.score:.2f}"
        colour = f"hsl({detection.class_id * 137 % 360}, 90%, 65%)"
        pen.rectangle(box.corners, outline=colour, width=line)
        *_, width, height = pen.textbbox((2 * line, line), text, font)
        left, top = max(0, min(box.xmin, image.width - width)), max(0, box.ymin - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top), text, "black", font)
    return canvas
