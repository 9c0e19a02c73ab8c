"""Random changes of colour, focus and noise: what differs between cameras. Pixels are uint8 BGR."""

import math

import cv2
import numpy as np

from edge.model_info import PAD_VALUE
from training.settings import Augmentation

_BGR_TO_YIQ = np.array([[0.114, 0.587, 0.299], [-0.322, -0.274, 0.596], [0.312, -0.523, 0.211]])
_YIQ_TO_BGR = np.linalg.inv(_BGR_TO_YIQ)


def recoloured(pixels: np.ndarray, amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    pixels = cv2.transform(pixels, _colour_matrix(amounts, rng))
    if amounts.gamma:
        curve = np.linspace(0, 1, 256) ** math.exp(rng.uniform(-amounts.gamma, amounts.gamma))
        cv2.LUT(pixels, (255 * curve).round().astype(np.uint8), dst=pixels)
    return pixels


def sharpen(pixels: np.ndarray, strength: float) -> None:
    """An unsharp mask, in place. From 0 down to -1 it blurs."""
    cv2.addWeighted(pixels, 1 + strength, cv2.GaussianBlur(pixels, (3, 3), 0), -strength, 0, dst=pixels)


def degrade(pixels: np.ndarray, amounts: Augmentation, rng: np.random.Generator) -> None:
    """Focus and sensor noise, in place."""
    if amounts.refocus and rng.random() < amounts.refocus:
        sharpen(pixels, rng.uniform(-1, 1.2))
    if rng.random() < amounts.noise:
        levels = int(rng.integers(2, amounts.noise_levels + 1))
        noise = rng.integers(0, 2 * levels + 1, pixels.shape, np.uint8)
        cv2.addWeighted(pixels, 1, noise, 1, -levels, dst=pixels)


def _colour_matrix(amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Brightness, contrast, saturation and hue as one [3, 4] affine map of BGR."""
    spreads = np.array([amounts.brightness, amounts.contrast, amounts.saturation])
    brightness, contrast, saturation = 1 + rng.uniform(-spreads, spreads)
    angle = math.radians(rng.uniform(-amounts.hue_degrees, amounts.hue_degrees))
    cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
    chroma = _YIQ_TO_BGR @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _BGR_TO_YIQ
    return brightness * np.hstack([contrast * chroma, np.full((3, 1), (1 - contrast) * PAD_VALUE)])
