"""python examples/train_lightning.py imagenet.pack --devices 8

Trains a timm model with ForAug under Lightning. `--resume CHECKPOINT` goes on with the very next samples, since
Lightning keeps the loader's state in its checkpoints.
"""

import argparse
from collections.abc import Iterable
from typing import Any

import lightning
import timm
import torch
from lightning.pytorch.loggers import CSVLogger

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.integrations.lightning import prepare
from dali_foraug.pack import Pack


class Classifier(lightning.LightningModule):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.args = args
        self.model = timm.create_model(args.model, num_classes=len(Pack(args.pack).classes))

    # Built in these hooks, because only by then has Lightning started the ranks and chosen their devices.
    def train_dataloader(self) -> Iterable[Any]:
        args = self.args
        recipe = Recipe(image_size=args.image_size, cutmix=1.0, label_smoothing=0.1)
        loader = ForAugLoader(
            args.pack, batch_size=args.batch_size, recipe=recipe, epochs=args.epochs, device=self.device
        )
        return prepare(self.trainer, loader)

    def val_dataloader(self) -> Iterable[Any]:
        args = self.args
        recipe = Recipe.evaluation(image_size=args.image_size)
        loader = ForAugLoader(args.pack, split="val", batch_size=args.batch_size, recipe=recipe, device=self.device)
        return prepare(self.trainer, loader)

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.model(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = batch
        accuracy = (self.model(images).argmax(1) == labels).float().mean()
        self.log("accuracy", accuracy, prog_bar=True, sync_dist=True, batch_size=len(labels))

    def configure_optimizers(self) -> tuple[list[torch.optim.Optimizer], list[torch.optim.lr_scheduler.LRScheduler]]:
        optimizer = torch.optim.AdamW(self.parameters(), self.args.lr, weight_decay=0.05)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.args.epochs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack")
    parser.add_argument("--output", default=".", help="where lightning_logs goes")
    parser.add_argument("--resume", metavar="CHECKPOINT")
    parser.add_argument("--devices", type=int, default=1, help="GPUs or, without any, processes")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=256, help="on each device")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--lr", type=float, default=1e-3)
    args = parser.parse_args()

    lightning.seed_everything(0)
    precision: Any = "32-true"  # many CPUs are ten times slower in bfloat16
    if torch.cuda.is_available():
        precision = "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    logger = CSVLogger(args.output)
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices, precision=precision, logger=logger)
    trainer.fit(Classifier(args), ckpt_path=args.resume)


if __name__ == "__main__":
    main()
