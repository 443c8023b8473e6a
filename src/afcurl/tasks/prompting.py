"""How a model is asked for its answer, where the user has not said. Training and measuring choose alike."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from afcurl.core.config.schema import JudgeSettings
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.grading.regions import marker_of, region_asked_for
from afcurl.tasks.kind import Kind

log = logging.getLogger(__name__)

_LOOKED_AT = 200


def prompt_defaults(
    kind: Kind, problems: Sequence[Problem], settings: JudgeSettings, fixed: Collection[str]
) -> dict[str, Any]:
    """Return the kind's own prompt and marker, or else the marker that most questions ask for themselves."""
    if defaults := kind.prompt_defaults(settings.system):
        return defaults
    sample = problems[:: len(problems) // _LOOKED_AT + 1]
    ((asked, count),) = Counter(tuple(region_asked_for(one.asked).items()) for one in sample).most_common(1) or [
        ((), 0)
    ]
    if not asked or 2 * count <= len(sample) or settings.region.kind != "boxed":
        return {}
    marker = marker_of(settings.region.model_copy(update={key.removeprefix("region."): x for key, x in asked}))
    if "region.kind" in fixed or "\\boxed" in settings.system:
        options = " ".join(f"--set '{key}={value}'" for key, value in asked)
        raise AfcurlError(
            f"The questions ask for the answer as '{marker}', and the settings for a box, so a reply that obeys a "
            f"question would be wrong. Give {options}, and write {{marker}} for the format in prompt.system."
        )
    log.info("The questions ask for the answer as '%s', so that is the marker.", marker)
    return dict(asked)
