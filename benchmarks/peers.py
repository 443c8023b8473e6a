"""afcurl beside its peers, on the same work. Needs the `bench` extra.

    python benchmarks/peers.py steps      # whole training steps, beside TRL's GRPO
    python benchmarks/peers.py sampling   # sampling alone, beside transformers' generate()
    python benchmarks/peers.py teach      # the teach stage, beside TRL's SFTTrainer
    python benchmarks/peers.py greedy     # decoding, beside llama.cpp in q8_0, and OpenVINO GenAI with --openvino

Each contender runs in a process of its own, one after the other. The peer is tried with several settings. A machine's
speed drifts, so afcurl runs before and after each of them. The ratio is of its median to the peer's best.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import contenders

# afcurl makes these choices for its own process, and they help the peers too. They keep PyTorch's larger caches of
# kernels, which are faster.
FOR_PEERS = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "1024",
    "LRU_CACHE_CAPACITY": "1024",
}
USUAL = {
    "teach": {"data": "sensors-2:train", "batch_size": 8, "steps": 10, "micro_batches": [2, 8]},
    "greedy": {"model": "HuggingFaceTB/SmolLM2-360M-Instruct", "batch_size": 32, "max_new_tokens": 128},
}


def in_own_process(contender, arguments):
    command = [sys.executable, __file__, *arguments, "--only", contender]
    environment = os.environ | ({} if contender == "afcurl" else FOR_PEERS)
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    result = json.loads(done.stdout.splitlines()[-1])
    tokens = f"{result['tokens']:7} tokens" if "tokens" in result else ""
    peak = f"{result['peak_gb']:6.2f} GB" if result["peak_gb"] else ""
    print(f"{contender:20} {result['rate']:8.2f} a second {peak} {tokens} {result.get('note', '')}", flush=True)
    return result


def parsed():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["steps", "sampling", "teach", "greedy"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", default="gsm8k:train")
    parser.add_argument("--system", default=contenders.PAPER.prompt.system)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--quantize", default="none", help="afcurl's alone")
    parser.add_argument("--plain", action="store_true", help="without afcurl's compiled kernels")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-new-tokens", type=int, default=192)
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[1, 2, 4, 8], help="TRL's, to try")
    parser.add_argument("--openvino", type=Path, help="a virtual environment with openvino-genai and optimum-intel")
    parser.add_argument("--files", type=Path, default=Path("runs/peers"), help="where the peers' model files are kept")
    parser.add_argument("--lengths", help=argparse.SUPPRESS)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.set_defaults(**USUAL.get(parser.parse_args().what, {}))
    return parser.parse_args()


def peers_of(args):
    if args.what == "teach":
        return [f"trl:{size}" for size in args.micro_batches]
    if args.what == "greedy":
        args.files.mkdir(parents=True, exist_ok=True)
        return ["llama:off", "llama:on", *(["openvino:int8", "openvino:fp16"] if args.openvino else [])]
    return ["generate:adapter", "generate:bare"] if args.what == "sampling" else ["trl"]


def with_lengths(arguments, result):
    """Return the arguments that give a peer the lengths of the completions in `result`."""
    return [*arguments, f"--lengths={json.dumps(result.get('lengths'))}"]


def main():
    args = parsed()
    if args.only:
        from afcurl.policy.hardware import choose_device
        from afcurl.policy.memory import peak_bytes

        name, _, setting = args.only.partition(":")
        result = getattr(contenders, f"{name}_{args.what}")(args, setting)
        print(json.dumps({"peak_gb": peak_bytes(choose_device("auto")) / 1e9} | result))
        return
    ours, theirs = [in_own_process("afcurl", sys.argv[1:])], {}
    for peer in peers_of(args):
        theirs[peer] = in_own_process(peer, with_lengths(sys.argv[1:], ours[0]))["rate"]
        ours.append(in_own_process("afcurl", sys.argv[1:]))
    rate, unit = median(result["rate"] for result in ours), "examples" if args.what == "teach" else "tokens"
    print(f"{rate:.1f} {unit} a second")
    print(*(f"{rate / theirs[peer]:.2f} times {peer}" for peer in sorted(theirs, key=theirs.get)[::-1]), sep="\n")
    if args.what == "steps":
        limit = median(result["limit_tokens_per_second"] for result in ours)
        print(f"{rate / limit:.0%} of the limit of {limit:.0f} tokens a second")


if __name__ == "__main__":
    main()
