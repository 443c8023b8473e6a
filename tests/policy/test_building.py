"""Compiling the kernels, and trusting the cached library."""

import os

import pytest
import tiny
from compiling import gradient, needs_compiler

from afcurl.policy.kernels import building, library
from afcurl.policy.model import Backend

pytestmark = needs_compiler


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_there_is_one_notice_and_the_plain_path(compiler, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    library.library.cache_clear()
    try:
        policies = [tiny.policy(), tiny.policy()]
    finally:
        library.library.cache_clear()
    assert caplog.text.count("The CPU kernels cannot be built") == 1 and compiler in caplog.text
    assert gradient(policies[1]).equal(gradient(tiny.policy(backend=Backend.TILED))) and not list(tmp_path.glob("*/*"))


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """Return the cache's folder. One small function stands for the kernels, and has been built once."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        building, "all_sources", lambda: 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
    )
    folder = tmp_path / "afcurl"
    folder.mkdir(mode=0o700)
    building._compile(["c++"], [], folder, f"kernels-{building._key(['c++'], [])}")
    return folder


def builds(caplog):
    caplog.clear()
    with caplog.at_level("INFO", "afcurl"):
        assert building.load([]).answer() == 42
    return "Compiling" in caplog.text


def test_a_whole_library_is_not_built_again(cache, caplog):
    assert not builds(caplog)


@pytest.mark.parametrize("share", [0, 0.3, 0.99])
def test_a_truncated_library_is_built_again(cache, caplog, share):
    (path,) = cache.iterdir()
    os.truncate(path, int(path.stat().st_size * share))
    assert builds(caplog) and not builds(caplog)


@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_a_library_that_others_can_write_is_built_again(cache, caplog, mode):
    (path,) = cache.iterdir()
    path.chmod(mode)
    cache.chmod(0o777)
    assert builds(caplog)
    assert [own.stat().st_mode & 0o777 for own in (cache, *cache.iterdir())] == [0o700, 0o700]


def test_nothing_is_loaded_from_another_users_folder(cache, caplog, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    before = list(cache.iterdir())
    assert builds(caplog) and "belongs to another user" in caplog.text
    assert list(cache.iterdir()) == before


def test_another_compiler_builds_its_own_library(cache, caplog, monkeypatch):
    monkeypatch.setenv("CXX", "c++ -O1")
    assert builds(caplog) and len(list(cache.iterdir())) == 2
