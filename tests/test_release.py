"""The trainer still takes the steps of the first release. Bits differ between machines, so both run here."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import folders
import pytest
from places import ROOT

RELEASE = "246676d"
SCRIPT = """
import afcurl
for recipe, data in [("paper", "sums.csv"), ("default", "sums.csv"), ("default", "a.csv")]:
    # Any digit is an answer, so that a random model earns rewards that vary.
    region = {"kind": "regex", "pattern": "[0-9]", "example": "{answer}"} if data == "sums.csv" else {}
    settings = {"region": region, "validation.problems": 2} | SINCE.get(recipe, {})
    run = f"{OUT}/{recipe}-{data}"
    afcurl.train(recipe, model=MODEL, data=data, out=run, steps=5, max_new_tokens=24, settings=settings)
print(afcurl.__file__)
"""
WITHOUT_KERNELS = {"runtime.kernels": False}
WITHOUT_ADDITIONS = WITHOUT_KERNELS | {
    "teach.enabled": False,
    "optimizer.average": 0,
    "sampling.greedy": False,
    "validation.stratified": False,
}


def without_additions(new, old):
    if isinstance(old, dict):
        return {key: without_additions(new[key], value) for key, value in old.items()}
    return [without_additions(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def test_five_steps_of_each_recipe_give_its_adapter_bit_for_bit(model_folder):
    archive = shutil.which("git") and subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall("release", filter="data")
    folders.pumps()
    Path("sums.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(9)))
    source = Path("release/src").resolve()
    command = [sys.executable, "-c", f"MODEL, OUT, SINCE = {model_folder!r}, 'then', {{}}{SCRIPT}"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True)
    assert done.stdout.startswith(str(source)), done.stderr
    exec(
        SCRIPT, {"MODEL": model_folder, "OUT": "now", "SINCE": {"default": WITHOUT_ADDITIONS, "paper": WITHOUT_KERNELS}}
    )
    runs = list(Path("then").iterdir())
    assert len(runs) == 3
    for then in runs:
        now, weights = Path("now", then.name), "adapter_model.safetensors"
        trained = (then / "adapter" / weights).read_bytes()
        assert (
            (now / "adapter" / weights).read_bytes() == trained != (then / "checkpoints/step-0" / weights).read_bytes()
        )
        for name in ("metrics.jsonl", "rollouts.jsonl", "validation.jsonl"):
            for old, new in zip(folders.lines(then / name), folders.lines(now / name), strict=True):
                old.pop("seconds", None)
                assert without_additions(new, old) == old
