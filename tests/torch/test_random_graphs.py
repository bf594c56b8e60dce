"""Random programs of layers, views and writes in place to try fusion and the arena."""

import copy
import random

import torch
from compiling import compiled, plans, steps_in
from oarlock.torch import convert
from torch import nn
from torch.testing import assert_close

SIDE = 4
MOVES = [
    lambda m, a, b: m.dense[0](a),
    lambda m, a, b: m.dense[1](a).relu_(),
    lambda m, a, b: m.dense[0](a).sigmoid() * m.dense[1](a),
    lambda m, a, b: m.convolution(a),
    lambda m, a, b: m.batch_norm(m.convolution(a)).add_(b),
    lambda m, a, b: m.batch_norm(a),
    lambda m, a, b: m.norm(a),
    lambda m, a, b: m.norm(a + b),
    lambda m, a, b: a + b,
    lambda m, a, b: a * m.norm.weight + m.norm.bias[:, None, None],
    lambda m, a, b: a.tanh(),
    lambda m, a, b: a.softmax(1),
    lambda m, a, b: a.transpose(1, 3),
    lambda m, a, b: a.mT,
    lambda m, a, b: a.contiguous(),
    lambda m, a, b: a.flatten(1).unflatten(1, (SIDE, SIDE, SIDE)),
    lambda m, a, b: torch.cat([a[:, :1], b[:, 1:].tanh()], 1),
    lambda m, a, b: torch.cat([a.relu(), m.convolution(b)], 1)[:, 2:6],
    lambda m, a, b: a - b[:, :1],
    lambda m, a, b: a.clamp(-1, 1),
    lambda m, a, b: a.tanh_(),
    lambda m, a, b: a.add_(b.sin()),
    lambda m, a, b: (a[:, 1].mul_(0.5), a)[1],
    lambda m, a, b: a.copy_(b * 2),
]


class RandomGraph(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.dense = nn.ModuleList(nn.Linear(SIDE, SIDE, bias) for bias in (True, False))
        self.convolution, self.batch_norm, self.norm = (
            nn.Conv2d(SIDE, SIDE, 3, 1, 1),
            nn.BatchNorm2d(SIDE),
            nn.LayerNorm(SIDE, 0.1),
        )
        for each in *self.batch_norm.parameters(), *self.norm.parameters():
            each.data.normal_()
        dice = random.Random(seed)
        self.moves = [
            (dice.choice(MOVES), max(count - dice.choice([0, 0, 0, 1, 3]), 0), dice.randint(0, count))
            for count in range(14)
        ]
        self.returned = dice.randrange(15)

    def forward(self, x):
        values = [self.dense[0](x)]
        for move, first, second in self.moves:
            values.append(move(self, values[first], values[second]))
        return values[-1] + values[-2], values[self.returned]


@torch.no_grad()
def test_random_graphs():
    planned = 0
    for seed in range(30):
        torch._dynamo.reset()
        plain, x = RandomGraph(seed).eval(), torch.randn(2 + seed % 2, SIDE, SIDE, SIDE)
        with plans() as graphs:
            given = compiled(convert(copy.deepcopy(plain)), dynamic=bool(seed % 3) and None)(x)
        assert_close(
            given,
            plain(x),
            rtol=1e-4,
            atol=1e-4,
            check_stride=True,
            msg=lambda why, seed=seed: f"{seed}: {why}",
        )
        planned += any(map(steps_in, graphs))
    assert planned >= 27
