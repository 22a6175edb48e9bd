"""Writes scikit-learn's 1,797 handwritten digits, of 8×8 pixels: `python -m examples.digits_data`.

A fifth of them are held out, as `upright.npz`. `turned.npz` has those again, each at its three quarter turns.
"""

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = digits.images / 16, digits.target
test, train = np.split(np.random.default_rng(0).permutation(len(images)), [len(images) // 5])
turned = np.concatenate([np.rot90(images[test], turns, axes=(1, 2)) for turns in (1, 2, 3)])

np.savez("digits.npz", image=images[train], digit=labels[train])
np.savez("upright.npz", image=images[test], digit=labels[test])
np.savez("turned.npz", image=turned, digit=np.tile(labels[test], 3))
