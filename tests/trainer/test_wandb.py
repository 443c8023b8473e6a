"""Weights & Biases, through the real library in its offline mode."""

import json
import sys
from pathlib import Path

import folders
from wandb.proto.wandb_internal_pb2 import Record

import afcurl


def records(path):
    """Of a log in LevelDB's format that fits its first block."""
    data, place = path.read_bytes(), 7
    assert len(data) < 32_768
    while place < len(data):
        length = int.from_bytes(data[place + 4 : place + 6], "little")
        yield Record.FromString(data[place + 7 : place + 7 + length])
        place += 7 + length


def test_steps_terms_and_validations_go_to_one_run_across_a_resume(model_folder, offline_wandb):
    for steps in (1, 2):
        afcurl.train(
            model=model_folder,
            data=[{"prompt": f"Secret {n}?"} for n in range(10)],
            reward={"length": lambda completion, row: len(completion)},
            steps=steps,
            max_new_tokens=4,
            settings={"log.wandb": True, "log.tensorboard": True},
        )
    files = sorted(Path("run/wandb").glob("offline-*/*.wandb"))
    logged = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for file in files
        for record in records(file)
        if record.HasField("history")
    ]
    for group, log in (("train", "metrics"), ("validation", "validation")):
        sent = [(one["step"], one[key]) for one in logged if (key := f"{group}/terms/length") in one]
        assert sent == [(line["step"], line["terms"]["length"]) for line in folders.lines(f"run/{log}.jsonl")]
    assert len({file.name for file in files}) == 1 and not any(b"Secret" in file.read_bytes() for file in files)


def test_no_path_is_sent(model_folder, offline_wandb, monkeypatch):
    data = Path(folders.pumps()).resolve()
    monkeypatch.setattr(sys, "argv", [str(Path("train.py").resolve()), "--data", str(data)])
    afcurl.train(model=model_folder, data=data, steps=1, max_new_tokens=8, settings={"log.wandb": True})
    (folder,) = Path("run/wandb").glob("offline-*")
    sent = b"".join(file.read_bytes() for file in (*folder.glob("*.wandb"), *folder.glob("files/*.*")))
    assert data.name.encode() in sent
    for path in (Path.cwd().parent, sys.prefix, Path(afcurl.__file__).parents[2]):
        assert str(path).encode() not in sent
