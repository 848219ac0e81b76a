"""A fitted model as it is stored: a folder with `model.json` and the tables `items` and `weights`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys_spark.engine.shape import Background, Scores, require_finite
from recsys_spark.errors import InputError
from recsys_spark.models.base import Model
from recsys_spark.models.registry import find_model
from recsys_spark.storage import tables
from recsys_spark.storage.files import file_system
from recsys_spark.storage.version import FORMAT, refuse_newer

if TYPE_CHECKING:
    from recsys_spark.models.training import Training

# Beside a model that was saved from Python.
SETTINGS_FILE = "settings.json"


@dataclass(frozen=True)
class Fitted:
    folder: str
    model: Model
    constants: np.ndarray
    # The histories, for as long as the process that fitted on them lasts. Never stored.
    trained_on: str | None = None

    @staticmethod
    def fit(model: Model, training: Training, folder: str) -> Fitted:
        if not training.counter.interactions:
            raise InputError("There is nothing to learn from: the feedback and history settings leave no interaction.")
        background = model.fit(training, folder)
        require_finite(background.constants, background.history, background.candidate)
        counts = training.counter.item_counts(model.history_damping)
        columns = {
            "index": np.arange(len(counts.ids), dtype=np.int32),
            "item": counts.ids,
            "users": counts.users,
            "n": counts.n,
            "pair_total": counts.T,
            **{f"f{r}": background.history[:, r].copy() for r in range(background.rank)},
            **{f"g{r}": background.candidate[:, r].copy() for r in range(background.rank)},
        }
        tables.write_arrow(pa.table(columns), f"{folder}/items")
        described = {"format": FORMAT, "model": model.model_dump(), "constants": background.constants.tolist()}
        file_system(folder).write(f"{folder}/model.json", json.dumps(described, indent=2).encode())
        return Fitted(folder, model, background.constants, training.histories)

    @staticmethod
    def load(folder: str) -> Fitted:
        files = file_system(folder)
        if not files.exists(f"{folder}/model.json"):
            raise InputError(f"There is no saved model in {folder}.")
        described = json.loads(files.read(f"{folder}/model.json"))
        refuse_newer(described["format"], folder)
        name = described["model"]["name"]
        kind = find_model(name)
        if kind is None:
            raise InputError(f"{folder} holds a model of the plug-in {name}, which is not installed.")
        model = kind(**described["model"])
        return Fitted(folder, model, np.array(described["constants"], np.float64))

    @property
    def weights(self) -> str:
        return f"{self.folder}/weights"

    @cached_property
    def items(self) -> pa.Table:
        """In index order."""
        return tables.read_arrow(f"{self.folder}/items")

    @cached_property
    def ids(self) -> pa.Array:
        return self.items["item"].combine_chunks()

    @cached_property
    def scores(self) -> Scores:
        def factors(prefix: str) -> np.ndarray:
            columns = [np.asarray(self.items[f"{prefix}{r}"]) for r in range(len(self.constants))]
            return np.column_stack([np.zeros((len(self.ids), 0)), *columns])

        return Scores(self.ids, self.weights, Background(self.constants, factors("f"), factors("g")))
