"""torchvision's detectors. Their loops and branches depend on data, so they are scripted."""

import torch
from torch import Tensor, nn

from .catalogue import ARCHITECTURES, SCRIPTED, Architecture


class Detector(nn.Module):
    """A scripted detector gives its losses too, and an eager one does not. This gives neither."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, picture: Tensor) -> dict[str, Tensor]:
        if torch.jit.is_scripting():
            return self.inner([picture])[1][0]
        return self.inner([picture])[0]


def picture(height=120, width=150):
    """Patches of colour, which unlike noise give each box other features."""
    return nn.functional.interpolate(torch.rand(1, 3, 6, 7), (height, width), mode="bilinear")[0]


def small_pyramid(**settings):
    from torchvision.models import resnet
    from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor

    return _resnet_fpn_extractor(resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1]), 5, **settings)


def two_stages(name, **settings):
    from torchvision.models import detection

    return getattr(detection, name)(
        small_pyramid(), min_size=128, max_size=192, rpn_post_nms_top_n_test=30, **settings
    )


def one_stage(name):
    from torchvision.models import detection
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    pyramid = small_pyramid(returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256))
    return getattr(detection, name)(
        pyramid, 5, min_size=128, max_size=192, score_thresh=0.01, detections_per_img=20
    )


def ssd():
    from torchvision.models import detection

    return detection.ssdlite320_mobilenet_v3_large(
        num_classes=5, weights_backbone=None, detections_per_img=20
    )


def add_detector(name, make, gain=1.0):
    def build():
        module = make()
        # The heads start so small that all scores would be nearly equal, and their order luck.
        # Much larger ones would round many scores to 1, with the same effect.
        for part, layer in module.named_modules():
            if "head" in part and isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.normal_(layer.weight, std=gain * layer.weight[0].numel() ** -0.5)
        return Detector(module), (picture(),)

    ARCHITECTURES[name] = Architecture("torchvision", build, SCRIPTED)


add_detector("faster_rcnn", lambda: two_stages("FasterRCNN", num_classes=5, box_score_thresh=0.25))
add_detector("mask_rcnn", lambda: two_stages("MaskRCNN", num_classes=5, box_detections_per_img=20))
add_detector(
    "keypoint_rcnn", lambda: two_stages("KeypointRCNN", num_classes=2, box_detections_per_img=3)
)
add_detector("retinanet", lambda: one_stage("RetinaNet"), gain=1.2)
add_detector("fcos", lambda: one_stage("FCOS"))
add_detector("ssdlite", ssd)
