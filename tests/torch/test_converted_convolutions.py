import copy
import io
import pickle
import warnings

import oarlock.torch
import pytest
import torch
from oarlock.torch import convert, report
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close


def with_hook(layer, dim):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return nn.utils.weight_norm(layer, dim=dim)


LAYERS = {
    "1d": lambda: nn.Conv1d(32, 8, 4, 2, 3, 2),
    "2d": lambda: nn.Conv2d(32, 8, (3, 2), (1, 2), (1, 0), groups=2),
    "3d": lambda: nn.Conv3d(32, 8, 2, padding=1, bias=False),
    "depthwise": lambda: nn.Conv2d(32, 32, 3, padding=1, groups=32),
    "same": lambda: nn.Conv2d(32, 8, (4, 3), padding="same", dilation=(1, 2)),
    "valid": lambda: nn.Conv1d(32, 8, 3, padding="valid"),
    "reflect": lambda: nn.Conv2d(32, 8, 3, padding=(1, 2), padding_mode="reflect"),
    "circular": lambda: nn.Conv1d(32, 8, 4, padding="same", padding_mode="circular"),
    "transposed 1d": lambda: nn.ConvTranspose1d(32, 8, 8, 4, 2),
    "transposed 2d": lambda: nn.ConvTranspose2d(32, 6, (3, 2), 2, 1, (1, 0), groups=2),
    "transposed 3d": lambda: nn.ConvTranspose3d(32, 4, 2, 2),
}
NORMED = {
    "weight norm": lambda: parametrizations.weight_norm(nn.Conv1d(32, 8, 3, groups=2), dim=2),
    "one norm": lambda: parametrizations.weight_norm(nn.Conv2d(32, 8, 3), dim=None),
    "hook": lambda: with_hook(nn.ConvTranspose1d(32, 8, 4, 2), 0),
}
each_layer = pytest.mark.parametrize("make", (LAYERS | NORMED).values(), ids=LAYERS | NORMED)
each_packed = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
each_normed = pytest.mark.parametrize("make", NORMED.values(), ids=NORMED)
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def twins(make, **options):
    """A layer, its converted twin, and an input."""
    torch.manual_seed(0)
    plain = make()
    torch.manual_seed(0)
    return plain, convert(make(), **options), torch.randn(2, 32, *(7, 6, 5)[: len(plain.kernel_size)])


@each_layer
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_and_their_strides_are_pytorchs(make, mode):
    plain, ours, x = twins(make)
    assert report(ours)[""].startswith("packed")
    assert len(report(ours)) == 1
    with mode():
        for given in x, x[0], x[:1], x.movedim(1, -1).contiguous().movedim(-1, 1), x[..., 1:], x[:0]:
            assert_close(ours(given), plain(given), check_stride=given.numel() > 0)
    assert "unpacked" not in report(ours)[""]


@each_layer
@pytest.mark.parametrize(
    ("storage", "bound"), [("bf16", 6e-3), ("int16", 4e-4), ("int8", 2e-2), ("int4", 2e-2)]
)
@torch.no_grad()
def test_narrow_storages(make, storage, bound):
    arithmetic = "int8" if storage == "int4" else storage
    plain, ours, x = twins(make, storage=storage, arithmetic=arithmetic)
    assert report(ours)[""].startswith(f"packed as {arithmetic}")
    assert 0 < (ours(x) - plain(x)).norm() < bound * plain(x).norm()


@each_layer
def test_training_follows_the_original(make):
    plain, ours, x = twins(make)
    gradients = []
    for layer in plain, ours:
        given = x.clone().requires_grad_()
        layer(given).sin().mean().backward()
        torch.optim.SGD(layer.parameters(), 1).step()
        gradients.append(given.grad)
    assert_close(*gradients)
    with torch.no_grad():
        assert_close(ours(x), plain(x))
    assert report(ours)[""].startswith("packed")


@each_layer
@torch.no_grad()
def test_later_changes_take_effect(make):
    plain, ours, x = twins(make)
    ours(x)
    for layer in plain, ours:
        for each in layer.parameters():
            each.data.view(-1)[0] += 0.25
    assert_close(ours(x), plain(x))
    other = make()
    ours.load_state_dict(other.state_dict())
    assert_close(ours(x), other(x))
    plain.load_state_dict(ours.state_dict())
    assert_close(plain(x), other(x))
    with torch.autocast("cpu"):
        assert_close(ours(x), other(x), atol=0.05, rtol=0.05)
    assert_close(ours.bfloat16()(x.bfloat16()), other.bfloat16()(x.bfloat16()), atol=0.05, rtol=0.05)
    assert_close(ours.double()(x.double()), other.double()(x.double()))


@each_layer
@pytest.mark.parametrize("options", [{}, {"arithmetic": "int8"}])
@torch.no_grad()
def test_a_saved_layer_loads_with_the_same_bits(make, options, tmp_path):
    _, ours, x = twins(make, **options)
    oarlock.torch.save(ours, tmp_path / "layer")
    with torch.device("meta"):
        empty = make()
    loaded = oarlock.torch.load(empty, tmp_path / "layer")
    assert torch.equal(loaded(x), ours(x))
    assert report(loaded) == report(ours)
    assert torch.equal(copy.deepcopy(ours)(x), ours(x))
    if not parametrize.is_parametrized(ours):
        assert torch.equal(pickle.loads(pickle.dumps(ours))(x), ours(x))


def test_a_file_of_another_kernel_is_refused(tmp_path):
    oarlock.torch.save(convert(nn.Conv1d(4, 4, 3)), tmp_path / "layer")
    with pytest.raises(ValueError, match="has the kernel"):
        oarlock.torch.load(nn.ConvTranspose1d(4, 4, 3), tmp_path / "layer")


@each_packed
def test_compiling_and_exporting(make):
    plain, ours, x = twins(make)
    torch.compiler.reset()
    with torch.no_grad():
        assert torch.equal(torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)(x), ours(x))
    torch.export.save(torch.export.export(ours, (x,)), file := io.BytesIO())
    exported, given = torch.export.load(file).module(), x.clone().requires_grad_()
    assert_close(exported(given), plain(x))
    gradients = (torch.autograd.grad(layer(given).sin().sum(), given) for layer in (exported, plain))
    assert_close(*gradients)


@each_normed
@torch.no_grad()
def test_weight_norm_can_be_removed_and_the_layer_converted_again(make):
    plain, ours, x = twins(make)
    assert torch.equal(torch.compile(ours, backend="eager")(x), ours(x))
    if parametrize.is_parametrized(ours):
        with torch.enable_grad():
            parametrize.remove_parametrizations(ours, "weight")
    else:
        nn.utils.remove_weight_norm(ours)
    assert report(ours)[""].startswith("left")
    assert_close(ours(x), plain(x))
    assert report(convert(ours))[""] == "packed as f32, with full arithmetic"
    assert_close(ours(x), plain(x))


@torch.no_grad()
def test_a_packed_weight_serves_the_models_own_calls():
    plain, ours, x = twins(LAYERS["transposed 2d"])
    assert_close(ours(x, output_size=(13, 11)), plain(x, output_size=(13, 11)))
    assert_close(
        *(nn.functional.conv_transpose2d(x, each.weight, groups=2, dilation=2) for each in (ours, plain))
    )
    assert "unpacked" not in report(ours)[""]
    assert_close(*(nn.functional.conv2d(x[:, :3], each.weight) for each in (ours, plain)))
    assert torch.equal(ours.weight.transpose(0, 1), plain.weight.transpose(0, 1))


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d((2, 3), dilation=(2, 1), ceil_mode=True), nn.MaxPool3d(2)]
)
def test_max_pooling_is_pytorchs(pool):
    ours = convert(copy.deepcopy(pool))
    assert report(ours) == {"": "Oarlock's max_pool"}
    x = torch.randn(2, 20, 7, 8, 5) if isinstance(pool, nn.MaxPool3d) else torch.randn(2, 20, 7, 8)
    last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    for given in x, last, x[0], x.bfloat16(), x.double(), x[:, :3], x.clone().requires_grad_():
        assert_close(ours(given), pool(given), atol=0, rtol=0, check_stride=True)
        assert ours(given).requires_grad == given.requires_grad
    ours.return_indices = True
    assert len(ours(x[:1])) == 2


@torch.no_grad()
def test_strides_follow_the_input_and_the_weight(tmp_path):
    plain = nn.Conv2d(3, 8, 3)
    ours, x = convert(copy.deepcopy(plain)), torch.randn(2, 3, 8, 8)
    picture = torch.randn(8, 8, 3).permute(2, 0, 1)
    for given in picture, picture[None]:
        assert_close(ours(given), plain(given), check_stride=True)
    plain.to(memory_format=torch.channels_last)
    oarlock.torch.save(ours.to(memory_format=torch.channels_last).float(), tmp_path / "layer")
    for layer in (
        ours,
        convert(copy.deepcopy(plain)),
        oarlock.torch.load(nn.Conv2d(3, 8, 3), tmp_path / "layer"),
    ):
        assert_close(layer(x), plain(x), check_stride=True)
    assert ours.to(memory_format=torch.contiguous_format)(x).is_contiguous()
    grey, x = nn.Conv2d(1, 8, 3), torch.randn(2, 8, 8, 1).permute(0, 3, 1, 2)
    assert_close(convert(copy.deepcopy(grey))(x), grey(x), check_stride=True)


def patch_the_helper(layer):
    helper = layer._conv_forward
    layer._conv_forward = lambda *operands: 2 * helper(*operands)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (LAYERS["2d"], patch_the_helper),
        (LAYERS["2d"], lambda layer: setattr(layer, "stride", 2)),
        (
            NORMED["hook"],
            lambda layer: layer.register_forward_pre_hook(lambda it, _: setattr(it, "weight", 2 * it.weight)),
        ),
        (
            NORMED["weight norm"],
            lambda layer: layer.parametrizations.weight.register_forward_hook(lambda *given: 2 * given[2]),
        ),
    ],
)
@torch.no_grad()
def test_patches_and_hooks_take_effect(make, change):
    plain, ours, x = twins(make)
    change(plain)
    change(ours)
    assert_close(ours(x), plain(x))


def test_what_is_left_is_named():
    class Scaled(nn.Conv1d):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(
        Scaled(2, 2, 3), nn.Conv1d(2, 2, 3).double(), nn.Conv1d(2, 2, 3), nn.ConvTranspose1d(2, 2, 3)
    )
    model[3].weight = model[2].weight
    model.append(parametrizations.spectral_norm(nn.Conv1d(2, 2, 3)))
    outcomes = report(convert(model))
    for name, words in enumerate(
        ("subclass", "f64", "shares its weight", "shares its weight", "changed its weight")
    ):
        assert words in outcomes[str(name)]
