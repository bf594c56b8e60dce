"""Trains a small network and runs a GRU, then saves every result."""

import sys
from pathlib import Path

import numpy as np
import paddle

paddle.seed(1)
random = np.random.default_rng(1)


def tensor(*shape):
    return paddle.to_tensor(random.standard_normal(shape).astype(np.float32))


network = paddle.nn.Sequential(
    paddle.nn.Conv2D(2, 4, 3),
    paddle.nn.Flatten(),
    paddle.nn.Linear(144, 32),
    paddle.nn.GELU(),
    paddle.nn.Linear(32, 1),
)
optimizer = paddle.optimizer.SGD(0.02, parameters=network.parameters())
images, targets = tensor(64, 2, 8, 8), tensor(64, 1)
losses = []
for _ in range(30):
    loss = paddle.nn.functional.mse_loss(network(images), targets)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(float(loss))

gru = paddle.nn.GRU(24, 40, num_layers=2)
states, _ = gru(tensor(5, 11, 24))
states.sum().backward()

triangle = paddle.triu(tensor(20, 20)) / 10 + paddle.eye(20)
waves = paddle.complex(tensor(6, 6), tensor(6, 6))
np.savez(
    sys.argv[1],
    losses=losses,
    states=states.numpy(),
    gradient=gru.parameters()[0].grad.numpy(),
    batch=paddle.matmul(tensor(6, 9, 7), tensor(6, 8, 7), transpose_y=True).numpy(),
    solved=paddle.linalg.triangular_solve(triangle, tensor(20, 3)).numpy(),
    waves=(waves @ waves).numpy(),
)
print(*{line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "mklml" in line})
