import numpy as np
from numpy.testing import assert_allclose


def columns(field):
    return field.stack(column=("lat", "lon")).transpose("column", "depth").values


def test_each_column_matches_dense_solves_of_its_wet_cells(example):
    depth = example.start.depth.values.astype(float)
    floors = set()
    for start, end in zip(columns(example.start), columns(example.end), strict=True):
        wet = np.isfinite(start).sum()
        floors.add(wet)
        difference = np.diff(np.eye(wet), axis=0)
        stiffness = difference.T @ np.diag(example.DIFFUSIVITY / np.diff(depth[:wet])) @ difference
        mass = np.diag(np.gradient(depth)[:wet])
        expected = start[:wet]
        for _ in range(example.STEPS):
            expected = np.linalg.solve(mass + example.STEP * stiffness, mass @ expected)
        assert_allclose(end[:wet], expected, rtol=0, atol=1e-11)
        assert np.isnan(end[wet:]).all()
    assert len(floors) > 1


def test_heat_moves_and_is_conserved(example):
    thickness = np.gradient(example.start.depth.values.astype(float))
    start, end = columns(example.start), columns(example.end)
    assert (end[:, 0] < start[:, 0] - 1).all()
    assert_allclose(np.nansum(end * thickness, 1), np.nansum(start * thickness, 1), rtol=1e-13)
