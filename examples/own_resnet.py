"""Trains a small ResNet from scratch on a torch Dataset, and prints the papers' table."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import affine_grid, grid_sample, relu
from torch.utils.data import TensorDataset

from neotaxa import Backbone, Scenario, compare


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.change = nn.Sequential(
            *convolution(width, width), nn.ReLU(), *convolution(width, width)
        )

    def forward(self, x):
        return relu(x + self.change(x))


def convolution(inputs, outputs, stride=1):
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)


def warped(image):
    """A random view: slightly turned, stretched and moved."""
    warp = torch.eye(2, 3) + 0.1 * torch.randn(1, 2, 3)
    grid = affine_grid(warp, [1, *image.shape], align_corners=False)
    return grid_sample(image[None], grid, align_corners=False)[0]


if __name__ == "__main__":
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16).float()
    dataset = TensorDataset(images, torch.tensor(digits.target))

    torch.manual_seed(0)
    resnet = nn.Sequential(*convolution(1, 16, 2), nn.ReLU(), Residual(16), nn.Flatten())
    backbone = Backbone(trained=resnet, augment=warped, name="ResNet-4")
    scenario = Scenario.load(
        "folder", dataset, encoder=backbone, initial_classes=6, new_classes=[2, 2]
    )
    result = compare(
        scenario,
        {"Happy": "happy", "SimGCD": "simgcd"},
        seeds=[0],
        settings={"labelled_epochs": 5, "epochs": 10, "batch_size": 32},
        true_count=True,
    )
    print(result.to_latex())
