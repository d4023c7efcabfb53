"""A network and t-SNE on Fashion-MNIST."""

import importlib.util
import itertools
import warnings
from functools import partial

import numpy as np
import openTSNE
import pandas as pd
import scipy.spatial
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier

from benchmarks import data
from benchmarks.peers import CORES
from benchmarks.timing import side_by_side, timed
from tests.deployments import Service

_ACCURACY = 0.88
_SETTINGS = [(64, 2e-3), (128, 3e-3), (256, 5e-3), (512, 8e-3)]  # batch size and learning rate


def by_scikit_learn(x, y, epochs, batch_size, rate):
    """With the same cosine decay as the others, an epoch at a time."""
    network = MLPClassifier([100], batch_size=batch_size, learning_rate_init=rate / 2, random_state=0)
    for epoch in range(epochs):
        network.partial_fit(x, y, classes=range(10))
        network._optimizer.learning_rate_init = rate / 2 * (1 + np.cos(np.pi * (epoch + 1.5) / (epochs + 1))) / 2
    return network.predict


def by_pytorch(x, y, epochs, batch_size, rate):
    import torch

    torch.manual_seed(0)
    x, y = torch.from_numpy(x), torch.from_numpy(y.astype(np.int64))
    network = torch.nn.Sequential(torch.nn.Linear(784, 100), torch.nn.ReLU(), torch.nn.Linear(100, 10))
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(x) // batch_size))
    for _ in range(epochs):
        for batch, labels in zip(x.split(batch_size), y.split(batch_size), strict=True):  # they come shuffled
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch), labels).backward()
            optimizer.step()
            schedule.step()
    return lambda rows: network(torch.from_numpy(rows)).argmax(1).numpy()


def quickest(name, train, accuracy):
    """Over the settings, the fewest epochs that reach the accuracy."""
    found = []
    for batch_size, rate in _SETTINGS:
        for epochs in itertools.count(2):
            seconds, trained = timed(run := partial(train, epochs, batch_size, rate))
            if (reached := accuracy(trained)) >= _ACCURACY:
                found.append((min(seconds, timed(run)[0]), run))
            if reached >= _ACCURACY or epochs == 12:
                break
        print(f"  {name}, batches of {batch_size}, {epochs} epochs: {seconds:.2f} s, {reached:.2%}", flush=True)
    return min(found, key=lambda pair: pair[0])


def network(folder):
    warnings.simplefilter("ignore")
    (pixels, y), (test_pixels, test_y) = data.fashion("train"), data.fashion("t10k")
    x, test_x = (
        ((rows - pixels.mean(axis=0)) / pixels.std(axis=0)).astype(np.float32) for rows in (pixels, test_pixels)
    )

    def their_accuracy(predict):
        return np.mean(predict(test_x) == test_y)

    trainers = {"scikit-learn": by_scikit_learn} | (
        {"PyTorch": by_pytorch} if importlib.util.find_spec("torch") else {}
    )
    _, theirs = min(
        (quickest(name, partial(train, x, y), their_accuracy) for name, train in trainers.items()),
        key=lambda pair: pair[0],
    )
    with Service(folder) as service:
        client = service.client
        dataset, test = (client.upload(data.frame_of(*part)) for part in ((pixels, y), (test_pixels, test_y)))
        job = {"target": "y", "model": {"type": "mlp", "loss": "softmax"}}

        def train(epochs, batch_size, rate):
            optimizer = {
                "name": "adam",
                "learning_rate": rate,
                "batch_size": batch_size,
                "schedule": {"name": "cosine", "warmup": 50},
            }
            return client.submit(
                dataset, **job, optimizer=optimizer, stop={"max_epochs": epochs}, validation={"fraction": 0}
            ).result()

        def our_accuracy(model):
            return client.evaluate(model, test)["accuracy"]

        _, ours = quickest("Thalweg", train, our_accuracy)
        title = f"100 hidden units to {_ACCURACY:.0%}, beside {' and '.join(trainers)}"
        side_by_side(
            title, 2, ours, theirs, lambda mine, peer: f"{our_accuracy(mine):.2%} and {their_accuracy(peer):.2%}"
        )
        seconds, model = timed(lambda: client.submit(dataset, **job).result())
        print(f"With no settings, encoding included: {our_accuracy(model):.2%} in {seconds:.1f} s\n")


def trustworthiness(x, positions, neighbours=10, sample=2000):
    """As scikit-learn defines it, over a sample of the rows, each ranked against all rows."""
    rows, lengths, excess = np.linspace(0, len(x) - 1, sample).astype(int), np.square(x).sum(axis=1), 0
    near = scipy.spatial.KDTree(positions).query(positions[rows], neighbours + 1)[1][:, 1:]
    for row, shown in zip(rows, near, strict=True):
        distances = lengths - 2 * x @ x[row]
        excess += np.maximum((distances < distances[shown, None]).sum(axis=1) - neighbours, 0).sum()
    return 1 - 2 * excess / (sample * neighbours * (2 * len(x) - 3 * neighbours - 1))


def divergence(p, positions):
    """Exact, over all pairs."""
    p, blocks = p.tocoo(), np.array_split(positions, len(positions) // 500)
    total = sum((1 / (1 + scipy.spatial.distance.cdist(block, positions, "sqeuclidean"))).sum() for block in blocks)
    spread = 1 + np.square(positions[p.row] - positions[p.col]).sum(axis=1)
    return p.data @ np.log(np.maximum(p.data, 1e-300) * spread * (total - len(positions)))


def _tsne(folder, count, methods):
    pixels = np.vstack([data.fashion(part)[0] for part in ("train", "t10k")])[:count]
    x = pixels.astype(np.float32)

    def theirs(method):
        return openTSNE.TSNE(n_jobs=CORES, random_state=0, negative_gradient_method=method).fit(
            PCA(50, random_state=0).fit_transform(x)
        )

    method = methods[0] if len(methods) == 1 else min(methods, key=lambda method: timed(partial(theirs, method))[0])
    with Service(folder) as service:
        spec = {"model": {"type": "tsne", "standardize": False}}

        def quality(job, peer):
            service.client.download(job.map, folder / "map.parquet")
            maps = pd.read_parquet(folder / "map.parquet").to_numpy(), np.array(peer)
            # Both by the peer's own affinities.
            scores = [
                f"{divergence(peer.affinities.P, places):.4f}, {trustworthiness(x, places):.4f}" for places in maps
            ]
            return f"KL and trustworthiness {scores[0]} against {scores[1]}"

        service.client.submit(pixels[:2000], **spec).result()
        title = f"t-SNE of {count:,} images, upload included, beside openTSNE ({method})"
        side_by_side(
            title, 2, lambda: service.client.submit(pixels, **spec).wait(), partial(theirs, method), quality, turns=1
        )


def tsne(folder):
    _tsne(folder / "few", 5000, ["bh", "fft"])
    _tsne(folder / "all", 70_000, ["fft"])
