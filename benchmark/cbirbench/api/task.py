"""What a method is asked to do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The shape of one run's problem. `bits` is 0 for a method that has no code length."""

    bits: int
    classes: int
    train_size: int
    feature_dim: int
    multi_label: bool = False
    has_masks: bool = False
    learning_rate: float = 1e-3  # the protocol's
    output_size: int | None = None
    has_images: bool = True  # false with embeddings, which give one vector an image, and neither pixels nor a map
    has_map: bool = True  # false if the readout is a vector with no map of its width, such as a projection
    has_labels: bool = True  # if not, nothing trains on labels: every image that is fitted on has the label 0
    protocol: str = ""  # "finetune", or "frozen", under which no image is augmented. Older records have neither

    @property
    def outputs(self) -> int:
        """The width of the `z` and `h` that a loss is given. For binary codes it is `bits`."""
        return self.output_size or self.bits
