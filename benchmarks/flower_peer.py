"""Flower's own server, clients and FedAvg, over gRPC on loopback, around our network and loop.

Each site keeps its optimiser between rounds, and follows one schedule over all of them.
"""

import json
import multiprocessing
import socket
import sys
from pathlib import Path

import flwr
import numpy as np
import torch

from medquorum.base.progress import SILENT
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.splits import split_of
from medquorum.models.card import Card
from medquorum.models.model import GRAPH
from medquorum.models.steps import Network
from medquorum.training.checkpoint import Position
from medquorum.training.export import export
from medquorum.training.hardware import choose_hardware, tuned
from medquorum.training.loop import Loop
from medquorum.training.recipes.quick import Quick, gate_for
from medquorum.training.recipes.recipe import Traits
from medquorum.training.samples import Pictures
from medquorum.training.shards import Shards
from medquorum.workflows.cards import write_model

RECIPE = Quick()
PREPARE = RECIPE.prepare(colour=False)


def fresh() -> torch.nn.Module:
    torch.manual_seed(0)
    return RECIPE.network(1, 1, RECIPE.encoder.load(None, SILENT)[0])


def arrays(network: torch.nn.Module) -> list[np.ndarray]:
    return [each.numpy() for each in network.state_dict().values()]


def take(network: torch.nn.Module, given: list[np.ndarray]) -> None:
    network.load_state_dict(dict(zip(network.state_dict(), map(torch.tensor, given), strict=True)))


def client(address: str, folder: str, split: str, steps: int, rounds: int, turn) -> None:
    dataset, hardware = open_dataset(Path(folder)), choose_hardware("cpu")
    cases = split_of(dataset, split).train
    normal = sum(case.normal for case in cases)
    stored = PREPARE.model_copy(update={"size": RECIPE.stored_size(PREPARE)})
    network = fresh().to(memory_format=torch.channels_last)
    traits = Traits(len(cases), [normal], False, False, PREPARE.size)
    samples = Pictures.of(dataset, cases, stored)
    loop = Loop(RECIPE, network, PREPARE, traits, samples, [], hardware, 0, SILENT)
    optimiser, at = RECIPE.optimiser(network), Position()

    class Site(flwr.client.NumPyClient):
        def fit(self, parameters, config):
            take(network, parameters)
            with turn, tuned(hardware, 0), Shards(network, hardware) as shards:
                for _ in range(steps // rounds):
                    loop.step(shards, optimiser, at)
                    at.step += 1
                    at.fraction = at.step / steps
            return arrays(network), len(cases), {"normal": normal}

    flwr.client.start_client(server_address=address, client=Site().to_client(), insecure=True)


class Counting(flwr.server.strategy.FedAvg):
    moved = 0

    def aggregate_fit(self, server_round, results, failures):
        assert not failures
        self.result, metrics = super().aggregate_fit(server_round, results, failures)
        # What each site sent, and the same again that it gets back.
        self.moved += sum(2 * len(each) for _, own in results for each in own.parameters.tensors)
        self.cases = sum(own.num_examples for _, own in results)
        self.normal = sum(own.metrics["normal"] for _, own in results)
        return self.result, metrics


if __name__ == "__main__":
    output, steps, rounds, places = (
        Path(sys.argv[1]),
        int(sys.argv[2]),
        int(sys.argv[3]),
        sys.argv[4:],
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    spawn = multiprocessing.get_context("spawn")
    # The sites share one computer, so they take turns.
    turn = spawn.Lock()
    for place in zip(places[::2], places[1::2], strict=True):
        spawn.Process(
            target=client, args=(address, *place, steps, rounds, turn), daemon=True
        ).start()
    network, count = fresh(), len(places) // 2
    strategy = Counting(
        min_fit_clients=count,
        min_available_clients=count,
        fraction_evaluate=0,
        initial_parameters=flwr.common.ndarrays_to_parameters(arrays(network)),
    )
    flwr.server.start_server(
        server_address=address, config=flwr.server.ServerConfig(rounds), strategy=strategy
    )
    take(network, flwr.common.parameters_to_ndarrays(strategy.result))
    graph = export(network, np.zeros((2, 1, PREPARE.size, PREPARE.size), np.float32))
    gate = gate_for(strategy.cases, np.array([strategy.normal]), caution=0)
    card = Card(task="segment", labels=["lesion"], steps=[PREPARE, Network(graph=GRAPH), gate])
    write_model(output, card, {GRAPH: graph}, SILENT, None)
    facts = {"MB": round(strategy.moved / 1e6), "version": flwr.__version__}
    output.with_suffix(".json").write_text(json.dumps(facts))
