"""Writes scikit-learn's 1,797 handwritten digits, of 8×8 pixels: `python -m examples.digits_data`.

A fifth of them are held out, as `upright.npz`. `turned.npz` has those again, each at its three quarter turns.
For `steerable.emlp`, `large_digits.npz` and `large_upright.npz` have the same digits enlarged, on 25×25
pixels, and `large_turned.npz` has each held-out one at three random angles.
"""

import numpy as np
from scipy.ndimage import affine_transform
from sklearn.datasets import load_digits

SIZE, ZOOM = 25, 2


def enlarged(image: np.ndarray, angle: float = 0.0) -> np.ndarray:
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / ZOOM
    offset = 3.5 - matrix.sum(axis=1) * (SIZE - 1) / 2
    return affine_transform(image, matrix, offset, (SIZE, SIZE), mode="grid-constant")


digits, rng = load_digits(), np.random.default_rng(0)
images, labels = digits.images / 16, digits.target
test, train = np.split(rng.permutation(len(images)), [len(images) // 5])
turned = np.concatenate([np.rot90(images[test], turns, axes=(1, 2)) for turns in (1, 2, 3)])
thrice = np.tile(test, 3)

np.savez("digits.npz", image=images[train], digit=labels[train])
np.savez("upright.npz", image=images[test], digit=labels[test])
np.savez("turned.npz", image=turned, digit=labels[thrice])

angles = rng.uniform(0, 2 * np.pi, len(thrice))
np.savez("large_digits.npz", image=[*map(enlarged, images[train])], label=labels[train])
np.savez("large_upright.npz", image=[*map(enlarged, images[test])], label=labels[test])
np.savez("large_turned.npz", image=[*map(enlarged, images[thrice], angles)], label=labels[thrice])
