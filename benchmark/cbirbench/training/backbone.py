"""A timm model as a backbone: pixels in, a pooled map out."""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cbirbench.api.errors import InputError
from cbirbench.api.images import Images, Rows, View
from cbirbench.api.loss import Trunk


class Backbone(nn.Module):
    """From (B, 1 or 3, height, width) in 0..1 to the last (B, channels, h, w) map."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, file: Path) -> None:
        import timm

        super().__init__()
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        self.native_size = config.input_size[-1]
        self.fixed_size: int | None = None
        with torch.random.fork_rng(devices=[]):
            try:
                options: Any = {"dynamic_img_size": True, "dynamic_img_pad": True} if config.fixed_input_size else {}
                self.model: Any = timm.create_model(name, num_classes=0, **options)
            except TypeError:  # it takes only the size that it was trained at
                self.model, self.fixed_size = timm.create_model(name, num_classes=0), self.native_size
        self._load(name, file)
        self.register_buffer("mean", torch.tensor(config.mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(config.std).view(1, -1, 1, 1))

    def _load(self, name: str, file: Path) -> None:
        try:
            state = load_file(file)
        except SafetensorError:
            raise InputError(
                f"{file} is not a whole safetensors file. Pickled checkpoints are never opened; convert one "
                "that you trust with safetensors.torch.save_file(torch.load(OLD), NEW)."
            ) from None
        needed = self.model.state_dict()
        unfit = [
            key
            for key, tensor in needed.items()
            if not key.endswith("num_batches_tracked") and (key not in state or state[key].shape != tensor.shape)
        ]
        if unfit:
            raise InputError(
                f"{file} does not hold weights for {name}: {len(unfit)} tensors, such as {unfit[0]}, are "
                "missing or of another shape. Name the model that they belong to with --backbone."
            )
        self.model.load_state_dict(state, strict=False)

    def channels(self) -> int:
        with torch.no_grad():
            return self.eval()(torch.zeros(1, 3, self.native_size, self.native_size)).shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        if self.fixed_size:
            pixels = nn.functional.interpolate(pixels, self.fixed_size, mode="bilinear", antialias=True)
        normalised = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        output = self.model.forward_features(normalised)
        if output.ndim == 3:  # a transformer's tokens
            patches = output[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).permute(0, 3, 1, 2)
        return output.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else output


class TrainableTrunk(Trunk):
    def __init__(self, backbone: nn.Module, view: View) -> None:
        super().__init__()
        self.backbone, self.view = backbone, view

    def inputs(self, images: Images) -> Rows:
        return images.pixels()

    def forward(self, pixels: Tensor) -> Tensor:
        values = self.backbone(pixels).float()
        if self.view.pooling == "map":
            return values.permute(0, 2, 3, 1)
        mean = values.mean(dim=(2, 3))
        if self.view.pooling == "mean":
            return mean
        variance = (values - mean[..., None, None]).square().mean(dim=(2, 3))
        return torch.stack([mean, (variance + 1e-5).sqrt()], dim=1)  # a 1 x 1 map keeps a finite gradient


class CachedTrunk(Trunk):
    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view

    def inputs(self, images: Images) -> Rows:
        return images.features(self.view)

    def forward(self, features: Tensor) -> Tensor:
        return features
