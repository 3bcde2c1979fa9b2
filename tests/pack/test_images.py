import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter, ImageOps

from dali_foraug._packing.conversion.encoding import BadImage, convert
from dali_foraug.demo import ORIGINALS
from dali_foraug.pack.masks import decode_mask, encode_mask
from tests.pack.pictures import cutout, decode, encode, photo, psnr

PHOTO = photo(size=(97, 65))
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (65, 97, 3), np.uint8))
ROTATED = Image.Exif()
ROTATED[0x0112] = 6


def with_sampling(jpeg, factors):
    place = jpeg.index(b"\xff\xc0") + 11
    return jpeg[:place] + bytes([factors]) + jpeg[place + 1 :]


KEPT = {
    "4:2:0": encode(PHOTO),
    "4:2:2": encode(PHOTO, subsampling=1),
    "4:4:4": encode(PHOTO, subsampling=0, optimize=True),
    "grey": encode(PHOTO.convert("L")),
    "mid-grey": encode(Image.new("RGB", (40, 40), (128, 128, 128))),
    "restart markers": encode(PHOTO, restart_marker_blocks=2),
    "one pixel": encode(photo(size=(1, 1))),
}
REENCODED = {
    "progressive": encode(PHOTO, progressive=True),
    "progressive, EXIF-rotated": encode(PHOTO, progressive=True, exif=ROTATED),
    "CMYK": encode(PHOTO.convert("CMYK")),
    "RGB colour space": encode(PHOTO, keep_rgb=True),
    "4:4:0": with_sampling(encode(photo(size=(16, 16)), subsampling=1), 0x12),
    "multi-picture": encode(PHOTO, "MPO", save_all=True, append_images=[NOISE]),
    "cut short and closed": encode(PHOTO, quality=100)[:1200] + b"\xff\xd9",
    "restart marker out of turn": KEPT["restart markers"].replace(b"\xff\xd1", b"\xff\xd5", 1),
    "coefficients that overflow": encode(Image.new("L", (8, 8), 255), quality=100).replace(b"\1" * 64, b"\x40" * 64),
    "PNG": encode(PHOTO, "PNG"),
    "palette PNG": encode(PHOTO.quantize(), "PNG", transparency=3),
    "grey and alpha PNG": encode(cutout().convert("LA"), "PNG"),
    "one-bit PNG": encode(Image.new("1", (9, 9), 1), "PNG"),
    "WebP": encode(PHOTO, "WEBP"),
    "BMP": encode(PHOTO, "BMP"),
    "TIFF": encode(PHOTO, "TIFF", compression="tiff_lzw"),
    "PPM": encode(PHOTO, "PPM"),
    "GIF": encode(PHOTO, "GIF"),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_plain_jpeg_keeps_its_bytes(name):
    converted = convert(KEPT[name], "original", 1024)
    assert (converted.jpeg, converted.reencoded) == (KEPT[name], False)


def test_bytes_after_a_jpegs_end_are_dropped_without_loss():
    assert convert(KEPT["4:2:0"] + b"a video", "original", 1024).jpeg == KEPT["4:2:0"]


@pytest.mark.parametrize("name", REENCODED)
def test_anything_else_becomes_a_plain_jpeg_of_pillows_pixels(name):
    converted = convert(REENCODED[name], "background", 1024)
    assert converted.reencoded
    assert not convert(converted.jpeg, "background", 1024).reencoded
    assert psnr(decode(converted.jpeg), decode(REENCODED[name])) > 40


def test_dali_and_pillow_decode_what_is_stored_alike():
    dali = pytest.importorskip("nvidia.dali")
    jpegs = [convert(data, "original", 1024).jpeg for data in (KEPT | REENCODED).values()]
    jpegs += [
        convert(encode(image, "PNG"), "foreground", 1024).jpeg for image in (cutout(), NOISE, cutout(size=(1, 9)))
    ]

    @dali.pipeline_def(batch_size=len(jpegs), num_threads=1, device_id=None)
    def pipeline():
        files = dali.fn.external_source(lambda: [np.frombuffer(jpeg, np.uint8) for jpeg in jpegs])
        return dali.fn.decoders.image(files, output_type=dali.types.RGB, adjust_orientation=False)

    (images,) = pipeline().run()
    for jpeg, image in zip(jpegs, images, strict=True):
        np.testing.assert_array_equal(np.array(image), decode(jpeg))


@pytest.mark.parametrize(
    ("value", "format", "level"),
    [(np.uint16(value), format, value >> 8) for value in (0, 4096, 16383, 60000) for format in ("PNG", "TIFF")]
    + [(np.float32(0.2), "TIFF", 51), (np.float32(1.01), "TIFF", 255)],
)
def test_deep_grey_is_scaled_by_its_type_and_not_by_its_content(value, format, level):
    converted = convert(encode(Image.fromarray(np.full((16, 16), value)), format), "original", 1024)
    assert set(decode(converted.jpeg).flat) == {level}


@pytest.mark.parametrize("value", [np.uint16(255), np.uint16(4095), np.float32(0.01)])
def test_deep_grey_that_would_be_black_is_refused(value):
    with pytest.raises(BadImage, match="Stretch them"):
        convert(encode(Image.fromarray(np.full((4, 4), value)), "TIFF"), "original", 1024)


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


@pytest.mark.parametrize("name", KEPT)
def test_metadata_is_dropped_and_every_other_byte_is_kept(name):
    clean = KEPT[name]
    secrets = b"".join(segment(marker, b"SECRET") for marker in (*range(0xE0, 0xF0), 0xFE))
    scan = clean.index(b"\xff\xda")
    converted = convert(clean[:2] + secrets + clean[2:scan] + secrets + clean[scan:] + b"SECRET", "original", 1024)
    assert converted == convert(clean, "original", 1024) and converted.jpeg == clean


@pytest.mark.parametrize("part", ["original", "foreground"])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"keep_rgb": True}, {"format": "PNG"}, {"format": "WEBP"}], ids=str
)
def test_no_way_of_converting_keeps_the_place(part, options):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[18] = "SECRET"
    data = encode(PHOTO, exif=exif.tobytes(), comment="SECRET", xmp=b"SECRET", icc_profile=b"SECRET", **options)
    converted = convert(data, part, 1024)
    assert b"SECRET" in data and b"SECRET" not in converted.jpeg
    assert converted.jpeg == convert(encode(PHOTO, **options), part, 1024).jpeg


def test_floats_far_beyond_white_are_refused():
    with pytest.raises(BadImage, match="reach 200, where white is 1"):
        convert(encode(Image.fromarray(np.full((4, 4), np.float32(200))), "TIFF"), "original", 1024)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1"])
def test_a_lossless_photo_keeps_45_db(mode):
    for source in NOISE, *(Image.open(path).resize((32, 32)) for path in ORIGINALS.glob("train/*/*")):
        png = encode(source.convert(mode), "PNG")
        assert psnr(decode(convert(png, "original", 1024).jpeg), decode(png)) >= 45


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_upright_turns_a_photo_as_pillow_does(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(PHOTO, format, exif=exif)
    stored, upright = convert(data, "original", 1024), convert(data, "original", 1024, upright=True)
    assert stored.size == PHOTO.size and psnr(decode(stored.jpeg), decode(data)) > 40
    assert psnr(decode(upright.jpeg), np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))) > 40
    assert not any(Image.open(io.BytesIO(each.jpeg)).getexif() for each in (stored, upright))


@pytest.mark.parametrize(("size", "expected"), [((200, 100), (50, 25)), ((1, 400), (1, 50)), ((50, 50), (50, 50))])
@pytest.mark.parametrize(("part", "format"), [("original", "JPEG"), ("foreground", "PNG")])
def test_the_longer_side_is_limited(size, expected, part, format):
    converted = convert(encode(photo(size=size), format), part, 50)
    assert (converted.size, converted.source_size) == (expected, size)
    assert decode(converted.jpeg).shape[1::-1] == expected


def soft_cutout():
    image = cutout(size=(61, 45))
    image.putalpha(image.getchannel("A").filter(ImageFilter.GaussianBlur(3)))
    return image


FOREGROUNDS = {
    "lossy WebP": encode(cutout(size=(61, 45)), "WEBP"),
    "soft alpha": encode(soft_cutout(), "PNG"),
    "opaque WebP": encode(PHOTO, "WEBP"),
    "JPEG": encode(PHOTO),
    "palette": encode(cutout().quantize(), "PNG"),
    "grey and alpha": encode(cutout().convert("LA"), "PNG"),
    "noise": encode(NOISE, "PNG"),
    "one column": encode(photo(size=(1, 33)), "PNG"),
}


@pytest.mark.parametrize("name", FOREGROUNDS)
def test_a_foreground_has_its_exact_mask_and_close_colours(name):
    source = np.asarray(Image.open(io.BytesIO(FOREGROUNDS[name])).convert("RGBA"))
    converted = convert(FOREGROUNDS[name], "foreground", 1024)
    alpha = source[..., 3]
    np.testing.assert_array_equal(decode_mask(converted.mask, *alpha.shape), alpha)
    assert converted.mean_alpha == pytest.approx(alpha.mean() / 255)
    assert psnr(decode(converted.jpeg)[alpha > 0], source[alpha > 0][:, :3]) >= 40
    assert not convert(converted.jpeg, "original", 1024).reencoded


def test_hidden_pixels_do_not_reach_the_jpeg():
    first = cutout(size=NOISE.size)
    second = Image.composite(first.convert("RGB"), NOISE, first.getchannel("A"))
    second.putalpha(first.getchannel("A"))
    assert convert(encode(first, "PNG"), "foreground", 1024) == convert(encode(second, "PNG"), "foreground", 1024)


def test_an_empty_mask_is_allowed():
    converted = convert(encode(Image.new("RGBA", (5, 3)), "PNG"), "foreground", 1024)
    assert converted.mean_alpha == 0
    assert not decode_mask(converted.mask, 3, 5).any()


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_masks_survive_their_encoding(alpha):
    np.testing.assert_array_equal(decode_mask(encode_mask(alpha), *alpha.shape), alpha)


@pytest.mark.parametrize("part", ["original", "foreground"])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not Found</html>", "not an image"),
        (encode(NOISE)[:2000], "truncated"),
        (encode(NOISE)[:100], "damaged"),
        (encode(NOISE, "PNG")[:2000], "truncated"),
        (encode(NOISE, "WEBP")[:2000], "damaged"),
    ],
    ids=range(6),
)
def test_damaged_files_are_refused(data, reason, part):
    with pytest.raises(BadImage, match=reason):
        convert(data, part, 1024)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(11_000, 10_000), (60_000, 60_000), (65_501, 1)])
def test_huge_images_are_refused_from_the_header_alone(size):
    png = encode(PHOTO, "PNG")
    header = png[12:16] + struct.pack(">II", *size) + png[24:29]
    with pytest.raises(BadImage, match="past the limit of 100 million pixels"):
        convert(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "original", 1024)
