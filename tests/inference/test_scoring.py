import numpy as np
import pytest

from emlpc.inference.scoring import Compared, by_group, scores

TWO = np.array([[0, 1]])


def test_errors_leave_out_missing_data():
    found, wanted = np.array([[4.0], [9.0], [2.0]]), np.array([[1.0], [np.nan], [6.0]])
    table = scores(Compared(found, wanted, summed="Atom", elements=np.array([[3], [1], [2]])))
    whole = {"mse": 12.5, "mae": 3.5, "rmse": 12.5**0.5}
    assert table == pytest.approx(whole | {"mae_per_element": 1.5, "rmse_per_element": 2.5**0.5})


def test_auc_is_the_fraction_of_pairs_in_order():
    rng = np.random.default_rng(0)
    logits, labels = rng.integers(4, size=(50, 2)).astype(float), rng.integers(2, size=(50, 1))
    margins = logits[:, 1] - logits[:, 0]
    pairs = margins[labels[:, 0] == 1, None] - margins[labels[:, 0] == 0]
    assert scores(Compared(logits, labels, TWO))["auc"] == pytest.approx(np.mean((np.sign(pairs) + 1) / 2))


def test_a_result_that_is_not_finite_is_wrong():
    logits = np.array([[np.nan, 0], [1, 0], [0, 1]])
    assert scores(Compared(logits, np.array([[0], [0], [1]]), TWO)) == {"accuracy": 2 / 3, "auc": 0.5}


def test_one_class_has_no_auc():
    assert scores(Compared(np.array([[0.0, 1.0]]), np.array([[1]]), TWO)) == {"accuracy": 1.0}


def test_errors_by_group_are_those_of_its_rows():
    compared = Compared(np.array([[1.0], [5.0], [3.0]]), np.zeros((3, 1)), groups=np.array(["b", "a", "b"]))
    assert {value: scores(own)["mae"] for value, own in by_group(compared).items()} == {"a": 5, "b": 2}
