"""A vision model of the transformers library."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.base.extras import need
from neotaxa.encoders.encoder import Encoder, quietly, refuse_missing_weights


class Vision(Encoder):
    role = "an image encoder"

    def prepare(self, content: Any) -> Any:
        processor, sizes = self.model.processor, {}
        if self.size:
            patch = getattr(self.model.config, "patch_size", None)
            if isinstance(patch, int) and self.size < patch:
                raise InputError(
                    f"--size must be at least {patch}, the side of {self.name}'s patches"
                )
            content = need("PIL.ImageOps", "images").fit(content, (self.size, self.size))
            sizes = {"do_resize": False, "do_center_crop": False}
        found = processor(content, return_tensors="pt", **sizes)
        return found["pixel_values"][0]

    def _load(self) -> Any:
        transformers = need("transformers", "images")
        need("torchvision", "images")
        with quietly(transformers):
            model, loading_info = transformers.AutoModel.from_pretrained(
                self.name, trust_remote_code=False, output_loading_info=True
            )
            refuse_missing_weights(loading_info)
            model.processor = transformers.AutoImageProcessor.from_pretrained(
                self.name, trust_remote_code=False
            )
        return model

    def _forward(self, prepared: Sequence[Any]) -> Tensor:
        model, pixels = self.model, torch.stack(list(prepared)).to(self.device)
        forward = getattr(model, "get_image_features", model.forward)
        stretches = "interpolate_pos_encoding" in inspect.signature(forward).parameters
        output = forward(pixels, **{"interpolate_pos_encoding": True} if stretches else {})
        # A classifier's checkpoint has no weights for the pooler that follows its class token.
        has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
        pooled: Tensor = output.last_hidden_state[:, 0] if has_class_token else output.pooler_output
        return pooled.flatten(1)
