"""One HTML page that says what training did, and needs no network."""

from os import PathLike
from pathlib import Path

from afcurl.api.calling import verb
from afcurl.core.errors import AfcurlError
from afcurl.core.files import Names, as_names, write_whole
from afcurl.reports.evidence import read_runs
from afcurl.reports.page import is_replaceable, render


@verb
def report(runs: Names, *, out: str | PathLike[str] = "report.html") -> Path:
    """Write the page for one run or several, from their logs and their saved evaluations. Returns its path."""
    path = Path(out)
    if not (read := read_runs(as_names(runs))):
        raise AfcurlError("Name at least one run.")
    page = render(read)
    try:
        if path.exists() and (not path.is_file() or not is_replaceable(path)):
            raise AfcurlError(f"{path} exists and is not a report. Choose another --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page)
    except OSError as error:
        raise AfcurlError(f"The report cannot be written to {path}: {error.strerror}.") from error
    return path
