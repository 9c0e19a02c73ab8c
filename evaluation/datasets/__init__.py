"""Reading YOLO, Pascal VOC and COCO datasets as their tools write them."""

from evaluation.datasets.loader import load_dataset
from evaluation.datasets.samples import Dataset, Sample

__all__ = ["Dataset", "Sample", "load_dataset"]
