import numpy as np

from jaxaudit.data import Reduction, from_arrays


def test_examples_are_evenly_spaced_and_pixels_are_averaged():
    x, y = np.arange(8 * 4, dtype=np.uint8).reshape(8, 2, 2, 1), np.arange(8)
    data = Reduction(train=3, test=1, pixels=2)(from_arrays((x[:6], y[:6]), (x[6:], y[6:])))
    assert (data.examples.y.tolist(), data.test_count, data.count_classes()) == ([0, 2, 4, 6], 1, 8)
    assert data.examples.x.ravel().tolist() == [1.5, 9.5, 17.5, 25.5]
    assert data.ids[:3].tolist() == [0, 2, 4]  # A report names examples by the user's rows.
