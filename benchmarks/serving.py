"""A GGUF file behind llama-server, on a free port of this machine."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from time import sleep

import httpx2


@contextmanager
def served(file):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "-m", file, "--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "4"]
    with file.with_suffix(".log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while server.poll() is None:
                with suppress(httpx2.TransportError):
                    if httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 200:
                        break
                sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
