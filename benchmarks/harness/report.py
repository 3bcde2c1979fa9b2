"""The report of `dali-foraug bench`, as text."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from textwrap import fill

from dali_foraug._support.spelling import printable
from dali_foraug.analysis.display import align

from ..peers.contenders import MOST_FFCV_IMAGES
from .verdicts import Figures

Columns = Mapping[tuple[str, str], Callable[[Figures], str]]  # keyed by the two lines of each column's heading

_RATE: Columns = {
    ("images", "per second"): lambda row: f"{row['images_per_second']:,.0f}",
    ("spread of", "the turns"): lambda row: "-" if row["spread"] is None else f"{row['spread']:.0%}",
}
_WAIT: Columns = {("ms waited", "per batch"): lambda row: f"{1e3 * row['wait_seconds_per_batch']:,.1f}"}
_COSTS: Columns = {
    ("CPU ms", "per image"): lambda row: f"{1e3 * row['cpu_seconds_per_image']:.2f}",
    **_WAIT,
    ("disk kB", "per image"): lambda row: f"{row['storage_bytes_per_image'] / 1e3:,.0f}",
}
_WAITING: Columns = {("time spent", "waiting"): lambda row: f"{row['wait_share']:.1%}", **_WAIT}
_FOOTPRINT: Columns = {
    ("seconds to", "first batch"): lambda row: f"{row['first_batch_seconds']:.2f}",
    ("host", "MB"): lambda row: f"{row['peak_host_bytes'] / 1e6:,.0f}",
    ("GPU", "MB"): lambda row: "-" if row["peak_gpu_bytes"] is None else f"{row['peak_gpu_bytes'] / 1e6:,.0f}",
}


def format_report(report: Figures) -> str:
    results, settings = report["contenders"], report["settings"]
    sections = [
        "\n".join(map(printable, (describe_run(report), *_describe_machine(report)))),
        _speed_table(results, "warm", "Warm page cache" if settings["preloaded"] else "Page cache as found", _COSTS),
        _speed_table(results, "cold", "Cold page cache", _COSTS),
        _speed_table(results, "training", f"Training {settings['model']}", _WAITING),
        _footprint_table(results),
        "\n".join(fill(printable(note), 116, initial_indent="- ", subsequent_indent="  ") for note in _notes(report)),
        "\n".join(printable(f"{name} skipped: {reason}") for name, reason in _reasons(results, "skipped")),
        "\n".join(fill(line, 116) for line in warnings_of(report)),
        fill(describe_verdict(report), 116),
    ]
    return "\n\n".join(filter(None, sections))


def describe_run(report: Figures) -> str:
    settings = report["settings"]
    ranks, cores, turns = (_counted(settings[f"{noun}s"], noun) for noun in ("rank", "core", "turn"))
    views = " and ".join(f"{count} views of {size}" for size, count in Counter(settings["view_sizes"]).items())
    batches = "{recipe} at {0} px, float32 in batches of {batch_size} on {device}".format(
        views or settings["image_size"], **settings
    )
    return f"{batches}, {ranks} of {cores}, median of {turns} of {settings['seconds']:g} s"


def describe_processors(report: Figures) -> str:
    machine = report["hardware"]
    return f"{machine['cpu']} running our {machine['instruction_set']} code, {machine['gpu'] or 'no GPU used'}"


def describe_verdict(report: Figures) -> str:
    return printable(f"Verdict: {report['verdict']}")


def warnings_of(report: Figures) -> list[str]:
    """Returns the failures and warnings that both the text report and the chart show."""
    failures = [printable(f"{name} failed: {reason}") for name, reason in _reasons(report["contenders"], "failed")]
    return [f"Warning: {warning}" for warning in (*failures, *report["warnings"])]


def _reasons(results: Figures, status: str) -> list[tuple[str, str]]:
    return [(name, result["reason"]) for name, result in results.items() if result["status"] == status]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe_machine(report: Figures) -> Iterator[str]:
    machine, data = report["hardware"], report["data"]
    source = "the bundled photos, repeated" if data["demo"] else data["pack"]
    yield f"data: {source}, {data['images']:,} training images, on {data['file_system']}"
    yield (
        f"hardware: {describe_processors(report)}, {_counted(machine['usable_cores'], 'usable core')}, "
        f"{machine['memory_bytes'] / 2**30:.0f} GiB, {machine['system']}"
    )
    yield "versions: " + ", ".join(f"{name} {version}" for name, version in report["versions"].items())


def _speed_table(results: Figures, kind: str, title: str, costs: Columns) -> str:
    rows = {name: result[kind] for name, result in results.items() if result.get(kind)}
    if not rows:
        return ""
    ours = list(next(iter(rows.values()))["speedup_of"])
    table = _headings(title, *_RATE, *(("speed-up of", name) for name in ours), *costs)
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
    return align(_headings("Start and peak memory, for each rank", *_FOOTPRINT) + rows) if rows else ""


def _headings(title: str, *columns: tuple[str, str]) -> list[list[str]]:
    return [list(line) for line in zip(("", title), *columns, strict=True)]


def _cells(row: Figures, columns: Columns) -> list[str]:
    return [cell(row) for cell in columns.values()]


def _notes(report: Figures) -> Iterator[str]:
    data, results = report["data"], report["contenders"]
    packed = {part: counts for part, counts in data["packed"].items() if counts["stored"]}
    resized = ", ".join(f"{counts['resized']:,} of {counts['stored']:,} {part}s" for part, counts in packed.items())
    yield (
        f"Resized when packed, to at most {data['max_side']} px: {resized}. ours, builtin, fn and decode read the "
        "pack; torchvision, timm and stock DALI read the ImageFolder at full size."
    )
    if results.get("ffcv", {}).get("warm"):
        yield (
            f"ffcv reads a file of its own with at most {MOST_FFCV_IMAGES:,} images a rank, shrunk alike and "
            "re-encoded at quality 90. It resizes by area, not bicubically, and has no cold turns."
        )
    if views := report["settings"]["view_sizes"]:
        yield f"An image is one photo with all its {len(views)} views."
    elif "foreground" not in packed:
        yield "The pack has no foregrounds, so ours serves originals at every original_prob."
    if data["image_folder_images"] not in (None, data["images"]):
        yield f"The ImageFolder has {data['image_folder_images']:,} images, so it is not the same data as the pack."
    if results.get("pillow", {}).get("status") == "ok":
        own_files = data["pillow_reads"] == "fornet"
        yield "pillow read " + (
            "ForNet's own files." if own_files else "the pack's parts; --fornet names ForNet's own."
        )
    if not report["settings"]["preloaded"]:
        yield "The data is too large to read into the page cache first; the disk kB show how warm it was."
    if cold := [result["cold"] for result in results.values() if result.get("cold")]:
        yield (
            "Cold: the files left the page cache before each turn and again after each pass over the data, so every "
            "pass is like a first epoch. Caches in the drive, a hypervisor or a file server stayed warm."
        )
        if not any(row["storage_bytes_per_image"] for row in cold):
            yield "No cold turn read from a local disk: the data is in memory (tmpfs) or on a network file system."
