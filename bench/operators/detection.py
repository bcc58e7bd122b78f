"""The operators of detectors, and of batches of sequences."""

import torch


def _boxes(count, side):
    """In a picture of 800 by 800 pixels."""
    corners = torch.rand(count, 2) * (800 - side)
    return torch.cat([corners, corners + (0.2 + 0.8 * torch.rand(count, 2)) * side], 1)


OPERANDS = {
    "boxes": lambda: _boxes(2000, 200),
    "scores": lambda: torch.rand(2000),
    "regions": lambda: torch.cat([torch.zeros(100, 1), _boxes(100, 400)], 1),
    "features": lambda: torch.randn(1, 245, 50, 50),
    "plane": lambda: torch.randn(2, 64, 40, 40),
    "moves": lambda: torch.randn(2, 18, 40, 40),
    "shares": lambda: torch.rand(2, 9, 40, 40),
    "moved_taps": lambda: torch.randn(64, 64, 3, 3) * 0.04,
    "labels": lambda: torch.randint(90, (200_000,)),
    "hashes": lambda: torch.randint(2**40, (200_000,)),
    "readings": lambda: torch.randn(200_000).round(decimals=3),
    "cells": lambda: torch.randint(20, (20_000, 3)),
    "sentences": lambda: torch.randn(64, 32, 256),
    "lengths": lambda: torch.arange(64, 0, -2),
    "packed": lambda: torch.randn(1056, 256),
    "batch_sizes": lambda: torch.arange(32, 0, -1).repeat_interleave(2),
}

FAMILIES = {
    "detection": [
        "torchvision.ops.nms(boxes, scores, 0.7)",
        "torchvision.ops.nms(boxes, scores, 0.3)",
        "torchvision.ops.roi_align(features, regions, 7, 1 / 16, 2)",
        "torchvision.ops.roi_align(features, regions, 7, 1 / 16, aligned=True)",
        "torchvision.ops.roi_pool(features, regions, 7, 1 / 16)",
        "torchvision.ops.ps_roi_align(features, regions, 7, 1 / 16, 2)",
        "torchvision.ops.ps_roi_pool(features, regions, 7, 1 / 16)",
        "torchvision.ops.deform_conv2d(plane, moves, moved_taps, padding=1, mask=shares)",
    ],
    "unique": [
        "labels.unique()",
        "labels.unique(return_inverse=True, return_counts=True)",
        "hashes.unique()",
        "readings.unique(return_counts=True)",
        "cells.unique(dim=0)",
        "labels.unique_consecutive()",
        "labels.unique_consecutive(return_counts=True)",
    ],
    "packed sequences": [
        "torch._pack_padded_sequence(sentences, lengths, False)",
        "torch._pad_packed_sequence(packed, batch_sizes, False, 0.0, 64)",
    ],
}
