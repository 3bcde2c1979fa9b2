import hashlib
import os


def sha256_of(path: str | os.PathLike[str]) -> str:
    """hashlib.file_digest, which Python 3.10 lacks."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()
