"""The order and the length of the training of a plane model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from sonostream.engine.fetal.planes.model import CROP_SHAPES, load_plane_model, save_plane_model
from sonostream.engine.fetal.planes.results import MEASUREMENTS
from sonostream.engine.fetal.planes.training.architecture import BrainNet, EdgeNet, SkullNet, scene_network
from sonostream.engine.fetal.planes.training.averages import averaged_planes
from sonostream.engine.fetal.planes.training.brain_tasks import BrainTask, EdgeTask
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.head_tasks import SceneTask, SkullTask
from sonostream.engine.fetal.planes.training.outlines import with_outlines
from sonostream.engine.fetal.planes.training.scoring import sd_factors
from sonostream.engine.fetal.planes.training.trainer import Task, train
from sonostream.engine.learning.export import to_onnx
from sonostream.engine.learning.runtime import Runner

NOTE = (
    "The calipers learned from real 2-D planes (HC18 and FETAL_PLANES_DB) and simulated ones. "
    "The real cerebella and cisternae magnae were model-labelled."
)
_AVERAGES = 200


@dataclass(frozen=True)
class NetworkRecipe:
    """How one network is made and trained."""

    network: Callable[[], nn.Module]
    task: Callable[[Sequence[LabelledPlane]], Task]
    steps: int
    learning_rate: float = 1.0

    def scaled_steps(self, scale: float) -> int:
        return max(round(self.steps * scale), 1)


RECIPES = {
    "scene": NetworkRecipe(scene_network, SceneTask, steps=6000),
    "skull": NetworkRecipe(SkullNet, SkullTask, steps=4000, learning_rate=0.7),
    "brain": NetworkRecipe(BrainNet, BrainTask, steps=10000),
    "edges": NetworkRecipe(EdgeNet, EdgeTask, steps=8000),
}


def total_steps(scale: float = 1.0) -> int:
    return sum(recipe.scaled_steps(scale) for recipe in RECIPES.values())


def train_model(planes: Sequence[LabelledPlane], out: Path, advance: Callable[[], None], scale: float = 1.0) -> None:
    """Train on the training planes, calibrate the standard deviations on the settings planes, and write the model."""
    training = [plane for plane in planes if plane.split == "training"]
    networks = {name: train_network(name, training, advance, scale) for name in ("scene", "skull")}
    training = with_outlines(training, Runner(networks["scene"]), Runner(networks["skull"]))
    count = max(round(_AVERAGES * scale), 1)
    training += averaged_planes(training, "cerebellum", 2 * count) + averaged_planes(training, "atrium", count)
    networks |= {name: train_network(name, training, advance, scale) for name in ("brain", "edges")}
    save_plane_model(out, networks, dict.fromkeys(MEASUREMENTS, 1.0), NOTE)
    settings = [plane for plane in planes if plane.split == "settings"]
    save_plane_model(out, networks, sd_factors(settings, load_plane_model(out)), NOTE)


def train_network(name: str, planes: Sequence[LabelledPlane], advance: Callable[[], None], scale: float) -> bytes:
    """Train one of `RECIPES` from scratch. Returns the content of its ONNX file."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    network = recipe.network()
    train(network, recipe.task(planes), recipe.scaled_steps(scale), recipe.learning_rate, lambda _: advance())
    return to_onnx(network, (1, *CROP_SHAPES[name]))
