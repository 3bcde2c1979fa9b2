"""Runs the manual's Python blocks as they are printed."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def run_blocks(page, heading, names):
    """Runs the blocks under a heading with `names` as their globals, and returns those."""
    sections = re.split(r"^#+ ", (DOCS / page).read_text(), flags=re.MULTILINE)
    (section,) = (each for each in sections if each.startswith(heading))
    blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    exec("\n".join(blocks), names)
    return names
