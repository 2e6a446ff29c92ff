import pytest

from flowwarden.cli.dispatch import dispatch_command
from flowwarden_trainer.cli import COMMANDS


@pytest.fixture(scope="session")
def run_trainer():
    """Run the trainer's command line in this process, which saves loading TensorFlow each time."""
    return lambda *arguments: dispatch_command(
        "trainer", "flowwarden_trainer.cli", COMMANDS, list(map(str, arguments))
    )


@pytest.fixture
def in_process_converter(monkeypatch):
    """The real converter, without the seconds that its child process takes to start."""
    from flowwarden_trainer.export.converter import convert_graph

    def quantize_graphs(graphs):
        return [convert_graph(graph) for graph in graphs]

    monkeypatch.setattr("flowwarden_trainer.hybrid.quantize_graphs", quantize_graphs)
