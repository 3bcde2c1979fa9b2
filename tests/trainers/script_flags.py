"""The data flags of DeiT's and torchvision's scripts, at their defaults, apart from sizes that suit the test packs."""

from argparse import Namespace

_SHARED = {"batch_size": 16, "epochs": 3, "start_epoch": 0, "device": "cpu", "distributed": False}
_DEFAULTS = {
    "DeiT": {
        **{"data_set": "IMNET", "input_size": 40, "eval_crop_ratio": 0.875, "dist_eval": False, "num_workers": 1},
        **{"aa": "rand-m9-mstd0.5-inc1", "train_interpolation": "bicubic", "color_jitter": 0.3, "seed": 0},
        **{"reprob": 0.25, "remode": "pixel", "recount": 1, "repeated_aug": True, "ThreeAugment": False, "src": False},
    },
    "torchvision": {
        **{"train_crop_size": 40, "val_crop_size": 40, "val_resize_size": 46, "interpolation": "bilinear"},
        **{"auto_augment": None, "random_erase": 0.0, "mixup_alpha": 0.0, "cutmix_alpha": 0.0, "backend": "pil"},
        **{"ra_sampler": False, "ra_reps": 3, "weights": None, "test_only": False, "workers": 1},
    },
}


def args_of(script, pack, **flags):
    return Namespace(**_SHARED | _DEFAULTS[script] | flags, data_path=str(pack))
