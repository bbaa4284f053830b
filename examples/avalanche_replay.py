"""Avalanche's replay strategy, with every label, as a supervised reference on a scenario."""

import torch
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Replay
from avalanche.training.plugins import EvaluationPlugin

from neotaxa import Scenario, run
from neotaxa.integrations.avalanche import to_avalanche

scenario = Scenario.load("digits")
benchmark = to_avalanche(scenario, seed=0)

torch.manual_seed(0)
width = len(benchmark.train_stream[0].dataset[0][0])
model = torch.nn.Linear(width, benchmark.n_classes)
replay = Replay(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.05),
    criterion=torch.nn.CrossEntropyLoss(),
    mem_size=200,
    train_mb_size=64,
    train_epochs=5,
    eval_mb_size=256,
    evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
)
for experience in benchmark.train_stream:
    replay.train(experience)
(accuracy,) = (value for key, value in replay.eval(benchmark.test_stream).items() if "Acc" in key)

print(f"Replay, with labels: {100 * accuracy:.1f}")
print(f"scout, without:      {run(scenario, seed=0).summary.final.all:.1f}")
