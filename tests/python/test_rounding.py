"""Searched scales, zero points and calibration."""

import copy
import pickle

import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def weight(random):
    return random.standard_normal((70, 136), np.float32)


@pytest.fixture
def x(random):
    """Correlated, and with some inputs far larger than the rest, as a model's are."""
    mixed = random.standard_normal((600, 20)) @ random.standard_normal((20, 136)) + random.standard_normal(
        (600, 136)
    )
    return mixed * random.lognormal(0, 0.5, 136)


def error_of(packed, weight, x=None):
    difference = packed.to_dense().astype(np.float64) - weight
    return np.linalg.norm(difference if x is None else x @ difference.T)


@pytest.mark.parametrize("storage", ["int4", "int6", "int8"])
@pytest.mark.parametrize("scale_type", ["f32", "f16"])
def test_a_search_and_zero_points_each_lower_the_error(weight, storage, scale_type):
    def error(values, **options):
        return error_of(
            oarlock.pack(values, storage, group_size=32, scale_type=scale_type, **options), values
        )

    assert error(weight, search_scales=True) < 0.97 * error(weight)
    positive = np.abs(weight)
    assert error(positive, zero_points=True) < 0.6 * error(positive)
    assert error(weight, zero_points=True, search_scales=True) < 0.97 * error(weight, zero_points=True)


def test_values_on_a_grid_are_kept(random):
    integers = random.integers(-8, 8, (20, 64))
    integers[:, ::32], integers[:, 1::32] = -8, 7
    for values, options in ((integers / 4, {}), ((integers + 5) / 4, {"zero_points": True})):
        for rounding in ({"search_scales": True}, {"calibration": np.eye(64) + 1}):
            assert_allclose(oarlock.pack(values, "int4", **options, **rounding).to_dense(), values, atol=1e-6)


def test_calibration_is_the_gptq_method(weight, x):
    """The reference goes by the paper: largest diagonal first, through the Cholesky factor of the inverse."""
    moments = x.T @ x
    packed = oarlock.pack(weight, "int4", calibration=moments)
    assert packed.nbytes == oarlock.pack(weight, "int4").nbytes
    # The scales follow the values: five panels of 17 lines, and then of five groups.
    table = packed.__reduce__()[1][0][5 * 17 * 64 :].view(np.float32)
    scales = table.reshape(5, 5, 16).swapaxes(1, 2).reshape(80, 5)[:70].repeat(32, 1)

    order = np.argsort(-np.diag(moments))
    damped = moments + np.diag(0.2 * np.diag(moments) + 0.01 * np.diag(moments).mean())
    factor = np.linalg.cholesky(np.linalg.inv(damped[order][:, order]), upper=True)
    left, expected = weight[:, order].astype(np.float64), np.empty_like(weight)
    for at, column in enumerate(order):
        expected[:, column] = np.clip(np.round(left[:, at] / scales[:, column]), -8, 7) * scales[:, column]
        left[:, at:] -= np.outer((left[:, at] - expected[:, column]) / factor[at, at], factor[at, at:])
    # A near tie can round the other way, and then changes the rest of its row.
    assert (packed.to_dense() == expected).all(1).sum() >= 66
    assert error_of(packed, weight, x) < 0.5 * error_of(oarlock.pack(weight, "int4"), weight, x)


def test_the_result_is_the_same_on_any_threads_and_strides(weight, x):
    options = {"calibration": x.T @ x, "zero_points": True, "scale_type": "f16"}
    with oarlock.use(threads=1):
        expected = pickle.dumps(oarlock.pack(weight, "int4", **options))
    with oarlock.use(threads=3):
        assert pickle.dumps(oarlock.pack(np.asfortranarray(weight), "int4", **options)) == expected


AWKWARD = {
    "few samples": lambda x: x[:3],
    "inputs that were never active": lambda x: x * (np.arange(136) % 3 > 0),
    "one huge input": lambda x: x * np.where(np.arange(136) == 7, 1e12, 1),
    "tiny": lambda x: x * 1e-150,
    "huge": lambda x: x * 1e150,
    "equal inputs": lambda x: np.ones_like(x),
    "no activity": lambda x: 0 * x,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_calibration_gives_a_sound_weight(name, weight, x):
    x = AWKWARD[name](x)
    packed, plain = oarlock.pack(weight, "int4", calibration=x.T @ x), oarlock.pack(weight, "int4")
    x /= np.abs(x).max() or 1
    assert error_of(packed, weight, x) <= error_of(plain, weight, x)
    assert error_of(packed, weight) < 2 * error_of(plain, weight)


@pytest.mark.parametrize("scale", [0, 1e-25, 1e30])
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (1, 1), (17, 41)])
def test_any_shape_and_size_of_weight(shape, scale, random):
    values = (random.standard_normal(shape) * scale).astype(np.float32)
    for zero_points in False, True:
        packed = oarlock.pack(values, "int4", zero_points=zero_points, calibration=np.eye(shape[1]))
        assert_allclose(packed.to_dense(), values, rtol=0, atol=0.5 * scale)


@pytest.mark.parametrize(
    ("storage", "calibration", "words"),
    [
        ("int4", np.eye(7), r"must be \[8, 8\]"),
        ("int4", np.diag([1, 1, np.nan, 1, 1, 1, 1, 1]), "row 2 is not finite"),
        ("int4", -np.eye(8), "negative diagonal"),
        ("int4", np.ones((8, 8)) - np.eye(8), "not positive semi-definite"),
        ("bf16", np.eye(8), "not f64 to bf16"),
    ],
)
def test_a_wrong_calibration_is_refused(storage, calibration, words):
    with pytest.raises(ValueError, match=words):
        oarlock.pack(np.ones((2, 8)), storage, calibration=calibration)


@pytest.mark.parametrize("storage", ["int4", "int6", "int8"])
@pytest.mark.parametrize("group_size", [-1, 100])
def test_a_group_can_be_a_whole_row(storage, group_size, random):
    values, scales = random.integers(-8, 8, (3, 100), np.int8), random.random((3, 1), np.float32)
    packed = oarlock.pack_quantized(values, scales, storage=storage, group_size=group_size)
    assert_array_equal(packed.to_dense(), values * scales)
    assert oarlock.pack(values * scales, storage, group_size=group_size).group_size is None


def test_pack_model_rounds_as_pack_does(random, tmp_path):
    tall, moments = random.standard_normal((2100, 136), np.float32), np.eye(136) + 1
    oarlock.save(tmp_path / "source", {"a": tall, "b": tall})
    options = {"scale_type": "f16", "zero_points": True, "search_scales": True}
    storages = {"a": "int4", "b": "int6"}
    oarlock.pack_model(
        tmp_path / "source", tmp_path / "packed", storages, calibration={"a": moments}, **options
    )
    a, b = oarlock.pack(tall, "int4", calibration=moments, **options), oarlock.pack(tall, "int6", **options)
    oarlock.save(tmp_path / "expected", {"a": a, "b": b})
    assert (tmp_path / "packed").read_bytes() == (tmp_path / "expected").read_bytes()


def test_a_pickle_of_release_0_1_opens():
    state = oarlock.pack([[-8, 1]], "int4").__reduce__()[1][0].tobytes()
    call = (
        b"coarlock._weights\n_restore\n(cnumpy\nfrombuffer\n(C\x80"
        + state
        + b"Vu1\ntRVint4\nI1\nI2\nI32\nI00\nI1\ntR."
    )
    assert pickle.loads(call).to_dense().tolist() == [[-8, 1]]


def test_int8_has_groups_unless_its_scales_say_otherwise(weight):
    assert oarlock.pack(weight, "int8").group_size == 32
    integers = np.ones((2, 64), np.int8)
    assert oarlock.pack(integers).group_size is None
    assert oarlock.pack_quantized(integers, np.ones((2, 1), np.float32), storage="int8").group_size is None
    assert oarlock.pack_quantized(integers, np.ones((2, 2), np.float32), storage="int8").group_size == 32


@pytest.mark.parametrize(("storage", "bound"), [("int8", 0.0058), ("int6", 0.024), ("int4", 0.095)])
@pytest.mark.parametrize("options", [{}, {"search_scales": True}, {"zero_points": True}])
def test_f16_scales_lose_nothing_at_any_magnitude(storage, bound, options, weight):
    sizes = set()
    for power in range(-12, 13):
        scaled = weight * np.float32(10.0**power)
        packed = oarlock.pack(scaled, storage, scale_type="f16", **options)
        assert error_of(packed, scaled) < bound * np.linalg.norm(scaled), power
        sizes.add(packed.nbytes)
    assert oarlock.pack(weight / 50, storage, scale_type="f16", **options).nbytes == min(sizes) < max(sizes)


def test_one_tiny_output_keeps_its_accuracy_in_a_file_too(random, tmp_path):
    tall = random.standard_normal((9000, 128), np.float32)
    tall[-1] *= 1e-6
    oarlock.save(tmp_path / "source", {"a": tall})
    oarlock.pack_model(tmp_path / "source", tmp_path / "packed", {"a": "int8"}, scale_type="f16")
    error = oarlock.load(tmp_path / "packed")["a"].to_dense() - tall
    assert (np.linalg.norm(error, axis=1) < 0.008 * np.linalg.norm(tall, axis=1)).all()


@pytest.mark.parametrize(
    ("storage", "value"), [("f32", 1e39), ("bf16", 3.4e38), ("bf16", 1e39), ("f16", 1e300)]
)
def test_no_storage_makes_a_finite_weight_infinite(storage, value):
    with pytest.raises(ValueError, match=f"which {storage} cannot hold"):
        oarlock.pack([[1, value]], storage)
    assert oarlock.pack([[1, np.inf]], storage).to_dense().tolist() == [[1, np.inf]]


ROUNDINGS = [
    {},
    {"zero_points": True},
    {"search_scales": True},
    {"search_scales": True, "zero_points": True, "scale_type": "f16"},
]


@pytest.mark.parametrize("storage", ["int4", "int6", "int8"])
@pytest.mark.parametrize("options", ROUNDINGS)
def test_repack_rounds_as_pack_did(storage, options, weight):
    packed = oarlock.pack(weight, storage, **options)
    first, error = packed.to_dense(), error_of(packed, weight)
    unpickled = pickle.loads(pickle.dumps(packed))
    for each in packed, unpickled:
        each.repack(weight)
        assert error_of(each, weight) == pytest.approx(error, rel=0.01)
    assert_array_equal(packed.to_dense(), first)
    other = weight[::-1] + 1
    for each in packed, unpickled:
        each.repack(other)
    assert_array_equal(packed.to_dense(), oarlock.pack(other, storage, **options).to_dense())
    assert error_of(unpickled, other) < 1.3 * error_of(packed, other)


def test_repack_keeps_the_calibration_of_outputs_that_did_not_change(weight, x):
    packed = copy.deepcopy(oarlock.pack(weight, "int4", calibration=x.T @ x))
    expected = packed.to_dense()
    packed.repack(weight)
    assert_array_equal(packed.to_dense(), expected)
    weight[66] = weight[66, ::-1]
    expected[66] = oarlock.pack(weight, "int4", search_scales=True).to_dense()[66]
    packed.repack(weight)
    assert_array_equal(packed.to_dense(), expected)


def test_repack_of_given_integers_with_their_own_values_loses_nothing(random):
    values, points = random.integers(3, 9, (20, 64), np.uint8), random.integers(0, 16, (20, 2), np.uint8)
    packed = oarlock.pack_quantized(values, random.random((20, 2), np.float32), points, storage="int4")
    dense = packed.to_dense()
    packed.repack(dense)
    assert_array_equal(packed.to_dense(), dense)


def test_repack_refuses_values_that_f16_scales_would_spoil(weight):
    packed = oarlock.pack(weight, "int8", scale_type="f16")
    before = packed.to_dense()
    with pytest.raises(ValueError, match="f16 scales"):
        packed.repack(weight * 1e-6)
    assert_array_equal(packed.to_dense(), before)


@pytest.mark.parametrize("storage", ["int16", "int8", "int6", "int4"])
def test_a_weight_too_small_for_any_scale_is_refused(storage, random):
    values = random.standard_normal((40, 64))
    packed = oarlock.pack((values * 1e-24).astype(np.float32), storage)
    assert_allclose(packed.to_dense() * 1e24, values, atol=0.5)
    for tiny in (values * 1e-30).astype(np.float32), values * 1e-60:
        with pytest.raises(ValueError, match="too small for the scales"):
            oarlock.pack(tiny, storage)
    values[:-1] *= 1e-35
    assert_allclose(oarlock.pack(values, storage).to_dense(), values, atol=0.5)
