"""What is measured, and the name under which its attempts are saved."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version

from afcurl.core.config import Config, override
from afcurl.core.types import digest_of
from afcurl.core.weights import settings_digest, weights_digest
from afcurl.grading.rewards import RewardFunction
from afcurl.results.identity import Identity, adapter_digest, grading_digest, problems_digest, settings_that_matter
from afcurl.rollout.endpoint import Endpoint, is_address
from afcurl.runs.choosing import adapter_at
from afcurl.runs.folder import RunFolder
from afcurl.tasks.dataset import Dataset


@dataclass(frozen=True)
class Subject:
    """A model with the settings to measure it by, and the data as those read it. A run also has an adapter."""

    name: str
    config: Config
    datasets: Sequence[Dataset]
    functions: Mapping[str, RewardFunction]  # the rewards that came from Python
    run: RunFolder | None = None
    adapter: Mapping[str, bytes] = field(default_factory=dict)
    step: int | None = None
    endpoint: Endpoint | None = None

    @property
    def base(self) -> "Subject":
        initial = self.run.initial_adapter() if self.run else {}
        name = self.run.config().init if self.run and initial else self.config.model
        return replace(self, name=name, run=None, adapter=initial, step=None)

    @cached_property
    def _model(self) -> tuple[str | None, str]:
        """Its weights, and all else in its files. Of a server, only the address is known."""
        name = self.config.model
        return (None, name) if self.endpoint else (weights_digest(name), settings_digest(name))

    def identity(self, dataset: Dataset, k: int) -> Identity:
        settings = settings_that_matter(self.config, k, self.functions)
        return Identity(self._model[0], adapter_digest(self.adapter), problems_digest(dataset.problems), settings)

    def store_name(self, dataset: Dataset, k: int) -> str:
        """It changes with all that the attempts depend on, and with nothing else, such as where a file lies."""
        scale = self.config.lora.alpha if self.adapter else None
        grading = version("afcurl"), grading_digest(), dataset.task.kind.of_golds.identity
        digest = digest_of(grading, self._model, scale, asdict(self.identity(dataset, k)))
        return f"{f'step-{self.step}' if self.run else 'model'}.{digest[:24]}.jsonl"


def subject_named(name: str, run: RunFolder | None, asked: Subject, checkpoint: str | int, base: str | None) -> Subject:
    """It has the settings and the data of `asked`, but its own model. `base` says where a run's model is now."""
    if is_address(name):
        endpoint = Endpoint(name, asked.config.runtime)
        served = override(asked.config, {"model": f"{endpoint.url}#{endpoint.model}"})
        return replace(asked, name=name, config=served, endpoint=endpoint)
    if run is None:
        return replace(asked, name=name, config=override(asked.config, {"model": name}))
    own = run.config()
    config = asked.config.model_copy(update={"model": base or own.model, "lora": own.lora})
    adapter, step = adapter_at(run, checkpoint)
    run.check_base(config)
    return replace(asked, name=name, config=config, run=run, adapter=adapter, step=step)
