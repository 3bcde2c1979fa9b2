"""The bundled photos, for commands that run without any data from the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .pack import write_pack

FORNET = Path(__file__).with_name("demo_data") / "fornet"
ORIGINALS = FORNET.with_name("originals")


@contextmanager
def demo_pack() -> Iterator[Path]:
    with TemporaryDirectory(prefix="dali-foraug-") as folder:
        yield write_pack(FORNET, Path(folder, "demo.pack"), originals=ORIGINALS).path
