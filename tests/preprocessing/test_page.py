"""review.html, opened from the disk in Chromium."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from dali_foraug._cutouts.journal import DONE, Entry
from dali_foraug._cutouts.rejected import read_rejected
from dali_foraug._labels.files import Photo
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import segment
from dali_foraug.preprocessing.output import Output
from dali_foraug.preprocessing.review.notes import review
from dali_foraug.preprocessing.review.page import write_page
from tests.preprocessing.scenes import box_mask, cut_with, own_stages, save, scene, write_scenes

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Debian's chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic", "--disable-smooth-scrolling"]
        )


@pytest.fixture
def visit(browser):
    """Opens a page in a new tab. No tab may raise an error or ask for anything but files."""
    context = browser.new_context(offline=True)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))

    def visit(path):
        tab = context.new_page()
        tab.goto(path.as_uri())
        return tab

    yield visit
    context.close()
    assert not faults


@pytest.fixture
def photos(tmp_path):
    save(scene(box=(0, 0, 0, 0)), tmp_path / "photos/box/empty.png")
    save(scene(box=(5, 5, 9, 9)), tmp_path / "photos/crate/speck.png")
    return write_scenes(tmp_path / "photos", ["box/a", "box/b", "crate/c"])


def names(tab, within="figure"):
    return tab.locator(f"{within} .name").all_text_contents()


def marked(tab):
    return names(tab, "figure:has([aria-pressed=true])")


def click(tab, name):
    tab.get_by_label(f"Reject {name}", exact=True).click(force=True)


def pictures(tab):
    """Each card's pictures that load."""
    return tab.evaluate("""async () => {
        for (const image of document.images) image.loading = "eager";
        while ([...document.images].some(image => !image.naturalWidth)) await new Promise(go => setTimeout(go, 20));
        return [...document.querySelectorAll("figure")].map(card => [...card.querySelectorAll("img")].map(i => i.alt));
    }""")


def saved(tab, out):
    with tab.expect_download() as download:
        tab.click("#save")
    download.value.save_as(out / download.value.suggested_filename)
    return (out / "rejected.txt").read_text("utf-8").splitlines()


def page_of(count, out):
    """A page of that many cut-outs, with no pictures."""
    photos = [Photo("train", f"c{n // 500:02}", f"{n:05}", f"{out}/{n}.jpg") for n in range(count)]
    entries = {photo.key: Entry(DONE, 0.3, sideways=False) for photo in photos}
    (out / "journal").mkdir(parents=True)
    write_page(Output(out, {}, {}), review(entries), photos, entries, set(), False)
    return out / "review.html"


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


WHOLE = ["photo", "cut-out", "background"]


def test_the_doubtful_come_first_and_the_filters_combine(visit, photos, out):
    tab = visit(segment(photos, out, own_stages()).review_page)
    assert names(tab) == ["train/crate/speck", "train/box/empty", "train/box/a", "train/box/b", "train/crate/c"]
    notes = tab.locator(".note").all_text_contents()
    assert notes == ["only 0.2% of the photo", "nothing found: no object was detected", "", "", ""]
    assert pictures(tab) == [WHOLE, ["photo"], WHOLE, WHOLE, WHOLE] and not (out / "thumbnails").exists()
    tab.select_option("#class", "crate")
    assert names(tab) == ["train/crate/speck", "train/crate/c"]
    tab.select_option("#show", "doubtful")
    tab.reload()
    assert names(tab) == ["train/crate/speck"]
    tab.select_option("#show", "missed")
    tab.keyboard.press("x")
    assert names(tab) == []


def test_objects_alone_have_no_background(visit, photos, out):
    tab = visit(segment(photos, out, own_stages(infill="none", grow=18)).review_page)
    assert pictures(tab)[0] == ["photo", "cut-out"] and "cannot be shown" not in tab.inner_text("main")


def test_clicks_and_keys_reject_and_the_old_list_is_kept(visit, photos, out):
    segment(photos, out, own_stages())
    old = ["# blurred </script>", "", "cut/train/foregrounds/box/a.WEBP", "val/gone/z", "train/box/a", " train/box/b"]
    (out / "rejected.txt").write_text("\r\n".join(old))
    tab = visit(segment(photos, out, own_stages()).review_page)
    assert marked(tab) == ["train/box/a", "train/box/b", "val/gone/z"] and pictures(tab)[2] == WHOLE
    assert saved(tab, out) == old
    click(tab, "train/box/a")
    for key in "ArrowLeft", "x", "ArrowLeft", "x":  # the first is a miss, with nothing to reject
        tab.keyboard.press(key)
    expect(tab.locator("#status")).to_have_text("3 rejected, 2 changes not saved")
    tab.select_option("#show", "changed")
    assert names(tab) == ["train/crate/speck", "train/box/a"]
    assert saved(tab, out) == ["# blurred </script>", "", "val/gone/z", " train/box/b", "train/crate/speck"]
    report = segment(photos, out, own_stages())
    assert (report.done, report.rejected, report.doubtful) == (2, 2, 0)
    tab.reload()
    expect(tab.locator("#status")).to_have_text("3 rejected")
    expect(tab.locator("#report")).to_be_hidden()


def test_rejections_can_be_taken_back_when_nothing_else_is_left(visit, tmp_path, out):
    photos = write_scenes(tmp_path / "photos", ["box/a", "box/b"])
    segment(photos, out, own_stages())
    (out / "rejected.txt").write_text("train/box/a\ntrain/box/b")
    (out / "train/foregrounds/box/a.WEBP").unlink()
    tab = visit(segment(photos, out, own_stages()).review_page)
    assert pictures(tab) == [["photo"], WHOLE]
    click(tab, "train/box/a")
    assert saved(tab, out) == ["train/box/b"]


def test_a_list_that_changed_after_the_page_was_written_can_be_added(visit, photos, out):
    tab = visit(segment(photos, out, own_stages()).review_page)
    click(tab, "train/box/a")
    (out / "rejected.txt").write_text("train/box/b", "utf-16")
    tab.set_input_files("#file", out / "rejected.txt")
    expect(tab.locator("#message")).to_contain_text("UTF-8")
    (out / "rejected.txt").write_text("# later\r\ntrain/box/b\r\ntrain/box/a\r\n", "utf-8-sig")
    tab.set_input_files("#file", out / "rejected.txt")
    expect(tab.locator("#status")).to_contain_text("2 rejected")
    assert saved(tab, out) == ["train/box/a", "# later", "train/box/b"]


@pytest.mark.slow
def test_choices_outlast_a_tab_and_belong_to_one_output(visit, photos, out, tmp_path):
    page = segment(photos, out, own_stages()).review_page
    first, second = visit(page), visit(page)
    click(first, "train/box/a")
    expect(second.locator("#status")).to_contain_text("1 rejected")
    click(second, "train/box/b")
    asked = []
    second.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    second.reload()
    assert asked == ["beforeunload"] and marked(second) == ["train/box/a", "train/box/b"]
    first.close()
    second.close()
    assert marked(visit(segment(photos, tmp_path / "other", own_stages()).review_page)) == []
    third = visit(page)
    expect(third.locator("#status")).to_have_text("2 rejected, 2 changes not saved")
    third.on("dialog", lambda dialog: dialog.accept())
    third.click("#forget")
    assert marked(visit(page)) == []


def test_an_old_tab_does_not_give_back_an_old_list(visit, photos, out):
    old = visit(segment(photos, out, own_stages()).review_page)
    click(old, "train/box/a")
    saved(old, out)
    with old.expect_event("load"):
        visit(segment(photos, out, own_stages()).review_page)
    click(old, "train/box/b")
    assert saved(old, out) == ["train/box/a", "train/box/b"]


def test_an_open_tab_reloads_when_the_user_returns_from_segment(visit, photos, out):
    tab = visit(segment(photos, out, own_stages()).review_page)
    click(tab, "train/box/a")
    (out / "rejected.txt").write_text("train/box/b")
    segment(photos, out, own_stages())
    with tab.expect_event("load"):
        tab.evaluate("dispatchEvent(new Event('focus'))")  # a headless tab never loses it
    assert saved(tab, out) == ["train/box/b", "train/box/a"]


def test_a_full_storage_is_reported_and_the_list_can_still_be_saved(visit, photos, out):
    tab = visit(segment(photos, out, own_stages()).review_page)
    tab.evaluate("""() => {
        for (let size = 1 << 23; size; size >>= 1) try { localStorage.setItem(size, "x".repeat(size)) } catch {}
    }""")
    click(tab, "train/box/a")
    expect(tab.locator("#warning")).to_contain_text("cannot keep your choices")
    assert saved(tab, out) == ["train/box/a"]


@pytest.mark.slow
def test_odd_names_stay_text_show_their_pictures_and_can_be_rejected(visit, tmp_path, caplog):
    odd = ["<!--<script>", "<b>&amp;'\"", "#1 50%41?x=$&", "猫\U0001f408 cafe\u0301", os.fsdecode(b"caf\xe9")]
    stems = [*odd, "a</script>b", "two\nlines", "space ", "back\\u0041", "{{data}}"]
    keys = [f"{name}/a" for name in odd] + [f"box/{stem}" for stem in stems]
    photos, out = write_scenes(tmp_path / f"{odd[2]} {odd[4]}", keys), tmp_path / "out #%?"
    tab = visit(segment(photos, out, own_stages()).review_page)
    assert pictures(tab) == [WHOLE] * len(keys)
    assert {"train/box/a</script>b", "train/<b>&amp;'\"/a", "train/box/caf\\udce9"} < set(names(tab))
    for place in range(1, tab.locator("#class option").count()):
        tab.select_option("#class", index=place)
        for _ in names(tab):
            tab.keyboard.press("ArrowRight")
            tab.keyboard.press("x")
    saved(tab, out)
    caplog.clear()
    assert len(read_rejected(out)) == len(keys) and not caplog.messages
    write_scenes(photos, ["box/kept"])
    report = segment(photos, out, own_stages())
    assert (report.done, report.rejected, len(marked(visit(report.review_page)))) == (1, len(keys), len(keys))
    pack = write_pack(out, tmp_path / "out.pack", originals=photos)
    assert np.count_nonzero(pack.split("train").index["foreground"]["size"]) == 1


def centre_of(image, channel):
    """Of the pixels in which that channel stands out."""
    pixels = np.asarray(Image.open(io.BytesIO(image.screenshot())).convert("RGB"), int)
    return np.argwhere(2 * pixels[..., channel] - pixels.sum(axis=2) > 100).mean(axis=0) / pixels.shape[:2]


class Green:
    def infill(self, photos, holes):
        return [Image.new("RGB", photo.size, (0, 255, 0)) for photo in photos]


@pytest.mark.slow
def test_a_photo_lies_as_it_was_cut(visit, tmp_path, out):
    for suffix, orientation in ("jpg", 6), ("jpg", 3), ("jpg", 2), ("png", 8), ("webp", 6), ("tiff", 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        save(scene(box=(8, 8, 38, 30)), tmp_path / f"photos/box/{suffix}{orientation}.{suffix}", exif=exif)
    for upright in False, True:
        tab = visit(segment(tmp_path / "photos", out, own_stages(infill=Green(), upright=upright)).review_page)
        assert pictures(tab) == [WHOLE] * 6
        for photo, hole in zip(*(tab.get_by_alt_text(alt).all() for alt in ("photo", "background")), strict=True):
            assert centre_of(photo, 0) == pytest.approx(centre_of(hole, 1), abs=0.03)


@pytest.mark.parametrize("version", [1, 2])
def test_outputs_of_earlier_versions_get_a_page(visit, tmp_path, version):
    shutil.copytree(Path(__file__).parents[1] / f"data/segment{version}", tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.glob("photos/train/box/b.*"), *tmp_path.glob("photos/train/crate/deep/a.*")]:
        path.unlink()  # those that were not yet cut
    report = segment(tmp_path / "photos", tmp_path / "cut", own_stages())
    tab = visit(report.review_page)
    assert report.processed == 0 and sorted(pictures(tab)) == [["photo"]] + [WHOLE] * (report.done + report.rejected)
    assert marked(tab) == ["train/box/rejected"] * (version == 2)


def test_photos_are_found_after_a_move(visit, tmp_path):
    photos = write_scenes(tmp_path / "old/photos", ["box/a"])
    segment(photos, tmp_path / "old/cut", own_stages())
    alone = shutil.copytree(tmp_path / "old/cut", tmp_path / "alone")
    assert pictures(visit(alone / "review.html")) == [WHOLE]
    (tmp_path / "old").rename(tmp_path / "new")
    assert pictures(visit(tmp_path / "new/cut/review.html")) == [WHOLE]
    expect(visit(alone / "review.html").locator("main")).to_contain_text("The photo cannot be shown")


@pytest.mark.slow
def test_only_one_page_of_50_000_photos_is_drawn(visit, out):
    tab = visit(page_of(50_000, out))
    tab.keyboard.press("n")
    assert names(tab)[0] == "train/c00/00060"
    tab.keyboard.press("ArrowLeft")
    tab.keyboard.press("x")
    tab.fill("#page", "9999")
    tab.keyboard.press("Enter")
    assert names(tab)[-1] == "train/c99/49999"
    tab.select_option("#class", "c42")
    expect(tab.locator("#count")).to_have_text("of 9 (500 photos)")
    assert tab.locator("*").count() < 1500 and saved(tab, out) == ["train/c00/00059"]


def test_the_large_view_shows_an_edge_on_either_ground(visit, tmp_path, out):
    save(scene(), tmp_path / "photos/box/a.png")
    save(Image.fromarray(box_mask() & ~box_mask((40, 28, 50, 36))), tmp_path / "masks/box/a.png")  # with a hole
    tab = visit(cut_with(tmp_path).review_page)
    titles = ["Photo", "Cut-out", "Background"]
    assert tab.locator("figure .tile").all_inner_texts() == titles
    tab.get_by_label("Enlarge train/box/a").click()
    view = tab.get_by_role("dialog")
    assert pictures(tab) == [WHOLE] and view.locator(".tile").all_inner_texts() == titles
    for ground in (17, 17, 17), (255, 255, 255):
        pixels = np.asarray(Image.open(io.BytesIO(view.get_by_alt_text("cut-out").screenshot())).convert("RGB"))
        assert np.count_nonzero((pixels[..., 0] > 200) & (pixels[..., 1] < 60), axis=1).max() > 700
        assert tuple(pixels[len(pixels) // 2, pixels.shape[1] // 2]) == ground
        view.get_by_text("ground (G)").click()
    view.get_by_alt_text("background").click()
    assert view.get_by_alt_text("background").bounding_box()["width"] > 700 and marked(tab) == []


def test_the_large_view_rejects_and_goes_on_across_pages(visit, out):
    tab = visit(page_of(62, out))
    tab.get_by_label("Enlarge train/c00/00059").click()
    view = tab.get_by_role("dialog")
    view.get_by_text("Reject (X)").click()
    view.get_by_text("Next").click()
    press(tab, "x", "Space", "ArrowRight", "ArrowRight", "x", "ArrowLeft")
    assert names(tab, "dialog") == ["train/c00/00060"]
    view.get_by_text("Take back (X)").click()
    press(tab, "Escape")
    expect(view).to_be_hidden()
    expect(tab.get_by_label("Reject train/c00/00060")).to_be_focused()
    press(tab, "ArrowRight", "e")
    assert names(tab, "dialog") == ["train/c00/00061"]
    press(tab, "e")
    assert saved(tab, out) == ["train/c00/00059", "train/c00/00061"]


def test_space_scrolls_and_no_key_acts_on_a_card_off_the_screen(visit, out):
    tab = visit(page_of(60, out))
    click(tab, "train/c00/00000")
    tab.evaluate("scrollTo(0, 2000)")
    press(tab, "x", "Enter")
    assert marked(tab) == ["train/c00/00000"]
    press(tab, "ArrowRight", "x")
    _, second = marked(tab)
    expect(tab.get_by_label(f"Reject {second}")).to_be_in_viewport(ratio=0.9)
    assert tab.evaluate("scrollY") > 1500
    tab.evaluate("scrollTo(0, 4000)")
    press(tab, "Space")
    tab.wait_for_function("scrollY > 4200")
    assert marked(tab) == ["train/c00/00000", second]


def test_the_filters_keep_the_keys_unless_the_mouse_set_them(visit, out):
    tab = visit(page_of(1500, out))
    press(tab, "Tab", "Tab", "ArrowDown", "ArrowDown")
    expect(tab.locator("#class")).to_be_focused()
    assert names(tab)[0] == "train/c01/00500"
    tab.click("#next")
    press(tab, "Space")
    tab.wait_for_function("scrollY > 0")
    tab.focus("#class")
    tab.locator("#count").dispatch_event("pointerdown")  # a headless browser cannot open the menu
    tab.select_option("#class", "c02")
    press(tab, "ArrowRight", "x")
    assert marked(tab) == ["train/c02/01000"]


def test_a_stored_rejection_lapses_with_its_cut_out(visit, tmp_path, out):
    write_scenes(tmp_path / "photos", ["box/a", "box/b"])
    for stem in "ab":
        save(Image.fromarray(box_mask()), tmp_path / f"masks/box/{stem}.png")
    tab = visit(cut_with(tmp_path).review_page)
    click(tab, "train/box/a")
    click(tab, "train/box/b")
    saved(tab, out)
    (out / "rejected.txt").unlink()
    save(Image.fromarray(box_mask((30, 20, 60, 50))), tmp_path / "masks/box/a.png")
    (out / "train/foregrounds/box/a.WEBP").unlink()
    cut_with(tmp_path)
    tab.reload()
    assert marked(tab) == ["train/box/b"]
    expect(tab.locator("#message")).to_contain_text("Dropped 1 rejection")
    expect(tab.locator("#message")).to_contain_text("has not seen 1 change")
    shutil.rmtree(out)
    cut_with(tmp_path)
    tab.reload()
    assert marked(tab) == [] and saved(tab, out) == []


def test_rejections_follow_a_move_and_end_with_a_mended_mask(visit, tmp_path, out):
    stems = "saved_moved", "saved_mended", "unsaved_moved", "unsaved_mended"
    photos = write_scenes(tmp_path / "photos", [f"box/{stem}" for stem in stems])
    for stem in stems:
        save(Image.fromarray(box_mask()), tmp_path / f"masks/box/{stem}.png")
    tab = visit(cut_with(tmp_path).review_page)
    tab.on("dialog", lambda dialog: dialog.accept())
    for stem in stems:
        click(tab, f"train/box/{stem}")
        if stem == "saved_mended":
            saved(tab, out)
    for state in "saved", "unsaved":
        save(Image.fromarray(box_mask((32, 20, 62, 44))), tmp_path / f"masks/box/{state}_mended.png")  # of equal area
        for folder in photos, tmp_path / "masks":
            (folder / f"box/{state}_moved.png").rename(folder / f"box/{state}_new.png")
    cut_with(tmp_path)
    assert read_rejected(out) == {"train/box/saved_new"}
    tab.reload()
    expect(tab.locator("#status")).to_have_text("2 rejected, 1 change not saved")
    saved(tab, out)
    assert read_rejected(out) == {"train/box/saved_new", "train/box/unsaved_new"}


def test_forgetting_goes_back_to_the_list_last_saved(visit, photos, out):
    segment(photos, out, own_stages())
    (out / "rejected.txt").write_text("train/crate/speck")
    tab = visit(segment(photos, out, own_stages()).review_page)
    tab.on("dialog", lambda dialog: dialog.accept())
    click(tab, "train/box/a")
    click(tab, "train/crate/speck")
    assert saved(tab, out) == ["train/box/a"]
    expect(tab.locator("#message")).to_contain_text(f"to {out / 'rejected.txt'}, in place of any older list. Then run")
    expect(tab.locator("#forget")).to_be_disabled()
    for name in "train/box/a", "train/box/b", "train/crate/speck":
        click(tab, name)
    tab.reload()
    tab.click("#forget")
    click(tab, "train/crate/c")
    assert saved(tab, out) == ["train/box/a", "train/crate/c"]


def test_an_added_list_is_checked_reported_and_can_be_undone(visit, photos, out, tmp_path):
    tab = visit(segment(photos, out, own_stages()).review_page)
    click(tab, "train/box/a")
    tab.set_input_files("#file", out / "review.csv")
    expect(tab.locator("#message")).to_contain_text("Nothing was added, since no line of review.csv")
    expect(tab.locator("#status")).to_have_text("1 rejected, 1 change not saved")
    paths = [out / "train/backgrounds/box/b.JPEG", '"C:\\cut\\masks\\train\\crate\\c.png"']
    (tmp_path / "rejected.txt").write_text("\n".join(map(str, ["# theirs", "train/box/a", *paths, "<b>typo"])))
    tab.set_input_files("#file", tmp_path / "rejected.txt")
    expect(tab.locator("#message")).to_have_text(
        "Added 2 rejections from rejected.txt. Left out 1 line with no cut-out here, such as “<b>typo”."
    )
    assert set(marked(tab)) == read_rejected(tmp_path) - {"<b>typo"}
    tab.click("#undo")
    assert saved(tab, out) == ["train/box/a"]


def test_a_listed_line_that_names_no_photo_is_shown_and_can_be_taken_back(visit, photos, out):
    tab = visit(segment(photos, out, own_stages()).review_page)
    (out / "rejected.txt").write_text("/photos/box/a.png\ntypo\ntrain/box/b")
    write_page(Output(out, {}, {}), review({}), [], {}, set(), False)
    tab.reload()
    assert marked(tab) == ["/photos/box/a.png", "train/box/b", "typo"] and tab.locator("#class option").count() == 1
    click(tab, "/photos/box/a.png")
    click(tab, "typo")
    assert saved(tab, out) == ["train/box/b"]
