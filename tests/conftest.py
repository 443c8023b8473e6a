import gc
import json
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from afcurl.cli import app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """The longest tests first, so that no worker waits for one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("real_model") is None)


def pytest_collection_finish():
    """Opening a model collects garbage, which would walk all of torch's and transformers' objects every time."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AFCURL_DATA", raising=False)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    import tiny

    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def public_data(monkeypatch):
    """Copies of the public data sets, which the repository may not hold."""
    if not SHARED.is_dir():
        pytest.skip("no copies of the public data sets beside the repository")
    monkeypatch.setenv("AFCURL_DATA", str(SHARED))
    return SHARED


@pytest.fixture
def server(monkeypatch):
    from served import serving

    with serving(monkeypatch) as running:
        yield running


@pytest.fixture
def offline_wandb(monkeypatch, tmp_path):
    import wandb

    own_folders = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in ({"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} | own_folders).items():
        monkeypatch.setenv(name, value)
    yield
    wandb.teardown()


@pytest.fixture
def cli():
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run
