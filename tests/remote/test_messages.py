import base64
import logging
import traceback
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import fsspec
import pytest

from dali_foraug._support.urls import without_secrets
from dali_foraug.cli import main
from dali_foraug.errors import ForAugError, PackError, SetupError, UsageError
from dali_foraug.pack import Pack, write_pack
from dali_foraug.pack.reader import as_pack

SECRET = "hunter2hunter2"


def test_missing_and_wrong_credentials(s3, cache, monkeypatch):
    for options in {"endpoint_url": s3.endpoint}, s3.options | {"secret": SECRET}, s3.options | {"key": SECRET}:
        with pytest.raises(PackError, match=r"Give credentials.*AWS_ACCESS_KEY_ID") as raised:
            Pack("s3://bucket/a.pack", cache_dir=cache, storage_options=options)
        assert SECRET not in "".join(traceback.format_exception(raised.value))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.options["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.options["secret"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    assert Pack("s3://bucket/a.pack", storage_options={"endpoint_url": s3.endpoint}).splits == ["train", "val"]


@pytest.mark.parametrize("place", ["profile", "client_kwargs", "fsspec's settings"])
def test_s3_credentials_are_found_where_s3fs_finds_them(s3, tmp_path, monkeypatch, place):
    keys = {"aws_access_key_id": s3.options["key"], "aws_secret_access_key": s3.options["secret"]}
    options = {"endpoint_url": s3.endpoint}
    if place == "profile":
        (file := tmp_path / "credentials").write_text("\n".join(["[lab]", *map("=".join, keys.items())]))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
        options["profile"] = "lab"
    elif place == "client_kwargs":
        options = {"client_kwargs": options | keys}
    else:
        monkeypatch.setitem(fsspec.config.conf, "s3", s3.options)
    assert Pack("s3://bucket/a.pack", storage_options=options).splits == ["train", "val"]


def test_a_wrong_bucket_or_path(remote, served, cache):
    url, options = remote
    for wrong in url.replace("bucket", "basket"), url.replace("a.pack", "b.pack"), f"{url}/manifest.json":
        with pytest.raises(PackError, match=f"{wrong}/manifest.json does not exist.*Check the bucket"):
            Pack(wrong, cache_dir=cache, storage_options=options)
    (served / "val-000000.tar").unlink()
    with pytest.raises(PackError, match=r"val-000000.tar does not exist.*whole pack was uploaded"):
        Pack(url, cache_dir=cache, storage_options=options).split("val")


def test_a_wrong_option(remote):
    with pytest.raises(ForAugError, match=r"colour.*Check the URL and storage_options"):
        Pack(remote[0], storage_options=(remote[1] or {}) | {"colour": "green"})


def test_a_page_that_is_no_manifest(web, url, served):
    (served / "manifest.json").write_text("<html>Sign in</html>")
    with pytest.raises(PackError, match="needs a login"):
        Pack(url)
    web.faults["manifest.json"] = ["endless"]
    with pytest.raises(PackError, match="past the limit of 256 MiB"):
        Pack(url)


@pytest.mark.skipif(find_spec("gcsfs") is not None, reason="gcsfs is installed")
def test_a_missing_back_end(web):
    with pytest.raises(SetupError, match="pip install gcsfs"):
        Pack("gs://bucket/a.pack", storage_options={"endpoint_url": web.url, "token": "anon"})


def test_arguments_that_cannot_be_used(url, served, cache):
    for pack, options, message in [
        ("nosuch://bucket/a.pack", {}, "Protocol not known"),
        (Path(url), {}, "Give the URL as a string"),
        (served, {"cache_dir": cache}, "cache_dir is for a URL.*file://"),
        (served, {"storage_options": {}}, "storage_options is for a URL"),
        (Pack(served), {"cache_dir": cache}, "Give it to Pack"),
        (url, {"cache_dir": url}, "on a local disk"),
        (url, {"cache_dir": "~no-such-user/cache"}, "no home folder"),
        (url, {"storage_options": "anon"}, "give a dict"),
        (url, {"storage_options": {"headers": "anon"}}, "its headers as a dict"),
    ]:
        with pytest.raises(UsageError, match=message):
            as_pack(pack, **options)
    with pytest.raises(PackError, match="another cache_dir"):
        Pack(url, cache_dir=served / "manifest.json")
    with pytest.raises(PackError, match=f"{url} has no split 'test'"):
        Pack(url).split("test")


@pytest.mark.parametrize(
    "place", ["password", "spaced password", "password alone", "query", "query with @", "query with '", "header"]
)
def test_secrets_reach_the_server_and_nothing_else(web, url, cache, caplog, place):
    typed = {"spaced password": f"me:{SECRET} x", "password alone": f":{SECRET}"}.get(place, f"me:{SECRET}/")
    login = base64.b64encode(typed.encode()).decode()
    given, options, sent = {
        "password": (url.replace("//", f"//me:{SECRET}%2F@"), None, ("", f"Basic {login}")),
        "spaced password": (url.replace("//", f"//{typed}@"), None, ("", f"Basic {login}")),
        "password alone": (url.replace("//", f"//{typed}@"), None, ("", f"Basic {login}")),
        "query with @": (f"{url}?user=me%40home&sig={SECRET}", None, (f"user=me%40home&sig={SECRET}", None)),
        "query": (f"{url}?sig={SECRET}%2B&v=1", None, (f"sig={SECRET}%2B&v=1", None)),
        "query with '": (f"{url}?sig=a'{SECRET} b", None, (f"sig=a'{SECRET}%20b", None)),
        "header": (url, {"headers": {"Authorization": f"Bearer {SECRET}"}}, ("", f"Bearer {SECRET}")),
    }[place]
    caplog.set_level(logging.DEBUG)
    pack = Pack(given, cache_dir=cache, storage_options=options)
    web.faults["val-000000.tar"] = [503, 403]  # whose reasons repeat the request
    with pytest.raises(PackError) as raised:
        pack.split("val")
    pack.split("val")
    assert set(web.seen) == {sent} and pack.url == url and "Retrying" in caplog.text
    stored = [f"{path} {path.is_file() and path.read_bytes()}" for path in cache.rglob("*")]
    shown = "".join([*traceback.format_exception(raised.value), caplog.text, repr(pack), *stored])
    assert SECRET not in shown and login not in shown and raised.value.__context__ is None


@pytest.mark.parametrize("password", [f"{SECRET}/x", f"{SECRET}?x", f"{SECRET}#x", f"{SECRET}[x"])
def test_a_password_that_needs_quoting(web, url, password):
    with pytest.raises(UsageError, match="quote") as raised:
        Pack(url.replace("//", f"//me:{password}@"))
    assert SECRET not in str(raised.value) and raised.value.__context__ is None and not web.seen
    Pack(url.replace("//", f"//me:{quote(password, safe='')}@"))
    assert web.seen == [("", "Basic " + base64.b64encode(f"me:{password}".encode()).decode())]


def test_an_at_sign_after_a_port_has_two_readings(url, served):
    for rest in "@v1", f"?user=me@home&sig={SECRET}":
        with pytest.raises(UsageError, match="%40") as raised:
            Pack(url + rest)
        assert SECRET not in str(raised.value)
    served.rename(served.with_name("a.pack@v1"))
    assert Pack(f"{url}%40v1").url == f"{url}%40v1"


@pytest.mark.parametrize(
    "typed",
    [f"http://HOST/my photos?sig=a'{SECRET}", f" http://me:my {SECRET}@HOST/a", f"http://HOST/a?u=me@b&s={SECRET}"],
)
def test_no_command_and_no_call_repeats_a_secret(web, tmp_path, capsys, typed):
    typed, out = typed.replace("http://HOST", web.url).replace("HOST", web.url[7:]), str(tmp_path / "out")
    for words in ["stage", typed], ["info", typed], ["pack", typed, out], ["pack", out, out, "--labels", typed]:
        assert main(words) == 1
    assert SECRET not in capsys.readouterr().err
    for call in Pack, lambda path: Pack(tmp_path / path), lambda path: write_pack(path, out):
        with pytest.raises(ForAugError) as raised:
            call(typed)
        assert SECRET not in str(raised.value)


def test_a_command_does_not_take_a_later_at_sign_for_the_end_of_a_login(url, tmp_path, capsys):
    (not_a_folder := tmp_path / "me@example.com").touch()
    assert main(["stage", url, "--cache-dir", str(not_a_folder)]) == 1
    assert f"cannot stage {url} in {not_a_folder}" in capsys.readouterr().err


def test_keys_inside_an_s3_url_are_not_shown(s3):
    for url in f"s3://key:{SECRET}/{SECRET}@bucket/a.pack", Path(f"s3://key:{SECRET}@bucket/a.pack"):
        with pytest.raises(ForAugError, match=r"bucket/a\.pack") as raised:
            Pack(url, storage_options=s3.options)
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ftp://me:a/b c@d@host/a.pack", "ftp://host/a.pack"),
        ("ftp://me:a?b@host/a.pack", "ftp://***"),
        ("url='http://token@host:80/a?sig=1'2 3' failed", "url='http://host:80/a"),
        ("hf://datasets/me/photos@main/a.pack", "hf://datasets/me/photos@main/a.pack"),
        ("what? me@home", "what? me@home"),
    ],
)
def test_urls_as_they_are_shown(text, shown):
    assert without_secrets(text) == shown
