"""An export that is killed or fails leaves nothing in the way of the same command."""

import shutil
from pathlib import Path

import pytest
from shipping import run_of

import afcurl
from afcurl.exports import placing

PLACES = [("gguf", "out/m.gguf"), ("gguf", "out/deep/folder"), ("merged", "out/empty"), ("adapter", "out/new")]


def names():
    return sorted(str(path) for path in Path("out").rglob("*"))


def export_and_kill(monkeypatch, moves, **options):
    """The folder is left as it was after so many moves, as if no handler had run."""
    done, move = [], placing.move

    def dying(source, target):
        if len(done) == moves:
            shutil.copytree("out", "killed")
            raise KeyboardInterrupt
        done.append(move(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(placing, "move", dying)
        afcurl.export("run", **options)
    assert not any(Path(name).is_file() or "partial" in name for name in names())
    shutil.rmtree("out")
    Path("killed").rename("out")


@pytest.mark.parametrize(("kind", "out"), PLACES)
def test_the_same_command_works_after_a_kill(model_folder, monkeypatch, kind, out):
    run_of(model_folder)
    Path("out/empty").mkdir(parents=True)
    afcurl.export("run", format=kind, out=out)
    expected = names()
    for moves in range(1 if kind == "adapter" else 3):
        shutil.rmtree("out")
        Path("out/empty").mkdir(parents=True)
        export_and_kill(monkeypatch, moves, format=kind, out=out)
        afcurl.export("run", format=kind, out=out)
        assert names() == expected


def test_a_card_that_was_edited_after_the_kill_is_not_replaced(model_folder, monkeypatch):
    run_of(model_folder)
    Path("out").mkdir()
    export_and_kill(monkeypatch, 1, format="gguf", out="out/m.gguf")
    Path("out/m.md").write_text("notes")
    with pytest.raises(afcurl.AfcurlError, match=r"m\.md exists"):
        afcurl.export("run", format="gguf", out="out/m.gguf")
    assert Path("out/m.md").read_text() == "notes"


def test_an_export_that_is_running_is_left_alone(model_folder):
    run_of(model_folder)
    with placing.staging([Path("out")]) as (staged,):
        staged.mkdir()
        with pytest.raises(afcurl.AfcurlError, match="Another process is exporting"):
            afcurl.export("run", out="out")
    assert Path("out").is_dir()
