import io

from PIL import Image


def encode_foreground(rgba: Image.Image) -> bytes:
    buffer = io.BytesIO()
    rgb = rgba.convert("RGB")
    rgb.info.clear()
    rgb.save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return buffer.getvalue()
