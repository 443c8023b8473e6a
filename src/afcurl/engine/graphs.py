"""Recording a decode step once and replaying it, which spares a GPU the launch of each kernel."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from afcurl.core.errors import first_line
from afcurl.policy.memory import is_out_of_memory

log = logging.getLogger(__name__)

Step = Callable[[Tensor], Tensor]  # from ids above positions, a column for each row, to hidden states
# Gives a function that runs the step on whatever the inputs then hold.
Capture = Callable[[Step, Tensor], Callable[[], Tensor]]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all recordings, as cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)


def capture_on_cuda(step: Step, inputs: Tensor) -> Callable[[], Tensor]:
    with torch.cuda.device(inputs.device):
        stream = _side_stream(inputs.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(inputs)  # libraries set themselves up on a first call, which must not be recorded
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # A recording that fails stays on its stream. Leaving the outer block switches back.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, stream=stream):
            output = step(inputs)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Graphs:
    def __init__(self, capture: Capture = capture_on_cuda) -> None:
        self._capture: Capture | None = capture

    def replayer(self, slots: int) -> Callable[[Step, Tensor, int], Tensor]:
        """It serves one cache, with a graph for each number of rows and each span of the slots that is read.

        Rows are padded to a power of two, and the padding writes to slots that are free.
        """
        recorded: dict[tuple[int, int], tuple[Tensor, Callable[[], Tensor] | None]] = {}

        def run(step: Step, inputs: Tensor, span: int) -> Tensor:
            rows = inputs.shape[1]
            size = min(slots, 1 << (rows - 1).bit_length())
            padded = torch.nn.functional.pad(inputs, (0, size - rows))
            if (size, span) not in recorded:
                recorded[size, span] = padded, self._recorded(step, padded)
            static, replay = recorded[size, span]
            if replay is None:
                return step(padded)[:rows]
            static.copy_(padded)
            return replay()[:rows]

        return run

    def _recorded(self, step: Step, inputs: Tensor) -> Callable[[], Tensor] | None:
        try:
            return self._capture(step, inputs) if self._capture else None
        except RuntimeError as error:
            if is_out_of_memory(error):  # The caller tries again with fewer slots.
                raise
            self._capture = None
            log.warning("The decode step cannot be recorded (%s). It runs eagerly, which is slower.", first_line(error))
            return None
