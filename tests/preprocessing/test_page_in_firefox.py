"""The review page's saving and storage in Debian's Firefox, which Playwright cannot drive."""

import shutil

import pytest

from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import segment
from tests.preprocessing.scenes import own_stages, write_scenes

marionette = pytest.importorskip("marionette_driver.marionette")
errors = pytest.importorskip("marionette_driver.errors")
Wait = pytest.importorskip("marionette_driver").Wait


@pytest.fixture
def firefox(tmp_path):
    """It downloads into the folder `out`, and can look up no host."""
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("Debian's firefox-esr is not installed")
    prefs = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path / "out"),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
    }
    files = {"workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    driver = marionette.Marionette(bin=program, port=0, headless=True, prefs=prefs, **files)
    driver.start_session({"unhandledPromptBehavior": "accept"})
    yield driver
    driver.cleanup()


@pytest.mark.slow
def test_choices_are_stored_and_saved(firefox, tmp_path):
    photos, out = write_scenes(tmp_path / "photos", ["box/a", "box/b", "box/c"]), tmp_path / "out"
    page = segment(photos, out, own_stages()).review_page.as_uri()

    def find(selector):
        return firefox.find_element("css selector", selector)

    def marked():
        return [name.text for name in firefox.find_elements("css selector", "figure.rejected .name")]

    def reopen():
        firefox.navigate("about:blank")
        firefox.navigate(page)

    def saved(name):
        find("#save").click()
        return Wait(firefox, 20, ignored_exceptions=OSError).until(lambda _: (out / name).read_text()).splitlines()

    firefox.navigate(page)
    find("[aria-label='Reject train/box/a']").click()
    reopen()
    assert marked() == ["train/box/a"] and find("#status").text == "1 rejected, 1 change not saved"
    assert saved("rejected.txt") == ["train/box/a"]

    find("[aria-label='Enlarge train/box/b']").click()
    assert find("dialog img[alt=cut-out]").rect["width"] > 500
    for button in "#large-reject", "#close", "#forget":
        find(button).click()
    Wait(firefox, 20).until(lambda _: marked() == ["train/box/a"])

    (tmp_path / "theirs.txt").write_text("cut/train/foregrounds/box/c.WEBP")
    find("#file").send_keys(str(tmp_path / "theirs.txt"))
    Wait(firefox, 20).until(lambda _: find("#message").text == "Added 1 rejection from theirs.txt.")
    assert saved("rejected(1).txt") == ["train/box/a", "train/box/c"]
    with pytest.raises(UsageError, match=r"rejected\(1\)\.txt"):
        write_pack(out, tmp_path / "out.pack", originals=photos)

    reopen()
    assert marked() == ["train/box/a", "train/box/c"] and find("#status").text == "2 rejected"
    shutil.rmtree(out)
    segment(photos, out, own_stages())
    firefox.execute_script("window.dispatchEvent(new Event('focus'))")
    Wait(firefox, 20, ignored_exceptions=errors.MarionetteException).until(
        lambda _: find("#status").text == "0 rejected"
    )
