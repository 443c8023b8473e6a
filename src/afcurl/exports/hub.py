"""Putting an export on the Hugging Face Hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from afcurl.core.errors import AfcurlError, first_line


class Repository:
    """It is made, or checked, at once: a missing login must not show only after a long export."""

    def __init__(self, name: str, public: bool) -> None:
        from huggingface_hub import HfApi

        if name.count("/") != 1:
            raise AfcurlError(f"--push takes OWNER/NAME, but was given '{name}'.")
        self._api, self._name = HfApi(), name
        with self._reaching():
            self.url = str(self._api.create_repo(name, private=not public, exist_ok=True))
            is_private = self._api.model_info(name).private
        if not (public or is_private):
            raise AfcurlError(f"{name} exists and is public, so nothing was pushed. Give --public, or another name.")

    def put(self, paths: Sequence[Path], message: str) -> None:
        """In one commit. A folder stands for its files, and a lone card becomes the front page."""
        from huggingface_hub import CommitOperationAdd

        files: dict[str, Path] = {}
        for path in paths:
            if path.is_dir():
                files |= {one.relative_to(path).as_posix(): one for one in sorted(path.rglob("*")) if one.is_file()}
            else:
                files["README.md" if path.suffix == ".md" else path.name] = path
        with self._reaching():
            additions = [CommitOperationAdd(name, file) for name, file in files.items()]
            self._api.create_commit(self._name, additions, commit_message=message)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the network, the hub and its client each raise their own kinds
            raise AfcurlError(
                f"Nothing could be pushed to {self._name}: {first_line(error)}\n"
                "Check the name and the network, and run `hf auth login` with a token that may write there."
            ) from error
