"""A generated shop, for the demo. Each customer buys mostly from one or two aisles."""

from pathlib import Path

import numpy as np
import pandas as pd

_AISLES = {
    "Baking": "flour, yeast, cake tin, whisk, rolling pin, vanilla, piping bag, cooling rack",
    "Camping": "tent, sleeping bag, stove, lantern, mat, compass, flask, tarp",
    "Coffee": "beans, grinder, filters, kettle, scales, cups, milk jug, descaler",
    "Cycling": "helmet, pump, inner tube, lock, lights, bell, pannier, chain oil",
    "Garden": "trowel, seeds, hose, gloves, compost, shears, pots, twine",
    "Painting": "easel, canvas, brushes, oils, palette, varnish, sketchbook, charcoal",
}


def write_sample(folder: Path, customers: int = 2000, seed: int = 0) -> None:
    """Write `orders.csv` and `items.csv`."""
    rng = np.random.default_rng(seed)
    items = pd.DataFrame(
        [
            (f"{aisle[:3].upper()}-{number}", f"{aisle} {name}", aisle)
            for aisle, names in _AISLES.items()
            for number, name in enumerate(names.split(", "), 1)
        ],
        columns=["item", "title", "category"],
    )
    per_aisle = len(items) // len(_AISLES)
    buyer = np.repeat(np.arange(customers), rng.integers(2, 8, customers))
    favourite = rng.integers(len(_AISLES), size=(customers, 2))[buyer, (rng.random(len(buyer)) < 0.25).astype(int)]
    aisle = np.where(rng.random(len(buyer)) < 0.9, favourite, rng.integers(len(_AISLES), size=len(buyer)))
    bought = aisle * per_aisle + (per_aisle * rng.random(len(buyer)) ** 1.5).astype(int)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(90 * 86_400, size=len(buyer)), unit="s")
    orders = pd.DataFrame(
        {"customer": [f"C{number + 1}" for number in buyer], "item": items["item"].to_numpy()[bought], "time": times}
    )
    folder.mkdir(parents=True, exist_ok=True)
    items.to_csv(folder / "items.csv", index=False)
    orders.sort_values("time").to_csv(folder / "orders.csv", index=False)
