"""Labels, in the form that a loss or a submission needs."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from wdsvid.errors import Error, UsageError, check_integer
from wdsvid.fields.reading import as_tensor
from wdsvid.shards.format.sample import Sample
from wdsvid.stages.base import BuiltIn, Keys


@dataclass(frozen=True)
class EncodeLabel(BuiltIn):
    """Turn a `label` that is a list into a float32 multi-hot, and check a single one.

    A single number or a text stays as it is. A sample with no label is an error.

    Args:
        num_classes: The number of classes, which numbered labels must be below. A list of labels
            needs it.
        from_name: Whether to make the file's name the label instead, as for a test set. That is the
            last part of the sample's `source`.

    Examples:
        >>> stages.EncodeLabel(4)({"label": [0, 2]})["label"]
        tensor([1., 0., 1., 0.])
    """

    num_classes: int | None = None
    _: KW_ONLY
    from_name: bool = False

    def __post_init__(self) -> None:
        if self.num_classes is not None:
            check_integer("num_classes", self.num_classes)

    @property
    def needs(self) -> Keys:
        return ("source" if self.from_name else "label",)

    def apply(self, sample: Sample) -> Sample:
        if self.from_name:
            return sample | {"label": sample["source"].rpartition("/")[2]}
        label = sample["label"]
        if label is None:
            raise Error("it has no label. Pack it with one, or use the preset's test_mode=True.")
        if isinstance(label, list) and self.num_classes is None:
            raise UsageError("it has a list of labels. Give num_classes, to make a multi-hot.")
        if isinstance(label, str) or self.num_classes is None:
            return sample
        for one in label if isinstance(label, list) else [label]:
            if not 0 <= one < self.num_classes:
                raise Error(
                    f"its label {one} is not among {self.num_classes} classes. Check num_classes."
                )
        if isinstance(label, list):
            sample["label"] = as_tensor(np.isin(np.arange(self.num_classes), label).astype("f4"))
        return sample
