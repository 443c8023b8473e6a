"""Which servers are reached through the user's proxy. Every connection ends at a mock on 127.0.0.1."""

import os
import socket

import pytest
from pretend import questions
from served import serving

import afcurl

LOOPBACK = [
    *("localhost", "LocalHost.", "teacher.localhost", "localhost.localdomain"),
    *("127.0.0.1", "127.8.9.10", "127.1", "2130706433", "0x7f.1", "0.0.0.0", "0"),
    *("[::1]", "[0:0:0:0:0:0:0:1]", "[::ffff:127.0.0.1]", "[::]"),
]


@pytest.fixture
def proxy(server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    connect = socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda to, *_, **__: connect(("127.0.0.1", to[1]), 10))
    with serving(monkeypatch) as running:
        running.address = running.url.removesuffix("/v1")
        yield running


def evaluate(host, server, scheme="http"):
    address = f"{scheme}://{host}:{server.server_port}/v1#m"
    return afcurl.evaluate(address, questions("q.csv", [2]), settings={"grader.kind": "number"})[0]


@pytest.mark.parametrize("host", LOOPBACK)
def test_loopback_is_never_proxied(server, proxy, monkeypatch, host):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.address)
    assert evaluate(host, server)["accuracy"] == 1
    assert server.requests and not proxy.requests


def test_loopback_is_not_tunnelled_either(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    with pytest.raises(afcurl.AfcurlError, match="SSL"):  # The server was reached, and speaks no TLS.
        evaluate("localhost", server, "https")


def test_a_proxy_that_cannot_be_used_does_not_matter_to_loopback(server, proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.address.replace("http", "socks4"))
    assert evaluate("localhost", server)["accuracy"] == 1


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["teacher.test", "localhost.test", "127.0.0.1.test", "192.0.2.1"])
def test_other_hosts_are_proxied(server, proxy, monkeypatch, variable, host):
    monkeypatch.setenv(variable, proxy.address)
    assert evaluate(host, server)["accuracy"] == 1
    assert proxy.requests and not server.requests
