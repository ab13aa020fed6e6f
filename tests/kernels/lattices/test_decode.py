import numpy as np
import pytest

from rpdask import decode

# The first three are published values. The last was measured with a separate decoder.
SECOND_MOMENTS = {"e8": 929 / 12960, "bw16": 0.0682976, "leech": 0.06577, "bw32": 0.06554}
MINIMAL_NORMS = {"e8": 2, "bw16": 8**0.5, "leech": 4, "bw32": 4}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_nearest(points, lattice):
    for point, nearest in zip(points, decode(points, lattice.name), strict=True):
        assert lattice.contains(nearest)
        distance = np.sum((point - nearest) ** 2)
        assert distance == pytest.approx(lattice.squared_distance(point), rel=0, abs=1e-12)


def test_agrees_with_brute_force(lattice, rng):
    assert_nearest(rng.normal(0, 3, (40, lattice.dimension)), lattice)


@pytest.mark.parametrize("nudge", [0, 1e-10, 1e-6])
def test_ties_and_near_ties_are_exact(lattice, rng, nudge):
    """Points of a coarse grid have many nearest lattice points, which float32 cannot rank."""
    shape = (8, lattice.dimension)
    grid = np.concatenate([rng.integers(-4, 5, shape) / steps for steps in (1, 2, 4, 8)])
    assert_nearest(grid * lattice.unit + rng.normal(0, nudge, grid.shape), lattice)


def test_either_side_of_a_cell_wall(lattice, rng):
    steps = decode(rng.normal(0, 0.3, (5000, lattice.dimension)), lattice.name)
    norms = np.sum(steps**2, axis=1)
    assert norms[norms > 0].min() == pytest.approx(MINIMAL_NORMS[lattice.name])
    shortest = steps[np.isclose(norms, MINIMAL_NORMS[lattice.name])]
    assert not decode(shortest * (0.5 - 1e-12), lattice.name).any()
    np.testing.assert_array_equal(decode(shortest * (0.5 + 1e-12), lattice.name), shortest)


def test_second_moment(lattice, rng):
    points = rng.uniform(-4, 4, (100_000, lattice.dimension)) * lattice.unit
    error = np.mean((points - decode(points, lattice.name)) ** 2)
    assert error == pytest.approx(SECOND_MOMENTS[lattice.name], rel=2e-3)


@pytest.mark.parametrize("reach", [3, 10**7])
def test_shifting_by_a_lattice_vector_shifts_the_answer(lattice, rng, reach):
    points = rng.normal(0, 1, (200, lattice.dimension))
    shifts = lattice.vectors(rng, len(points), reach)
    moved = decode(points + shifts, lattice.name)
    np.testing.assert_allclose(moved - shifts, decode(points, lattice.name), atol=1e-7)


def test_lattice_points_near_the_limit_stay_put(lattice, rng):
    points = lattice.vectors(rng, 50, 5 * 10**13)
    np.testing.assert_allclose(decode(points, lattice.name), points, rtol=1e-15)


def test_answers_do_not_depend_on_neighbouring_points(lattice, rng):
    points = rng.integers(-4, 5, (70, lattice.dimension)) / 4 * lattice.unit
    alone = [decode(point, lattice.name) for point in points]
    np.testing.assert_array_equal(decode(points, lattice.name), alone)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "g", "i1", "u8", "?"])
def test_any_real_dtype_and_layout(rng, dtype):
    points = rng.uniform(0, 9, (8, 100)).astype(dtype).T[::2]
    nearest = decode(points, "e8")
    assert nearest.dtype == np.float64
    np.testing.assert_array_equal(nearest, decode(points.astype(float).tolist(), "e8"))


def test_float32_input_is_decoded_in_float64(rng):
    points = rng.normal(0, 1e5, (1000, 16)).astype(np.float32)
    np.testing.assert_array_equal(decode(points, "bw16"), decode(points.astype(float), "bw16"))


@pytest.mark.parametrize("shape", [(8,), (0, 8), (1, 8)])
def test_keeps_the_shape(shape):
    np.testing.assert_array_equal(
        decode(np.full(shape, 0.4), "e8"), np.full(shape, 0.5), strict=True
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e15, -1e308])
def test_refuses_values_out_of_range(lattice, value):
    points = np.zeros((40, lattice.dimension))
    points[35, 3] = value
    with pytest.raises(ValueError, match="points must be finite"):
        decode(points, lattice.name)


@pytest.mark.parametrize(
    ("points", "name", "message"),
    [
        (np.zeros(8), "E9", "lattice must be one of e8, bw16, leech, bw32"),
        (np.zeros(8), ["e8"], "lattice must be one of"),
        (np.zeros((3, 8)), "leech", r"shape \(n, 24\)"),
        (np.zeros((2, 2, 8)), "e8", "shape"),
        (1.0, "e8", "shape"),
        (np.zeros(8, complex), "e8", "real numbers"),
        (["1"] * 8, "e8", "real numbers"),
        (np.ma.masked_equal(np.arange(8), 3), "e8", "masked"),
    ],
)
def test_refuses_bad_arguments(points, name, message):
    with pytest.raises(ValueError, match=message):
        decode(points, name)
