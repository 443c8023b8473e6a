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


def agreement(first: Path, second: Path) -> dict[str, object]:
    one, two = (load_file(run / "adapter" / "adapter_model.safetensors") for run in (first, second))
    trained = [name for name in one if "lora_B" in name]  # these start at zero
    distance = sum((one[name] - two[name]).square().sum() for name in trained).sqrt()
    rollouts, metrics = (
        list(zip(lines(first / name), lines(second / name), strict=True))
        for name in ("rollouts.jsonl", "metrics.jsonl")
    )
    differing = [a["step"] for a, b in rollouts if a["completion"] != b["completion"]]
    return {
        "completions that differ": f"{len(differing)} of {len(rollouts)}",
        "first at step": min(differing, default=None),
        "relative difference in grad_norm": [f"{abs(b['grad_norm'] / a['grad_norm'] - 1):.0e}" for a, b in metrics],
        "distance between the adapters, over how far one moved": float(
            distance / sum(one[name].square().sum() for name in trained).sqrt()
        ),
        "median seconds of a step": [median(line["seconds"] for line in own) for own in zip(*metrics, strict=True)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = ["batch_size=15", "runtime.dtype=float32", "runtime.device=cpu", "validation.every=0"]
    settings += ["teach.enabled=false", "optimizer.lr=4e-4", "optimizer.betas=[0.9,0.99]", "optimizer.average=0"]
    settings += ["prompt.system=Give your decision in the format {marker}.", *options.set]
    train = ["train", "--model=HuggingFaceTB/SmolLM2-135M-Instruct", "--data=sensors", "--max-new-tokens=20"]
    train += [f"--steps={options.steps}", *(f"--set={setting}" for setting in settings)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as name, network():
        folder = Path(name)
        # The second is a control: one process, which only adds its numbers up in another order.
        for more in (["--out=alone"], ["--out=control", "--set=runtime.micro_batch_tokens=300"]):
            command = [sys.executable, "-m", "afcurl", *train, *more]
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        start = on_both(folder, [*train, "--steps=1", "--out=short"], environment)
        whole = on_both(folder, train, environment)
        on_both(folder, ["eval", "run", "--data=sensors", "--limit=9", "--no-base"], environment)
        figures = {
            "two hosts against one process": agreement(folder / "alone", folder / HOSTS[0] / "run"),
            "other micro-batches against one process": agreement(folder / "alone", folder / "control"),
            "bytes sent in a step, by host": [
                (w - s) // (options.steps - 1) for w, s in zip(whole, start, strict=True)
            ],
            "files on the second host": len(list((folder / HOSTS[1]).iterdir())),
        }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
