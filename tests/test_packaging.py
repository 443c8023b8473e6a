"""The built wheel holds all that the checkout does, and the reference all that a user can set or find."""

import os
import re
import subprocess
import sys
from pathlib import Path

import folders
import typer.main

import afcurl
from afcurl.cli import app
from afcurl.config import Config
from afcurl.config.loading import flatten

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_from_the_wheel_alone(model_folder):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([*pip, str(ROOT)], check=True)
    script = (
        "import afcurl, sys\n"
        "afcurl.train('demo', model=sys.argv[1], steps=1, settings={'validation.problems': 2})\n"
        "afcurl.report('run', out='report.html')\n"
        "print(afcurl.__file__)"
    )
    site = Path("site").resolve()
    done = subprocess.run(
        [sys.executable, "-c", script, model_folder],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(site)), done.stderr
    assert Path("report.html").is_file() and (site / "bin" / "afcurl").is_file()


def test_the_reference_names_every_command_option_setting_and_file(model_folder):
    folders.pumps()
    folders.train(model_folder, steps=1, **{"log.tensorboard": True})
    afcurl.evaluate("run", "a.csv", limit=1)
    commands = typer.main.get_command(app).commands
    options = {name for command in commands.values() for one in command.params for name in one.opts if name[0] == "-"}
    settings = {re.sub(r"^(curriculum\.(start|end))\..*", r"\1", key) for key in flatten(Config().model_dump())}
    files = {path.name for pattern in ("*", "checkpoints/*/*", "eval/*") for path in Path("run").glob(pattern)}
    names = {*(f"afcurl {name}" for name in commands), *options, *settings, *files}
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in sorted(names) if not re.search(rf"[`/ ]{re.escape(name)}(?![\w-])", reference)] == []
