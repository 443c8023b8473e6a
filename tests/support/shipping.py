"""Runs to export, and the real llama-server and Ollama."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import peft
import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import afcurl
from afcurl.runs.folder import RunFolder

HAS_LLAMA_CPP = bool(shutil.which("llama-server") or os.environ.get("CI"))  # in CI, its absence is a failure
needs_llama_cpp = pytest.mark.skipif(not HAS_LLAMA_CPP, reason="llama-server is not on the PATH")
HAS_OLLAMA = bool(shutil.which("ollama") or os.environ.get("CI"))
needs_ollama = pytest.mark.skipif(not HAS_OLLAMA, reason="ollama is not on the PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_of(model, spread=0.1, **settings):
    """A real run, with nothing left but an adapter that is far from zero."""
    Path("a.csv").write_text("question,answer\nOne?,heat\nTwo?,run\n")
    quick = {"validation.every": 0, "runtime.dtype": "float32", "runtime.device": "cpu", "grader.kind": "exact"}
    quick |= {"sampling.greedy": False, "teach.enabled": False}
    afcurl.train(model=model, data="a.csv", steps=1, batch_size=2, max_new_tokens=8, settings=quick | settings)
    shutil.rmtree("run/checkpoints")
    tensors, generator = load_file("run/adapter/adapter_model.safetensors"), torch.Generator().manual_seed(1)
    tensors = {
        k: v.clone().normal_(0, spread, generator=generator) if "_B" in k else v.clone() for k, v in tensors.items()
    }
    save_file(tensors, "run/adapter/adapter_model.safetensors")
    return RunFolder(Path("run"))


def in_peft(model, adapter="run/adapter"):
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return peft.PeftModel.from_pretrained(base, adapter).eval()


class Server:
    def __init__(self, url, client):
        self.url, self._client = url, client

    def post(self, path, **body):
        response = self._client.post(f"{self.url}/{path}", content=json.dumps(body))
        assert response.status_code == 200, response.text
        return response.json()

    def ids(self, text, add_special=False):
        return self.post("tokenize", content=text, add_special=add_special)["tokens"]

    def logprobs(self, ids, count):
        """Of the likeliest next tokens, by id. The grammar keeps a random model's own choice valid text."""
        reply = self.post(
            "completion", prompt=ids, n_predict=1, n_probs=count, cache_prompt=False, grammar='root ::= "a"'
        )
        return {one["id"]: one["logprob"] for one in reply["completion_probabilities"][0]["top_logprobs"]}


def served(file):
    port = free_port()
    command = ["llama-server", "-m", str(file), "--host", "127.0.0.1", "--port", str(port), "-c", "1024", "-np", "1"]
    return _running([*command, "-t", "1"], port, "health", os.environ)


@contextmanager
def in_ollama(modelfile):
    """Serve it as `mine`, from a home folder of its own."""
    port, home = free_port(), str(Path("ollama").resolve())
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": home, "OLLAMA_MODELS": home, "OLLAMA_NO_CLOUD": "1"}
    Path(modelfile).write_text(Path(modelfile).read_text() + "PARAMETER num_thread 1\n")
    with _running(["ollama", "serve"], port, "api/version", os.environ | own) as server:
        subprocess.run(["ollama", "create", "mine", "-f", modelfile], env=os.environ | own, check=True)
        yield server


@contextmanager
def _running(command, port, probe, environment):
    client = httpx2.Client(timeout=120, trust_env=False, headers={"Connection": "close"})  # making one is slow
    log = Path(f"{command[0]}.log")
    with client, log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, env=environment) as process:
        try:
            url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
            while True:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
                with suppress(httpx2.TransportError):
                    if client.get(f"{url}/{probe}").status_code == 200:
                        break
                time.sleep(0.05)
            yield Server(url, client)
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
