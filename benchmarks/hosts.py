"""Two hosts beside one process: the same steps, and the bytes that cross the network. Needs Linux, root and iproute2.

The hosts are network namespaces, joined by one virtual cable. Each works in a folder of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from safetensors.torch import load_file

HOSTS = [f"afcurl-{os.getpid()}-{number}" for number in range(2)]
ADDRESSES = ["10.213.0.1", "10.213.0.2"]


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@contextmanager
def network() -> Iterator[None]:
    try:
        for host in HOSTS:
            ip("netns", "add", host)
        ip("-n", HOSTS[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", HOSTS[1])
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            ip("-n", host, "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                ip("-n", host, "link", "set", link, "up")
        yield
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def bytes_sent() -> list[int]:
    links = (json.loads(ip("-n", host, "-j", "-s", "link", "show", "cable"))[0] for host in HOSTS)
    return [link["stats64"]["tx"]["bytes"] for link in links]


def on_both(folder: Path, arguments: list[str], environment: dict[str, str]) -> list[int]:
    """Returns the bytes that each host sent."""
    before, processes = bytes_sent(), []
    for rank, host in enumerate(HOSTS):
        (folder / host).mkdir(exist_ok=True)
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
        command = ["ip", "netns", "exec", host, *torchrun, f"--master-addr={ADDRESSES[0]}", "-m", "afcurl", *arguments]
        own = environment | {"GLOO_SOCKET_IFNAME": "cable", "HF_HUB_OFFLINE": "1"}
        processes.append(subprocess.Popen(command, cwd=folder / host, env=own, stdout=subprocess.DEVNULL))
    if any([process.wait() for process in processes]):  # noqa: C419 (wait for both)
        sys.exit("A host failed.")
    return [now - then for now, then in zip(bytes_sent(), before, strict=True)]


def lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=15)
    options = parser.parse_args()
    train = ["train", "demo", f"--batch-size={options.batch_size}", "--set=runtime.dtype=float32"]
    train += ["--set=runtime.device=cpu", "--set=validation.every=0"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as name, network():
        folder = Path(name)
        command = [sys.executable, "-m", "afcurl", *train, f"--steps={options.steps}", "--out=alone"]
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        start = on_both(folder, [*train, "--steps=1", "--out=short"], environment)
        whole = on_both(folder, [*train, f"--steps={options.steps}"], environment)
        on_both(folder, ["eval", "run", "--data=sensors", "--limit=9", "--no-base"], environment)
        runs = [folder / "alone", folder / HOSTS[0] / "run"]
        one, two = (load_file(run / "adapter" / "adapter_model.safetensors") for run in runs)
        trained = [name for name in one if "lora_B" in name]  # these start at zero
        distance = sum((one[name] - two[name]).square().sum() for name in trained).sqrt()
        size = sum(one[name].square().sum() for name in trained).sqrt()
        completions = [[line["completion"] for line in lines(run / "rollouts.jsonl")] for run in runs]
        metrics = [lines(run / "metrics.jsonl") for run in runs]
        figures = {
            "equal completions": f"{sum(map(str.__eq__, *completions))} of {len(completions[0])}",
            "largest relative difference in grad_norm": max(
                abs(b["grad_norm"] / a["grad_norm"] - 1) for a, b in zip(*metrics, strict=True) if a["grad_norm"]
            ),
            "distance between the adapters, over how far one moved": float(distance / size),
            "bytes of the gradient": sum(value.nbytes for value in one.values()),
            "bytes sent in a step, by host": [
                (w - s) // (options.steps - 1) for w, s in zip(whole, start, strict=True)
            ],
            "seconds of a step, one core and two hosts": [median(m["seconds"] for m in own) for own in metrics],
            "files on the second host": len(list((folder / HOSTS[1]).iterdir())),
        }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
