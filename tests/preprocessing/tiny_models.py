"""The real model classes, a few channels wide and randomly initialised, saved as users' models are."""

import string

import torch

_TRANSFORMER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _clip_tokenizer(length):
    from transformers import CLIPTokenizer

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer({word: n for n, word in enumerate(words)}, [], pad_token="!", model_max_length=length)


def _clip_text(length):
    return {
        **_TRANSFORMER,
        "vocab_size": 55,
        "max_position_embeddings": length,
        "bos_token_id": 53,
        "eos_token_id": 54,
        "pad_token_id": 0,
    }


def _shake(model, std):
    """The classes' own initial weights give nearly the same output for every input."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=std) if parameter.ndim > 1 else parameter.clamp_(-1, 1)
    return model


def _with_partial_masks(sam, bias):
    """Without the bias, the outline of three random candidates is the whole photo."""
    for head in _shake(sam, 0.2).mask_decoder.output_hypernetworks_mlps:
        torch.nn.init.constant_(getattr(head, "proj_out", head.layers[-1]).bias, bias)
    return sam


def save_owl_vit(folder):
    import transformers as tf

    vision = {**_TRANSFORMER, "image_size": 64, "patch_size": 16}
    torch.manual_seed(0)
    model = tf.OwlViTForObjectDetection(
        tf.OwlViTConfig(text_config=_clip_text(32), vision_config=vision, projection_dim=32)
    )
    _shake(model, 0.15).save_pretrained(folder)
    images = tf.OwlViTImageProcessor(size={"height": 64, "width": 64})
    tf.OwlViTProcessor(images, _clip_tokenizer(32)).save_pretrained(folder)
    return folder


def save_grounding_dino(folder):
    import transformers as tf

    # The model finds the ends of phrases by BERT's own token ids.
    words = [f"[unused{n}]" for n in range(1100)]
    for n, word in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1010: ",", 1012: "."}.items():
        words[n] = word
    words += ["a", "type", "of", "cup", "container", "cat", "feline", "carnivore"]
    backbone = tf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4])
    config = tf.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=tf.BertConfig(**_TRANSFORMER, vocab_size=len(words)),
        num_queries=6,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
    )
    torch.manual_seed(0)
    tf.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    images = tf.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 192})
    tf.GroundingDinoProcessor(images, tf.BertTokenizer({word: n for n, word in enumerate(words)})).save_pretrained(
        folder
    )
    return folder


def save_sam(folder):
    import transformers as tf

    config = tf.SamConfig(
        vision_config={
            "hidden_size": 32,
            "output_channels": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": 128,
            "window_size": 4,
            "global_attn_indexes": [1],
            "num_pos_feats": 16,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
    )
    torch.manual_seed(0)
    _with_partial_masks(tf.SamModel(config), -1.5).save_pretrained(folder)
    return folder


def save_sam2(folder):
    """With the parts for video, as SAM 2.1 is published, and the tiny model's number of blocks."""
    import transformers as tf

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "num_attention_heads_per_stage": [1] * 4,
        "window_size_per_stage": [8, 4, 4, 2],
    }
    vision = {
        "backbone_config": backbone,
        "backbone_channel_list": [64, 32, 16, 8],
        "backbone_feature_sizes": [[64, 64], [32, 32], [16, 16]],
        "fpn_hidden_size": 32,
    }
    config = tf.Sam2VideoConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 256},
        mask_decoder_config=tf.Sam2VideoMaskDecoderConfig(
            hidden_size=32, mlp_dim=32, num_attention_heads=2, iou_head_hidden_dim=32
        ),
        image_size=256,
        memory_attention_num_layers=1,
    )
    torch.manual_seed(0)
    _shake(tf.Sam2VideoModel(config), 0.2).save_pretrained(folder)
    return folder


def official_sam():
    from segment_anything import modeling

    torch.manual_seed(0)
    sam = modeling.Sam(
        modeling.ImageEncoderViT(img_size=128, embed_dim=768, depth=1, mlp_ratio=0.1, out_chans=32),
        modeling.PromptEncoder(32, (8, 8), (128, 128), 16),
        modeling.MaskDecoder(transformer_dim=32, transformer=modeling.TwoWayTransformer(1, 32, 2, 32)),
    )
    _with_partial_masks(sam, -0.8)
    _shake(sam.image_encoder, 0.02)  # it is 768 wide, and would overflow in half precision
    return sam.eval()


def save_classifier(folder, classes=1000, seed=0):
    import timm

    torch.manual_seed(seed)
    model = timm.create_model("test_resnet", num_classes=classes)
    torch.nn.init.normal_(model.fc.weight, std=5)
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return folder


class _Lama(torch.nn.Module):
    """big-lama.pt's signature, with its stride of 8 and its Fourier step."""

    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(4, 4, 8, stride=8)
        self.up = torch.nn.ConvTranspose2d(4, 3, 8, stride=8)

    def forward(self, image, mask):
        features = self.down(torch.cat([image * (1 - mask), mask], dim=1))
        features = torch.fft.irfft2(torch.fft.rfft2(features), s=features.shape[-2:])
        return mask * self.up(features).sigmoid() + (1 - mask) * image


def save_lama(path):
    torch.manual_seed(0)
    torch.jit.script(_Lama()).save(str(path))
    return path


# Stands in for the community pipeline: SDXL's inpainting for two steps, behind the same extra arguments. Both
# scale the image and multiply it by the mask before they move either. The community's also pools the mask as given.
_ERASER = """
from diffusers import StableDiffusionXLInpaintPipeline


class Eraser(StableDiffusionXLInpaintPipeline):
    def __call__(
        self, *, AAS, rm_guidance_scale, ss_steps, ss_scale, AAS_start_step, AAS_start_layer, AAS_end_layer,
        num_inference_steps, **others
    ):
        mask = others["mask_image"]
        assert (mask.shape, mask.dtype, mask.device) == ((1, 1, 1024, 1024), self.unet.dtype, self.unet.device)
        return super().__call__(num_inference_steps=2, **others)
"""


def save_sdxl(folder):
    import diffusers
    import transformers as tf

    torch.manual_seed(0)
    text = tf.CLIPTextConfig(**_clip_text(8), projection_dim=32)
    narrow = {"layers_per_block": 1, "norm_num_groups": 2}
    diffusers.StableDiffusionXLPipeline(
        vae=diffusers.AutoencoderKL(
            **narrow,
            block_out_channels=(2,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            mid_block_add_attention=False,
        ),
        unet=diffusers.UNet2DConditionModel(
            **narrow,
            block_out_channels=(4, 4, 4),
            down_block_types=("DownBlock2D",) * 3,
            up_block_types=("UpBlock2D",) * 3,
            attention_head_dim=1,
            cross_attention_dim=64,
            addition_embed_type="text_time",
            addition_time_embed_dim=2,
            projection_class_embeddings_input_dim=44,
        ),
        text_encoder=tf.CLIPTextModel(text),
        text_encoder_2=tf.CLIPTextModelWithProjection(text),
        tokenizer=_clip_tokenizer(8),
        tokenizer_2=_clip_tokenizer(8),
        scheduler=diffusers.EulerDiscreteScheduler(),
    ).save_pretrained(folder)
    (folder / "pipeline_stable_diffusion_xl_attentive_eraser.py").write_text(_ERASER)
    return folder
