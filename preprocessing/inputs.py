"""Reads what a photo is cut from, with the checksums that tell a later run whether any of it has changed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dali_foraug._cutouts.currency import kept_mask_path
from dali_foraug._cutouts.fingerprints import fingerprint
from dali_foraug._cutouts.journal import FAILED, Entry
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage
from dali_foraug._support.messages import first_line

from .annotations.kept_masks import read_kept_mask
from .annotations.sources import Annotations
from .masks import Trimap
from .output import Output, fits_a_file_name
from .photos import ReadPhoto, read_photo, shrunk_size
from .pipeline import Failed, NothingFound, Subject
from .reruns import Orientation
from .stages import Concept

Given = np.ndarray | Trimap | Failed | None


@dataclass(frozen=True)
class Inputs:
    """Any thread may call its methods."""

    output: Output
    max_side: int
    orientation: Orientation
    concepts: Mapping[str, Concept]
    annotations: Annotations | None

    def read(self, photo: Photo, earlier: Entry | None) -> tuple[Subject | Failed | NothingFound, Entry]:
        """Returns the pipeline's input or the reason for none, and an entry that lacks only the outcome."""
        entry = Entry(FAILED, sideways=False, prompts=self.output.prompt_sums[photo.class_name])
        if not fits_a_file_name(photo):
            return Failed("its name leaves no room for .WEBP. Shorten it"), entry
        entry = self.output.located(entry, photo, fingerprint(photo.path))
        if earlier and self.output.is_retry:
            entry = entry._replace(annotation=earlier.annotation, source=earlier.source)
        if earlier and earlier.is_edited:
            entry = entry._replace(mask=fingerprint(kept_mask_path(self.output.path, photo.key)), is_edited=True)
        try:
            read = read_photo(photo, self.max_side, self.orientation.upright)
        except Exception as error:  # one damaged file must not end a run of days
            return _failure(error), entry._replace(is_lasting=type(error) is BadImage)
        entry = entry._replace(size=read.full_size, turn=read.turn, sideways=read.sideways)
        given, entry = self.annotate(photo, entry)
        if entry.is_edited:
            try:
                given = read_kept_mask(self.output.path, read)
            except BadImage as error:
                given = _failure(error)
        if isinstance(given, Failed):
            return given, entry._replace(is_lasting=True)
        if self.annotations and given is None:
            return NothingFound(f"{self.annotations.source} has no object for it"), entry
        given, border = given if isinstance(given, Trimap) else (given, None)
        return Subject(read.image, self.concepts[photo.class_name], given, border, entry.is_edited), entry

    def annotate(self, photo: Photo, entry: Entry) -> tuple[Given, Entry]:
        """Returns the photo's annotation, and the entry with its checksum. The entry stands in for the photo's file."""
        if not (self.annotations and entry.size):
            return None, entry
        blank = Image.new("RGB", shrunk_size(entry.size, self.max_side))
        checksum = entry.content.checksum if entry.content else None
        read = ReadPhoto(
            photo, blank, entry.size, bool(entry.sideways), entry.turn, self.orientation.is_chosen, checksum
        )
        given: Given
        try:
            given = self.annotations.read(read)
        except Exception as error:
            given = _failure(error)
        if self.output.is_retry:
            return given, entry._replace(rescue=checksum_of(given))
        source = self.output.relative(self.annotations.source) if photo.key in self.annotations.keys else ""
        return given, entry._replace(annotation=checksum_of(given), source=source)


def checksum_of(given: Given) -> str:
    """Sums what a source yields and not its file, so one rule serves all formats, and a file of many photos."""
    if given is None or isinstance(given, Failed):
        data = repr(given).encode()
    else:
        values = np.asarray(given)
        data = repr(values.shape).encode() + (np.packbits(values) if values.dtype == bool else values).tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


def _failure(error: Exception) -> Failed:
    return Failed(str(error) if isinstance(error, BadImage) else first_line(error))  # ours ends with the remedy
