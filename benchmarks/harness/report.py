"""The report of `dali-foraug bench`, as text."""

from collections.abc import Callable, Iterator, Mapping
from textwrap import fill
from typing import Any

from dali_foraug.analysis.text import align, printable

from ..peers.contenders import MOST_FFCV_IMAGES

Figures = Mapping[str, Any]
Columns = Mapping[str, Callable[[Figures], str]]

_RATE: Columns = {
    "images/s": lambda row: f"{row['images_per_second']:,.0f}",
    "spread": lambda row: "-" if row["spread"] is None else f"{row['spread']:.0%}",
}
_WAIT: Columns = {"wait ms": lambda row: f"{1e3 * row['wait_seconds_per_batch']:,.1f}"}
_COSTS: Columns = {
    "CPU ms/image": lambda row: f"{1e3 * row['cpu_seconds_per_image']:.2f}",
    **_WAIT,
    "disk kB/image": lambda row: f"{row['storage_bytes_per_image'] / 1e3:,.0f}",
}
_WAITING: Columns = {"waiting for data": lambda row: f"{row['wait_share']:.1%}", **_WAIT}
_FOOTPRINT: Columns = {
    "first batch s": lambda row: f"{row['first_batch_seconds']:.2f}",
    "host MB": lambda row: f"{row['peak_host_bytes'] / 1e6:,.0f}",
    "GPU MB": lambda row: "-" if row["peak_gpu_bytes"] is None else f"{row['peak_gpu_bytes'] / 1e6:,.0f}",
}


def format_report(report: Figures) -> str:
    results, settings = report["contenders"], report["settings"]
    sections = [
        "\n".join(map(printable, (describe_run(report), *_describe_machine(report)))),
        _speed_table(results, "warm", "Warm page cache" if settings["preloaded"] else "Page cache as found", _COSTS),
        _speed_table(results, "cold", "Cold page cache", _COSTS),
        _speed_table(results, "training", f"Training {settings['model']}", _WAITING),
        _footprint_table(results),
        "\n".join(fill(line, 116) for line in _conclusions(report)),
        "\n".join(
            printable(f"{name} {result['status']}: {result['reason']}")
            for name, result in results.items()
            if result["status"] != "ok"
        ),
        "\n".join(fill(printable(note), 116, initial_indent="- ", subsequent_indent="  ") for note in _notes(report)),
    ]
    return "\n\n".join(filter(None, sections))


def describe_run(report: Figures) -> str:
    return (
        "{recipe} at {image_size} px, float32 in batches of {batch_size} on {device}, "
        "{ranks} rank(s) of {cores} core(s), "
        "median of {turns} turn(s) of {seconds:g} s"
    ).format_map(report["settings"])


def _describe_machine(report: Figures) -> Iterator[str]:
    machine, data = report["hardware"], report["data"]
    source = "the bundled photos, repeated" if data["demo"] else data["pack"]
    yield f"data: {source}, {data['images']:,} training images, on {data['file_system']}"
    yield (
        f"hardware: {machine['cpu']}, {machine['usable_cores']} usable core(s), "
        f"{machine['memory_bytes'] / 2**30:.0f} GiB, {machine['gpu'] or 'no GPU used'}, {machine['system']}"
    )
    yield "versions: " + ", ".join(f"{name} {version}" for name, version in report["versions"].items())


def _speed_table(results: Figures, kind: str, title: str, costs: Columns) -> str:
    rows = {name: result[kind] for name, result in results.items() if result.get(kind)}
    if not rows:
        return ""
    ours = list(next(iter(rows.values()))["speedup_of"])
    table = [[title, *_RATE, *(f"{name} is" for name in ours), *costs]]
    for name, row in rows.items():
        ratios = [f"{row['speedup_of'][each]:.2f}x" for each in ours]
        table.append([name, *_cells(row, _RATE), *ratios, *_cells(row, costs)])
    return align(table)


def _footprint_table(results: Figures) -> str:
    rows = [
        [f"{name}: {result['title']}", *_cells(result, _FOOTPRINT)]
        for name, result in results.items()
        if result["status"] == "ok"
    ]
    return align([["Start and peak memory, per rank", *_FOOTPRINT], *rows]) if rows else ""


def _conclusions(report: Figures) -> Iterator[str]:
    if decoders := report["decoders"]:
        ratio = decoders["builtin_over_dali"]
        yield {
            "builtin": f'The built-in decoder is faster here, {ratio:.2f}x DALI\'s. Use decoder="builtin".',
            "dali": f"DALI's decoder is faster here, {1 / ratio:.2f}x the built-in one. Keep the default.",
            None: f"This run cannot tell which decoder is faster: the built-in one is {ratio:.2f}x DALI's, but their "
            "turns overlap or are fewer than three.",
        }[decoders["faster"]]
    yield from (f"Warning: {warning}" for warning in report["warnings"])


def _cells(row: Figures, columns: Columns) -> list[str]:
    return [cell(row) for cell in columns.values()]


def _notes(report: Figures) -> Iterator[str]:
    data, results = report["data"], report["contenders"]
    packed = {part: counts for part, counts in data["packed"].items() if counts["stored"]}
    resized = ", ".join(f"{counts['resized']:,} of {counts['stored']:,} {part}s" for part, counts in packed.items())
    yield (
        f"Resized when packed, to at most {data['max_side']} px: {resized}. ours, builtin and decode read the pack; "
        "torchvision, timm and stock DALI read the ImageFolder at full size."
    )
    if results.get("ffcv", {}).get("warm"):
        yield (
            f"ffcv reads a file of its own with at most {MOST_FFCV_IMAGES:,} images a rank, shrunk alike and "
            "re-encoded at quality 90. It resizes by area, not bicubically, and has no cold turns."
        )
    if "foreground" not in packed:
        yield "The pack has no foregrounds, so ours serves originals at every original_prob."
    if data["image_folder_images"] not in (None, data["images"]):
        yield f"The ImageFolder has {data['image_folder_images']:,} images, so it is not the same data as the pack."
    if results.get("pillow", {}).get("status") == "ok":
        own_files = data["pillow_reads"] == "fornet"
        yield "pillow read " + (
            "ForNet's own files." if own_files else "the pack's parts; --fornet names ForNet's own."
        )
    if not report["settings"]["preloaded"]:
        yield "The data is too large to read into the page cache first; disk kB/image shows how warm it was."
    if cold := [result["cold"] for result in results.values() if result.get("cold")]:
        yield (
            "Cold: the files left the page cache before each turn and again after each pass over the data, so every "
            "pass is like a first epoch. Caches in the drive, a hypervisor or a file server stayed warm."
        )
        if not any(row["storage_bytes_per_image"] for row in cold):
            yield "No cold turn read from a local disk: the data is in memory (tmpfs) or on a network file system."
