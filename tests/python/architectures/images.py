"""Models that classify, segment or describe pictures."""

import torch
from torch import nn, randn

from models import ENCODER, padding_mask

from .catalogue import ARCHITECTURES, Architecture, add_transformers, tokens
from .text import TEXT

# ---- transformers ----


def pictures(side=32):
    return {"pixel_values": randn(2, 3, side, side)}


def captioned():
    return pictures() | {"input_ids": tokens(3, 9)}


def captioned_patches():
    """SigLIP 2 takes pictures of any shape, already cut into patches."""
    return {
        "input_ids": tokens(3, 9),
        "pixel_values": randn(2, 24, 3 * 8 * 8),
        "pixel_attention_mask": padding_mask(24, 15),
        "spatial_shapes": torch.tensor([[4, 6], [5, 3]]),
    }


PATCHES = ENCODER | {"image_size": 32, "patch_size": 8}
add_transformers("vit", "ViTForImageClassification", pictures, **PATCHES)
add_transformers("beit", "BeitModel", pictures, **PATCHES, use_relative_position_bias=True)
add_transformers("dinov2", "Dinov2Model", lambda: pictures(48), **PATCHES)
add_transformers("yolos", "YolosForObjectDetection", pictures, **PATCHES | {"image_size": [32, 48]})
add_transformers("clip", "CLIPModel", captioned, text_config=TEXT, vision_config=PATCHES)
add_transformers("siglip", "SiglipModel", captioned, text_config=TEXT, vision_config=PATCHES)
add_transformers(
    "siglip2",
    "Siglip2Model",
    captioned_patches,
    text_config=TEXT,
    vision_config=ENCODER | {"patch_size": 8, "num_patches": 16},
)
add_transformers(
    "segformer",
    "SegformerForSemanticSegmentation",
    lambda: pictures(64),
    depths=[1, 1, 1, 1],
    hidden_sizes=[16, 32, 40, 64],
    decoder_hidden_size=32,
    initializer_range=0.1,
)

# ---- timm and torchvision ----


def add_classifier(name, library, make, side):
    def build():
        module = make()
        # Many start with a last layer so small that its bias would be the result.
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        layers[-1].reset_parameters()
        return module, (randn(2, 3, side, side),)

    ARCHITECTURES[name] = Architecture(library, build)


def add_timm(name, variant, side=64, **settings):
    def make():
        import timm

        return timm.create_model(variant, num_classes=10, **settings)

    add_classifier(name, "timm", make, side)


def add_torchvision(name, variant, side=64, **settings):
    def make():
        import torchvision

        return torchvision.models.get_model(variant, num_classes=10, **settings)

    add_classifier(name, "torchvision", make, side)


add_timm("convnext_v2", "convnextv2_atto", depths=(1, 1, 2, 1))
add_timm("efficientnet_v2", "test_efficientnet")
add_timm("nfnet", "test_nfnet")
add_timm("mobilenet_v4", "mobilenetv4_conv_small_050")
add_timm("ghostnet", "ghostnet_050")
add_timm("mobilevit", "mobilevit_xxs")
add_timm("edgenext", "edgenext_xx_small", depths=(1, 2, 2, 2))
add_timm("poolformer", "poolformer_s12")
add_timm("mlp_mixer", "mixer_s16_224", img_size=64)
add_timm("eva02", "eva02_tiny_patch14_224", 56, img_size=56, depth=2)
add_timm("xcit", "xcit_nano_12_p16_224", depth=2)
add_timm("swin_v2", "swinv2_tiny_window8_256", img_size=64, depths=(2, 2), num_heads=(3, 6))
add_timm("pvt_v2", "pvt_v2_b0", depths=(1, 1, 1, 1))

add_torchvision("resnet", "resnet18")
add_torchvision("squeezenet", "squeezenet1_1")
add_torchvision("mobilenet_v3", "mobilenet_v3_small")
add_torchvision("shufflenet_v2", "shufflenet_v2_x0_5")
add_torchvision("regnet", "regnet_y_400mf")
add_torchvision("googlenet", "googlenet", aux_logits=False, init_weights=False)
add_torchvision("lraspp", "lraspp_mobilenet_v3_large", weights_backbone=None)
