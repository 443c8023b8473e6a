"""Reading a user's text file."""

import json
from pathlib import Path

from afcurl.errors import AfcurlError


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 of a spreadsheet's "Unicode text"."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise AfcurlError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AfcurlError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from error
