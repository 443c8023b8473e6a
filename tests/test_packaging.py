"""The built wheel holds all that the checkout does, and the package's layout keeps its public names working."""

import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

from places import ROOT

import afcurl


def test_the_demo_runs_from_the_wheel_alone(model_folder):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([*pip, str(ROOT)], check=True)
    script = (
        "import afcurl, sys\n"
        "settings = {'validation.problems': 2, 'teacher.rows': 2, 'budget.room': 24}\n"
        "afcurl.train('demo', model=sys.argv[1], steps=1, settings=settings)\n"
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


def test_no_module_hides_a_public_name():
    for module in pkgutil.walk_packages(afcurl.__path__, "afcurl."):
        if not module.name.endswith("algebra"):  # which is a program
            importlib.import_module(module.name)
    assert [name for name in afcurl.__all__ if not callable(getattr(afcurl, name))] == []
