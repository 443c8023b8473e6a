"""The walk-through's commands and the fast paths, on SmolLM2-135M-Instruct."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from places import ROOT
from scripted import sampler_for
from shipping import HAS_LLAMA_CPP, free_port

import afcurl
from afcurl.engine.engine import Engine

pytestmark = pytest.mark.real_model


def test_the_walkthrough_runs_as_written_but_shorter(cli):
    page, port = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8"), str(free_port())
    page = page.replace("afcurl train ", "afcurl train --steps 2 --set validation.problems=4 ")
    page = page.replace("afcurl eval ", "afcurl eval --limit 4 ").replace("8080", port)
    environment = os.environ | {"PATH": str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]}
    shown = ""
    for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        commands = block.replace("\\\n", "").splitlines()
        if all(command.startswith("afcurl ") for command in commands):  # here, which spares each the import of torch
            shown += "".join(cli(*shlex.split(command)[1:]).stdout for command in commands)
        elif HAS_LLAMA_CPP or "llama-server" not in block:
            script = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n" + block
            done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    for expected in ("Problems: 800", "open (", "After step 2", "test.csv, 4 problems", "3 of 3 rows", "144.8 MB"):
        assert expected in shown
    assert re.search("^(Answer: |No marked answer)", shown, re.MULTILINE)
    assert (port in Path("vent/eval/results.md").read_text()) == HAS_LLAMA_CPP


def test_greedy_output_equals_generate():
    settings = {"sampling.temperature": 0, "sampling.max_new_tokens": 20}
    sampler = sampler_for("HuggingFaceTB/SmolLM2-135M-Instruct", "default", settings)
    assert isinstance(sampler.model.decoder, Engine)
    for _, completion in sampler.sample(afcurl.data("arithmetic").problems[:3], range(3)):
        ids = torch.tensor([completion.prompt])
        expected = sampler.model.policy.model.generate(ids, max_new_tokens=len(completion.tokens))
        assert completion.prompt + completion.tokens == tuple(expected[0].tolist())
