"""Cores without entries, which come to this engine whichever one was asked for."""

import numpy as np
import pytest

import distlin as dl


@pytest.fixture(autouse=True)
def _lapack_prints_nothing(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def test_numbers_of_an_empty_matrix():
    a = np.zeros((2, 0, 0))
    found = [dl.det(a), *dl.slogdet(a), dl.cond(a), dl.matrix_rank(a)]
    np.testing.assert_array_equal(found, [[1, 1], [1, 1], [0, 0], [0, 0], [0, 0]])


@pytest.mark.parametrize(
    "name", ["cholesky", "inv", "lu", "eigh", "eigvalsh", "pinv", "sqrtm", "expm_hermitian"]
)
def test_an_empty_matrix_never_fails(name):
    assert not getattr(dl, name)(np.zeros((2, 0, 0)), return_status=True).status.any()


def test_complete_bases_are_the_identity():
    tall = np.zeros((3, 0))
    np.testing.assert_array_equal(dl.qr(tall, mode="complete").Q, np.eye(3))
    np.testing.assert_array_equal(dl.svd(tall, full_matrices=True).U, np.eye(3))
    np.testing.assert_array_equal(dl.svd(tall.T, full_matrices=True).Vh, np.eye(3))


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("m", "n"), [(0, 0), (0, 3), (3, 0)])
def test_lstsq_with_nothing_to_fit(m, n, fast):
    x, rss, rank = dl.lstsq(np.zeros((m, n)), np.full((m, 2), 2.0), fast=fast)
    np.testing.assert_array_equal(x, np.zeros((n, 2)))
    np.testing.assert_array_equal(rss, [4 * m, 4 * m])
    assert rank == (-1 if fast else 0)


@pytest.mark.parametrize("series", [(), (2,)])
def test_regress_without_terms(series):
    fit = dl.regress(np.zeros((3, 0)), np.full((*series, 3), 2.0))
    assert np.all(fit.rss == 12)
    assert np.all(fit.nobs == 3)


@pytest.mark.parametrize("name", ["solve", "solve_triangular", "cholesky_solve"])
def test_a_matrix_is_judged_even_without_right_hand_sides(name):
    a = np.stack([np.eye(20), np.zeros((20, 20))])
    status = getattr(dl, name)(a, np.zeros((20, 0)), return_status=True).status
    assert status.tolist() == [dl.Status.OK, dl.Status.SINGULAR]
