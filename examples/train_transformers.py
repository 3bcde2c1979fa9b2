"""torchrun --nproc-per-node 8 examples/train_transformers.py imagenet.pack --output_dir runs/vit

Fine-tunes a Hugging Face model with ForAug. It takes the Trainer's own options, such as `--num_train_epochs 10` and
`--resume_from_checkpoint runs/vit/checkpoint-500`.
"""

import math

from transformers import AutoImageProcessor, AutoModelForImageClassification, HfArgumentParser, TrainingArguments

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.integrations.transformers import ForAugTrainer
from dali_foraug.pack import Pack


def main() -> None:
    parser = HfArgumentParser(TrainingArguments, description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--model", default="google/vit-base-patch16-224", help="a name on the Hub, or a folder")
    args, own = parser.parse_args_into_dataclasses()
    if args.max_steps > 0:
        parser.error("ForAug's schedule of originals counts epochs. Give --num_train_epochs in place of --max_steps.")

    # From the checkpoint when resuming: the Trainer itself skips weights that transformers renames as it saves them.
    model = AutoModelForImageClassification.from_pretrained(
        args.resume_from_checkpoint or own.model,
        id2label=dict(enumerate(Pack(own.pack).classes)),
        ignore_mismatched_sizes=True,
    )
    processor = AutoImageProcessor.from_pretrained(own.model)
    size = getattr(model.config, "image_size", 224)
    pixels = {"image_size": size, "mean": processor.image_mean, "std": processor.image_std}
    outputs = {"pixel_values": "images", "labels": "labels"}
    train = ForAugLoader(
        own.pack,
        batch_size=args.train_batch_size,
        recipe=Recipe(label_smoothing=0.1, **pixels),
        epochs=math.ceil(args.num_train_epochs),
        seed=args.seed,
        device=args.device,
        outputs=outputs,
    )
    val = ForAugLoader(
        own.pack,
        split="val",
        batch_size=args.eval_batch_size,
        recipe=Recipe.evaluation(**pixels),
        device=args.device,
        outputs=outputs,
    )

    trainer = ForAugTrainer(
        model,
        args,
        train_dataset=train,
        eval_dataset=val,
        processing_class=processor,
        compute_metrics=lambda result: {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()},
    )
    trainer.train(args.resume_from_checkpoint)
    trainer.log_metrics("eval", trainer.evaluate())


if __name__ == "__main__":
    main()
