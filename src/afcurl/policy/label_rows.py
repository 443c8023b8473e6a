"""The trained rows of the label tokens. A row is both its token's output and its embedding."""

from typing import Any

from torch import Tensor, nn

# PEFT stores the whole rows of trainable tokens under this name.
SUFFIX = ".token_adapter.trainable_tokens_delta"


class LabelRows:
    def __init__(self, model: Any, ids: range) -> None:
        embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
        self.ids = ids
        self._modules = [embedding] if head.weight is embedding.weight else [embedding, head]
        self.module_names = [name for name, module in model.named_modules() if module in self._modules]
        self.parameter = nn.Parameter(head.weight[ids.start : ids.stop].detach().float().clone())
        embedding.register_forward_pre_hook(self._copy_into_model)

    def logits(self, states: Tensor) -> Tensor:
        return (states.float() @ self.parameter.T).to(states.dtype)

    def _copy_into_model(self, *_: Any) -> None:
        """This precedes every pass, as a step, a checkpoint or the moving average may have changed the rows."""
        for module in self._modules:
            module.weight.data[self.ids.start : self.ids.stop] = self.parameter.data
