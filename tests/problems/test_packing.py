import hashlib
import json
import tracemalloc
from dataclasses import astuple
from pathlib import Path
from random import Random

import pytest

import afcurl
from afcurl.core import packing
from afcurl.core.config import load_config
from afcurl.trainer.schedule import suited


def table(rows, timed=False):
    draw = Random(0)
    lines = [
        f"2024-03-04 {n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}," * timed
        + f"{draw.randrange(900)},{draw.randrange(90) or ''},{'7' if n == 5 else draw.choice(['ok', 'ok', 'hot'])}"
        for n in range(rows)
    ]
    Path("t.csv").write_text("\n".join(["time," * timed + "heat,load,state", *lines]))


@pytest.mark.parametrize(
    ("timed", "settings"),
    [(False, {}), (True, {}), (False, {"validation.stratified": False}), (False, {"data": ["t.csv", "t.csv"]})],
)
def test_packed_problems_are_split_as_plain_ones_are(monkeypatch, timed, settings):
    table(2500, timed)
    config = load_config("default", {"data": "t.csv", "columns.target": "state"} | settings)
    plain = suited(config, ())[1]
    monkeypatch.setattr(packing, "MOST_UNPACKED", 100)
    packed = suited(config, ())[1]
    assert isinstance(packed.train, packing.Packed) and isinstance(plain.train, tuple)
    assert [*map(astuple, packed.train + packed.dev)] == [*map(astuple, (*plain.train, *plain.dev))]
    assert packing.by_answer(packed.train) == packing.by_answer(plain.train)
    whole = json.dumps([[(one.asked, one.answer, one.choices) for one in part] for part in (plain.train, plain.dev)])
    assert packed.fingerprint == plain.fingerprint == hashlib.sha256(whole.encode()).hexdigest()


def test_a_large_files_problems_take_less_than_four_times_its_size(monkeypatch):
    table(8000, timed=True)
    monkeypatch.setattr(packing, "MOST_UNPACKED", 100)
    afcurl.data("t.csv", target="state")  # for its imports
    tracemalloc.start()
    data = afcurl.data("t.csv", target="state")
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(data.problems) == 7999 and size < 4 * Path("t.csv").stat().st_size
