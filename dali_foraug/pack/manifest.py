"""A pack's manifest: JSON that describes every other file and carries its own checksum."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import PackError
from .format import FORMAT_VERSION, MANIFEST_NAME, PARTS, ROW_BY_FORMAT, WORK_FOLDER_NAME

REMEDY = "Copy or stage the pack again, or rebuild it with `dali-foraug pack --overwrite`."
_KIND = "dali-foraug pack"
_COUNTED = ("stored", "reencoded", "resized")
_BLANK_CHECKSUM = "0" * 64


@dataclass(frozen=True)
class FileRecord:
    size: int
    crc32: int


@dataclass(frozen=True)
class ShardRecord:
    size: int
    sha256: str


@dataclass(frozen=True)
class SplitRecord:
    rows: int
    images: int
    index: FileRecord
    keys: FileRecord
    counts: dict[str, dict[str, int]]  # by part: stored, reencoded and resized
    skipped: list[dict[str, str]]  # key, part and reason
    shards: list[ShardRecord]


@dataclass(frozen=True)
class Manifest:
    max_side: int
    classes: list[str]
    splits: dict[str, SplitRecord]
    format: int = FORMAT_VERSION
    copy_of: list[str] = field(default_factory=list)  # fingerprints of the packs it is a row-for-row copy of


def damaged(path: Path, cause: str) -> PackError:
    return PackError(f"{path} is damaged: {cause}. {REMEDY}")


def encode_manifest(manifest: Manifest) -> bytes:
    fields = {"kind": _KIND, "format": manifest.format, "checksum": _BLANK_CHECKSUM, **asdict(manifest)}
    blank = json.dumps(fields, indent=1).encode() + b"\n"
    return blank.replace(_BLANK_CHECKSUM.encode(), hashlib.sha256(blank).hexdigest().encode(), 1)


def decode_manifest(data: bytes | None, folder: Path) -> tuple[Manifest, str]:
    """Returns the manifest and its checksum, which covers the whole pack through the checksums that it lists."""
    path = folder / MANIFEST_NAME
    if data is None or (_KIND.encode() not in data and not any(folder.glob("*-index.npy"))):
        raise _not_a_pack(folder)
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT_VERSION:
            raise PackError(
                f"{folder} is in pack format {fields['format']}, which is newer than this release reads "
                f"({FORMAT_VERSION}). Upgrade dali-foraug."
            )
        checksum = fields["checksum"]
        if hashlib.sha256(data.replace(checksum.encode(), _BLANK_CHECKSUM.encode(), 1)).hexdigest() != checksum:
            raise damaged(path, "its checksum does not match")
        splits = {name: _split_record(name, split) for name, split in fields["splits"].items()}
        classes = [_text(name) for name in fields["classes"]]
        if not splits:
            raise damaged(path, "it has no split")
        if _count(fields["format"]) not in ROW_BY_FORMAT:
            raise damaged(path, f"there is no format {fields['format']}")
        copy_of = [_text(fingerprint) for fingerprint in fields.get("copy_of", [])]
        return Manifest(int(fields["max_side"]), classes, splits, fields["format"], copy_of), checksum
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, "it is not the JSON of a manifest") from error


def is_pack(folder: Path) -> bool:
    return (folder / MANIFEST_NAME).exists() and any(folder.glob("*-index.npy"))


def _split_record(name: str, fields: dict) -> SplitRecord:
    record = SplitRecord(
        rows=_count(fields["rows"]),
        images=_count(fields["images"]),
        index=FileRecord(_count(fields["index"]["size"]), _count(fields["index"]["crc32"])),
        keys=FileRecord(_count(fields["keys"]["size"]), _count(fields["keys"]["crc32"])),
        counts={part: {what: _count(fields["counts"][part][what]) for what in _COUNTED} for part in PARTS},
        skipped=[{what: _text(bad[what]) for what in ("key", "part", "reason")} for bad in fields["skipped"]],
        shards=[ShardRecord(_count(shard["size"]), _text(shard["sha256"])) for shard in fields["shards"]],
    )
    # The name becomes part of file names.
    if not re.fullmatch(r"[a-z]+", name) or not record.shards or not 0 <= record.images <= record.rows > 0:
        raise ValueError(name)
    return record


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise ValueError("not a count")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("not a text")
    return value


def _not_a_pack(folder: Path) -> PackError:
    if not folder.exists():
        return PackError(f"{folder} does not exist. Check the path, or make a pack: dali-foraug pack SOURCE {folder}")
    if (folder / WORK_FOLDER_NAME).is_dir():
        return PackError(f"{folder} is an unfinished pack. Run the same `dali-foraug pack` command again to finish it.")
    if folder.is_file():
        if (folder.parent / MANIFEST_NAME).exists():
            return PackError(f"{folder} is one file of a pack. Give the whole folder, {folder.parent}.")
        return PackError(
            f"{folder} is a file, and a pack is a folder. Make one from the folder that holds the images or "
            "ForNet's zips: dali-foraug pack SOURCE PACK"
        )
    if any(folder.glob("*-index.npy")):
        return PackError(f"{folder / MANIFEST_NAME} is missing. {REMEDY}")
    names = [name.lower() for name in os.listdir(folder)]
    if any(name.startswith(("foregrounds", "fg_bg_ratios")) for name in names) or any(folder.glob("*/foregrounds")):
        return PackError(
            f"{folder} holds ForNet's files and is not a pack. Pack it first: "
            f"dali-foraug pack {folder} PACK --originals IMAGEFOLDER"
        )
    return PackError(f"{folder} is not a pack. If it is an ImageFolder, pack it first: dali-foraug pack {folder} PACK")
