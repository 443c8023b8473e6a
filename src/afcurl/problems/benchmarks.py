"""The paper's data sets by name, and data sets on the hub."""

from collections.abc import Iterable
from typing import NamedTuple

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, first_line, lacking_extra
from afcurl.problems.formats.parquet import BATCH_ROWS, arrow_rows
from afcurl.problems.formats.rows import Reread, Row


class Benchmark(NamedTuple):
    hub_id: str
    splits: dict[str, str]  # our name to the hub's
    config: str | None = None


_TEST, _AS_TRAIN, _BOTH = {"test": "test"}, {"test": "train"}, {"train": "train", "test": "test"}
BENCHMARKS = {
    "gsm8k": Benchmark("openai/gsm8k", _BOTH, "main"),
    "math": Benchmark("DigitalLearningGmbH/MATH-lighteval", _BOTH),
    "math500": Benchmark("HuggingFaceH4/MATH-500", _TEST),
    "minerva": Benchmark("math-ai/minervamath", _TEST),
    "olympiadbench": Benchmark("Hothan/OlympiadBench", _AS_TRAIN, "OE_TO_maths_en_COMP"),
    "amc23": Benchmark("math-ai/amc23", _TEST),
    "aime24": Benchmark("HuggingFaceH4/aime_2024", _AS_TRAIN),
    "aime25": Benchmark("MathArena/aime_2025", _AS_TRAIN),
    "brumo25": Benchmark("MathArena/brumo_2025", _AS_TRAIN),
    "cmimc25": Benchmark("MathArena/cmimc_2025", _AS_TRAIN),
    "hmmt25": Benchmark("MathArena/hmmt_feb_2025", _AS_TRAIN),
}
PAPER = [name for name in BENCHMARKS if name != "math"]  # the ten that it is measured on


def read_hub(hub_id: str, config: str | None, split: str, columns: Columns) -> Iterable[Row]:
    try:
        import datasets
    except ImportError as error:
        raise lacking_extra(f"Loading {hub_id} from the hub", "hub") from error
    try:
        table = datasets.load_dataset(hub_id, config, split=split)
    except Exception as error:  # the network, the hub and each file format raise their own kinds
        raise AfcurlError(
            f"The split '{split}' of {hub_id} cannot be loaded from the hub: {first_line(error)}\n"
            "Check the name. Without a network, name a file, or set AFCURL_DATA to a folder of NAME/SPLIT files."
        ) from error
    # Arrow's own rows, so that a column of images is not decoded.
    arrow = table.with_format("arrow")[:]
    return Reread(
        lambda: arrow_rows(f"{hub_id}:{split}", table.features.arrow_schema, arrow.to_batches(BATCH_ROWS), columns)
    )
