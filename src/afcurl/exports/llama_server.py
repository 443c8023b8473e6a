"""A GGUF file behind llama-server, for as long as it is checked. Only this machine can reach it."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic, sleep

import httpx2

from afcurl.core.errors import AfcurlError

PROGRAM = "llama-server"

_SECONDS_TO_START = 300


@contextmanager
def serving(file: Path, context: int) -> Iterator[str]:
    """Yield the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [PROGRAM, "-m", str(file), "--host", "127.0.0.1", "--port", str(port), "-c", str(context), "-np", "1"]
    if threads := os.environ.get("OMP_NUM_THREADS"):
        command += ["-t", threads]
    # Such variables configure the user's own server, with its key or its template.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with (
        TemporaryFile() as log,
        subprocess.Popen(
            [*command, "--jinja"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        ) as server,
    ):
        try:
            if not _comes_up(server, f"http://127.0.0.1:{port}/health"):
                log.seek(0)
                last = log.read().decode(errors="replace").strip()[-400:]
                raise AfcurlError(
                    f"{PROGRAM} could not load the file, so nothing was written. It ended with: {last}\n"
                    "Upgrade llama.cpp, or export with --no-check."
                )
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _comes_up(server: "subprocess.Popen[bytes]", health: str) -> bool:
    deadline = monotonic() + _SECONDS_TO_START
    with httpx2.Client(trust_env=False) as client:
        while server.poll() is None and monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if client.get(health).status_code == 200:
                    return True
            sleep(0.05)
    return False
