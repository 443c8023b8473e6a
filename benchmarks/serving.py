"""A GGUF file behind llama-server or Ollama, on a free port of this machine."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from time import sleep

import httpx2


@contextmanager
def served(file):
    port = free_port()
    command = ["llama-server", "-m", file, "--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "4"]
    command += ["-t", threads] if (threads := os.environ.get("OMP_NUM_THREADS")) else []
    with running(command, f"http://127.0.0.1:{port}/health", file.with_suffix(".log")):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def in_ollama(file):
    """The model is named `mine`. Ollama keeps it in a folder beside the file."""
    port, home = free_port(), str(file.with_name("ollama").resolve())
    own = os.environ | {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": home, "OLLAMA_MODELS": home, "OLLAMA_NO_CLOUD": "1"}
    with running(["ollama", "serve"], f"http://127.0.0.1:{port}/api/version", file.with_name("ollama.log"), own):
        command = ["ollama", "create", "mine", "-f", file.with_suffix(".Modelfile")]
        subprocess.run(command, env=own, check=True, capture_output=True)
        yield f"http://127.0.0.1:{port}/v1"


SERVERS = {"llama-server": served, "Ollama": in_ollama}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, probe, log_path, environment=None):
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server:
        try:
            while server.poll() is None:
                with suppress(httpx2.TransportError):
                    if httpx2.get(probe, trust_env=False).status_code == 200:
                        break
                sleep(0.2)
            yield
        finally:
            server.terminate()
