"""The docs say what the code does. A name counts as documented only where it heads a row of its table."""

import re
from pathlib import Path

import folders
import typer.main
from places import ROOT
from served import saying

import afcurl
from afcurl.cli import app
from afcurl.core.config import load_config
from afcurl.core.config.listing import listed
from afcurl.grading.graders import ExactGrader
from afcurl.tasks import kind, task, text


def table(page, heading):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    rows = re.search(rf"^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)[1].splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_the_reference_gives_every_setting_with_defaults_value_and_its_meaning():
    settings = list(listed(load_config("default")))
    assert all(one.meaning for one in settings)
    expected = [[f"`{one.key}`", one.as_typed and f"`{one.as_typed}`", one.meaning] for one in settings]
    assert table("reference.md", "Setting") == expected


def test_the_reference_gives_every_command_and_says_which_take_each_option():
    commands = typer.main.get_command(app).commands
    assert {names(row[0])[0].split()[1] for row in table("reference.md", "Command")} == set(commands)
    documented = {
        (command, option.split()[0])
        for options, of, _ in table("reference.md", "Option")
        for option in names(options)
        for command in (set(commands) - set(names(of)) if of.startswith("all but") else names(of))
    }
    taken = {(name, o) for name, c in commands.items() for p in c.params for o in (*p.opts, *p.secondary_opts)}
    assert documented == {(command, option) for command, option in taken if option.startswith("--")}


def test_the_reference_gives_every_file_of_a_run(model_folder, server, offline_wandb):
    folders.pumps()
    server.reply = lambda body: saying("Cold: run")
    folders.train(model_folder, "first", steps=1)
    more = {"log.tensorboard": True, "log.wandb": True, "teacher.model": server.url}
    dev = [{"question": "Fan?", "answer": "run"}]
    afcurl.train(model=model_folder, data="a.csv", dev=dev, steps=1, init="first", settings=folders.SETTINGS | more)
    afcurl.evaluate("run", "a.csv", limit=1)
    rows = {names(path)[0].split("/")[0]: "" for path, _ in table("reference.md", "Path")}
    for path, holds in table("reference.md", "Path"):
        rows[names(path)[0].split("/")[0]] += holds
    budgeted = {"teach.enabled": False, "budget.room": 24, "validation.problems": 1}
    afcurl.train(model=model_folder, data="arithmetic", budget=24, steps=1, out="short", settings=budgeted)
    labels = [{"question": f"Q{n}", "answer": ["hot", "cold"][n % 2]} for n in range(20)]
    afcurl.ask(afcurl.train(model=model_folder, data=labels, steps=1, out="labels"), "Q")
    assert {path.name for run in ("run", "short", "labels") for path in Path(run).iterdir()} == set(rows)
    for folder, pattern in (("checkpoints", "*/*"), ("eval", "*")):
        found = {path.name for path in Path("run", folder).glob(pattern)}
        assert found == {name.rstrip("/") for name in names(rows[folder])}


def test_the_architecture_names_every_package_and_where_additions_are_listed():
    source = ROOT / "src" / "afcurl"
    layers = {name for row in table("architecture.md", "Layer") for name in names(row[1]) if name.endswith("/")}
    assert layers == {f"{path.parent.name}/" for path in source.glob("*/__init__.py")}
    for _, file, _, listing in table("architecture.md", "For a new"):
        name, home, *_ = names(listing)
        assert (source / names(file)[0]).parent.is_dir() and name in (source / home).read_text(encoding="utf-8")


def test_the_kind_that_the_architecture_shows_needs_one_line_more(model_folder, monkeypatch):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = vars(text) | vars(kind) | {"re": re, "ExactGrader": ExactGrader}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    monkeypatch.setattr(task, "KINDS", (names["Colours"], *task.KINDS))
    rows = [{"question": f"Paint {n}", "answer": f"#ff88{n:02}"} for n in range(10)]
    afcurl.train(model=model_folder, data=rows, steps=1)
    assert folders.lines("run/rollouts.jsonl")[0]["taught"]
    assert afcurl.evaluate("run", rows, limit=1, base=False)[0]["kind"] == {"name": "colours"}


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_script_that_comes_from_trl_runs(model_folder):
    lines = [cell.strip("`") for _, cell in table("trl.md", "TRL")]
    script = "\n".join(lines).replace("HuggingFaceTB/SmolLM2-135M-Instruct", model_folder).replace("=100", "=1")
    rows = [{"prompt": [{"role": "user", "content": f"{n}?"}], "limit": 9 * n} for n in range(8)]
    names = {"train": rows[:4], "dev": rows[4:6], "test": rows[6:], "polite": lambda text, row: 1, "watch": len}
    exec(script, names)
    assert names["results"][0]["terms"].keys() == {"brief", "reward"} and Path("adapter/README.md").is_file()
