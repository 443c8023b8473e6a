"""Where a run does the work that comes before its first step: the survey, and the writing of solutions."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from afcurl.core.config import Config
from afcurl.core.distributed import Group
from afcurl.progress import Progress
from afcurl.runs.folder import RunFolder
from afcurl.runs.initial import read_initial


class Workplace(NamedTuple):
    run: RunFolder  # Only the process that leads reads and writes it.
    progress: Progress
    group: Group

    def before_beginning(self) -> AbstractContextManager[None]:
        return self.run.before_beginning() if self.group.leads else nullcontext()

    def initial_adapter(self, config: Config) -> Mapping[str, bytes]:
        """Return the adapter of `--init`, or nothing."""
        if not config.init:
            return {}
        return self.group.files_from_leader(read_initial(config.init).files if self.group.leads else {})
