"""A run's copy of the data that it was given in memory."""

from pathlib import Path

from afcurl.core.config import Config, override
from afcurl.core.files import write_whole
from afcurl.core.lent import lent


def with_copies(config: Config, folder: Path) -> Config:
    """The settings, naming the copies instead."""

    def copied(name: str) -> str:
        if name not in lent():
            return name
        folder.mkdir(exist_ok=True)
        write_whole(path := folder / f"{name[1:-1].replace(' ', '-')}.jsonl", "".join(lent()[name].lines))
        return str(path.resolve())

    names = {"data": [*map(copied, config.data)], "dev": copied(config.dev), "test": [*map(copied, config.test)]}
    return override(config, names)
