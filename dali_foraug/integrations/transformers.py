"""ForAugLoader under Hugging Face's Trainer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import accelerate
import torch
import transformers.trainer
from transformers import Trainer, TrainerCallback, default_data_collator
from transformers.trainer_callback import ExportableState

from ..errors import UsageError, require_version
from ..loader import ForAugLoader
from .accelerate import PreparedLoader, gather_samples

__all__ = ["ForAugTrainer"]


class ForAugTrainer(Trainer):
    """A Trainer that takes ForAugLoaders as its datasets. Other datasets behave as they always do.

    Evaluation and prediction cover each image once, in the dataset's order, on any number of ranks. Resuming decodes
    none of the batches that it skips. Arguments that ask for other batches than the loader's are refused.
    """

    compute_loss_func: Callable[..., torch.Tensor] | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_version(accelerate, "1.3")
        require_version(transformers, "4.57")
        if not hasattr(Trainer, "get_resumed_dataloader"):  # transformers < 5.25 calls skip_first_batches itself
            transformers.trainer.skip_first_batches = _skip_first_batches
        super().__init__(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        loader = self.train_dataset
        if not isinstance(loader, ForAugLoader):
            return super().get_train_dataloader()
        wanted = {"auto_find_batch_size": False, "train_sampling_strategy": "random", "group_by_length": False}
        for name, value in (wanted | {"data_seed": loader.seed}).items():
            if (given := getattr(self.args, name, None)) not in (None, value):
                raise UsageError(
                    f"{name}={given!r} cannot apply to this ForAugLoader. Leave it out, or give {value!r}."
                )
        self._choose_loss(loader)
        if not any(isinstance(each, ForAugRecipes) for each in self.callback_handler.callbacks):
            self.add_callback(ForAugRecipes)
        return self._prepared(loader, "train_batch_size")

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.train_dataset, ForAugLoader):
            self._choose_loss(self.train_dataset)  # set_recipe may have made the labels soft
        return super().get_batch_samples(*args, **kwargs)

    def _choose_loss(self, loader: ForAugLoader) -> None:
        """Uses cross-entropy for soft labels, which the model's loss would take for a multi-label problem.

        With `targets`, the model's loss stays, since only the model knows what they mean.
        """
        if self.compute_loss_func or loader._has_targets:
            return
        if loader.recipe.has_soft_labels:
            if self.args.label_smoothing_factor:
                raise UsageError("label_smoothing_factor needs hard labels. Use the recipe's label_smoothing instead.")
            self.compute_loss_func = _cross_entropy

    def floating_point_ops(self, inputs: dict[str, Any]) -> Any:
        """The Trainer counts the elements of the model's main input, which is a list where there are views."""
        count = super().floating_point_ops
        name = getattr(self.model, "main_input_name", "")
        if isinstance(self.train_dataset, ForAugLoader) and isinstance(views := inputs.get(name), list):
            return sum(count(inputs | {name: view}) for view in views)
        return count(inputs)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, PreparedLoader):
            return dataloader.from_batch(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        loader = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(loader, str):
            loader = self.eval_dataset[loader]
        if isinstance(loader, ForAugLoader):
            return self._prepared(loader, "eval_batch_size")
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, ForAugLoader):
            return self._prepared(test_dataset, "eval_batch_size")
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, PreparedLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # The Trainer restores its own gather function afterwards.
        self.gather_function = partial(
            gather_samples, self.accelerator, use_gather_object=self.args.eval_use_gather_object
        )
        # Each rank's loss must be its own batch's mean, since it is then weighted by that batch's size.
        across_devices, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args.average_tokens_across_devices = across_devices

    def _prepared(self, loader: ForAugLoader, batch_size_name: str) -> PreparedLoader:
        if loader.batch_size != (batch_size := getattr(self.args, batch_size_name)):
            raise UsageError(
                f"the loader has batch_size={loader.batch_size}, and per_device_{batch_size_name} gives {batch_size}. "
                f"Build the loader with batch_size=args.{batch_size_name}."
            )
        if self.args.dataloader_drop_last and not loader.drop_last:
            raise UsageError("dataloader_drop_last cannot apply to a ForAugLoader. Build it with drop_last=True.")
        if self.data_collator is not default_data_collator:
            raise UsageError("a ForAugLoader makes whole batches. Leave out data_collator.")
        if not isinstance(loader.outputs, dict):
            raise UsageError(
                'the Trainer needs dict batches. Build the loader with outputs={"pixel_values": "images", '
                '"labels": "labels"}.'
            )
        return PreparedLoader(loader, self.accelerator)


class ForAugRecipes(TrainerCallback, ExportableState):
    """Keeps the loader's state in the Trainer's checkpoints, under this class's name.

    The Trainer finds its place by counting updates. The state restores what `set_recipe` chose, and shows whether that
    count still means the same samples.
    """

    _loader: ForAugLoader | None = None
    _samples_per_update: int | None = None

    def state(self) -> dict[str, Any]:
        saved = None if self._loader is None else self._loader.state_dict()
        return {"args": {}, "attributes": {}, "loader": saved, "samples_per_update": self._samples_per_update}

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        self._loader = loader = train_dataloader.loader if isinstance(train_dataloader, PreparedLoader) else None
        # The Trainer's next save needs an entry, and the checkpoint may have none.
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {})
        if loader is None:
            return
        self._samples_per_update = samples = loader.batch_size * loader.world_size * args.gradient_accumulation_steps
        if not state.global_step or not saved.get("loader"):
            return
        if not args.ignore_data_skip and (before := saved.get("samples_per_update", samples)) != samples:
            raise UsageError(
                f"the checkpoint's updates had {before} samples and these have {samples}, so the Trainer would resume "
                "in the wrong place. Keep the product of the batch size, the ranks and the accumulation steps, or give "
                "ignore_data_skip=True."
            )
        has_set_recipe = bool(saved["loader"].get("set_recipe"))
        if has_set_recipe or not args.ignore_data_skip:
            loader.load_state_dict(saved["loader"], strict=has_set_recipe)
            loader.seek(0)  # the Trainer decides how many batches to skip


def _skip_first_batches(dataloader: Any, num_batches: int = 0) -> Any:
    if isinstance(dataloader, PreparedLoader):
        return dataloader.from_batch(num_batches)
    return accelerate.skip_first_batches(dataloader, num_batches)


def _cross_entropy(outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor | None = None) -> torch.Tensor:
    """`num_items_in_batch` counts the labels' elements in all the batches of one update."""
    loss = torch.nn.functional.cross_entropy(outputs["logits"], labels)
    return loss if num_items_in_batch is None else loss * labels.numel() / num_items_in_batch
