"""What reaches the server, and what is made of its answers."""

import base64
import errno
import ssl
from types import SimpleNamespace

import pytest

from dali_foraug.errors import PackError
from dali_foraug.pack import Pack
from dali_foraug.pack.remote.faults import is_outage
from tests.remote.servers import WebServer

CLIENTS = [{}, {"version_aware": False}]  # botocore, and s3fs for an option that is its own


@pytest.fixture
def proxy(served):
    server = WebServer(served.parents[1])
    yield server
    server.stop()


@pytest.mark.parametrize("client", ["web", *CLIENTS])
def test_the_environments_proxy_is_used_but_for_its_exceptions(web, url, proxy, monkeypatch, client):
    given, options = (url, None) if client == "web" else ("s3://bucket/a.pack", web.s3_options | client)
    monkeypatch.setenv("http_proxy", proxy.url)
    Pack(given, storage_options=options)
    assert (web.requests, proxy.requests) == ([], ["manifest.json"])
    if client != CLIENTS[1]:  # s3fs reads the variables once
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Pack(given, storage_options=options)
        assert web.requests == proxy.requests == ["manifest.json"]


def test_a_netrc_file_does_not_clash_with_a_login(web, url, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login other password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    Pack(url.replace("//", "//me:mine@"))
    assert web.seen == [("", f"Basic {base64.b64encode(b'me:mine').decode()}")]


@pytest.mark.parametrize("query", ["d41d8cd98f00", "sig=%FF%01", "a=%2f~%7E+b&&a=;c"])
def test_a_query_is_sent_as_typed_also_after_a_redirect(web, url, query):
    web.faults["manifest.json"] = [(302, "", {"Location": f"{url}/manifest.json?{query}"})]
    Pack(f"{url}?{query}")
    assert web.seen == [(query, None)] * 2


def test_params_follow_the_query(web, url):
    Pack(f"{url}?token%FF", storage_options={"params": {"v": "1"}})
    assert web.seen == [("token%FF&v=1", None)]


def s3_error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", {}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("status", "code"),
    [(400, code) for code in ("InvalidToken", "AuthorizationHeaderMalformed", "InvalidBucketName", "InvalidRequest")]
    + [(301, "PermanentRedirect")],
)
def test_a_refusal_of_s3_is_not_retried(web, caplog, client, status, code):
    status, body, _ = s3_error(status, code)
    web.faults["manifest.json"] = [(status, body, {"x-amz-bucket-region": "eu-west-1"})] * 2  # botocore tries there
    with pytest.raises(PackError, match=f"{code}.*Check the URL"):
        Pack("s3://bucket/a.pack", storage_options=web.s3_options | client)
    assert "Retrying" not in caplog.text


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("status", "code"), [(500, "InternalError"), (400, "RequestTimeout")])
def test_an_outage_of_s3_is_retried(web, caplog, client, status, code):
    web.faults["manifest.json"] = [s3_error(status, code)]
    assert Pack("s3://bucket/a.pack", storage_options=web.s3_options | client).splits and "Retrying" in caplog.text


def error_with(**attributes):
    error = Exception()
    vars(error).update(attributes)
    return error


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(("status", "expected"), [(400, False), (403, False), (429, True), (503, True)])
def test_a_status_is_found_where_gcs_azure_and_the_hub_keep_it(status, expected):
    places = {"code": status}, {"status_code": status}, {"response": SimpleNamespace(status_code=status)}
    assert [is_outage(error_with(**place)) for place in places] == [expected] * 3


def test_without_a_status_only_a_failed_connection_or_disk_is_an_outage():
    from botocore.exceptions import EndpointConnectionError, SSLError, TokenRetrievalError, UnauthorizedSSOTokenError

    refusals = [
        OSError("Forbidden: b/bucket/o"),  # as from gcsfs
        UnauthorizedSSOTokenError(),
        TokenRetrievalError(provider="sso", error_msg="expired"),
        caused(SSLError(endpoint_url="", error=""), ssl.SSLCertVerificationError()),
    ]
    outages = [EndpointConnectionError(endpoint_url=""), OSError(errno.ESTALE, ""), caused(Exception(), TimeoutError())]
    assert not any(map(is_outage, refusals)) and all(map(is_outage, outages))
