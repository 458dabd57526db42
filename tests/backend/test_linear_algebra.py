"""The shared linear algebra, against NumPy's own decompositions and solvers."""

import numpy as np
import pytest

from gpusel._backend import linear_algebra
from gpusel._backend.containers import to_host
from gpusel._backend.linear_algebra import Ridge, gram_schmidt

fewer_and_more_terms_than_rows = pytest.mark.parametrize("n_terms", [6, 60])


def random_vectors(n_vectors, length):
    return np.random.default_rng(0).normal(size=(n_vectors, length))


@pytest.mark.parametrize("last_first", [False, True])
def test_gram_schmidt_agrees_with_a_qr_decomposition(last_first):
    vectors = random_vectors(4, 30)
    order = [3, 2, 1, 0] if last_first else [0, 1, 2, 3]
    q, r = np.linalg.qr(vectors[order].T)

    coefficients, kept = gram_schmidt(vectors @ vectors.T, min_share=1e-3, last_first=last_first)

    assert kept.tolist() == order
    np.testing.assert_allclose(coefficients @ vectors, (q * np.sign(np.diag(r))).T, atol=1e-12)


@pytest.mark.parametrize(("last_first", "expected"), [(False, [0, 1]), (True, [2, 1])])
def test_gram_schmidt_drops_the_vector_that_earlier_ones_explain(last_first, expected):
    vectors = random_vectors(3, 30)
    vectors[2] = vectors[0] - vectors[1] + 1e-3 * vectors[2]

    coefficients, kept = gram_schmidt(vectors @ vectors.T, min_share=1e-3, last_first=last_first)

    assert kept.tolist() == expected
    orthonormal = coefficients @ vectors
    np.testing.assert_allclose(orthonormal @ orthonormal.T, np.eye(2), atol=1e-12)


def test_gram_schmidt_drops_a_short_vector_only_below_min_square():
    gram = np.diag([1e-14, 1.0])
    assert gram_schmidt(gram, min_share=1e-3)[1].tolist() == [0, 1]
    assert gram_schmidt(gram, min_share=1e-3, min_square=1e-12)[1].tolist() == [1]


@pytest.mark.parametrize("n_vectors", [0, 2])
def test_gram_schmidt_keeps_nothing_of_zero_vectors(n_vectors):
    coefficients, kept = gram_schmidt(np.zeros((n_vectors, n_vectors)), min_share=1e-3)
    assert coefficients.shape == (0, n_vectors)
    assert kept.shape == (0,)


def solve_ridge(terms, responses, penalty):
    """Return the coefficients, as outputs x terms, by the normal equations."""
    penalised = terms @ terms.T + penalty * np.eye(len(terms))
    return np.linalg.solve(penalised, terms @ responses.T).T


@fewer_and_more_terms_than_rows
def test_ridge_solves_for_each_output_at_its_own_penalty(n_terms, device, rng):
    terms = rng.normal(size=(n_terms, 40))
    responses = rng.normal(size=(2, 40))
    penalties = np.array([0.1, 30.0])

    ridge = Ridge(device.put(terms))
    rotated = ridge.rotate(device.put(responses))
    coefficients = to_host(ridge.coefficients(rotated, penalties))
    explained = ridge.explained_squares(rotated, penalties)

    for index, penalty in enumerate(penalties):
        expected = solve_ridge(terms, responses, penalty)
        np.testing.assert_allclose(coefficients[index], expected[index], atol=1e-10)

        residuals = responses - expected @ terms
        objective = (residuals**2).sum(axis=1) + penalty * (expected**2).sum(axis=1)
        np.testing.assert_allclose(explained[:, index], (responses**2).sum(axis=1) - objective)


@fewer_and_more_terms_than_rows
def test_ridge_decomposes_float32_terms_in_blocks(n_terms, device, rng, monkeypatch):
    monkeypatch.setattr(linear_algebra, "_BLOCK_CELLS", 100)
    terms = rng.normal(size=(n_terms, 40))
    hat = solve_ridge(terms, np.eye(40), penalty=5.0) @ terms

    ridge = Ridge(device.put(terms.astype(np.float32)), min_eigenvalue=1e-12)
    eigenvectors = ridge.term_eigenvectors()

    assert ridge.degrees_of_freedom(5.0) == pytest.approx(np.trace(hat))
    gram = eigenvectors * ridge.eigenvalues @ eigenvectors.T
    np.testing.assert_allclose(gram, terms @ terms.T, atol=1e-4)
