"""The logged transitions as plain arrays, for other offline RL libraries."""

import io
import logging
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sorl_data.bidding.features import FEATURES
from sorl_data.bidding.history import MULTIPLIER
from sorl_data.bidding.profiles import Profiles
from sorl_data.bidding.state import ACTION_LIMIT
from sorl_data.datasets.builder import build, lake_days
from sorl_data.datasets.catalog import batch_tables, read_catalog, read_steps
from sorl_data.datasets.episodes import Episodes, load_episodes
from sorl_data.datasets.gaps import incomplete_days
from sorl_data.errors import NotEnoughDataError, SorlError
from sorl_data.replay.totals import select_episodes
from sorl_data.replay.walk import Walk
from sorl_data.replay.window import Window
from sorl_data.storage.files import write_atomically
from sorl_data.storage.locations import local_path
from sorl_data.support.arrays import TINY
from sorl_data.support.progress import track
from sorl_data.workspace import Workspace

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_AS_LOGGED = ("day", "campaign_id", "step", "policy_id", "density", "spend", "value_won")


def export_transitions(
    workspace: Workspace,
    path: str | Path,
    first_day: date | None = None,
    last_day: date | None = None,
) -> dict[str, Any]:
    """Writes an .npz file whose first four arrays are the arguments of d3rlpy's `MDPDataset`.

    No day after `last_day` is read. Returns counts of what was written and left out.
    """
    path = local_path(path, "The transitions' file")
    if path.suffix != ".npz" or path.is_dir():
        raise SorlError(f"The transitions go in a file whose name ends in .npz, not in {path}.")
    logged = select_episodes(workspace, None, first_day or date.min, last_day or date.max)
    days = logged["day"].unique().sort().to_list()
    settings = workspace.settings
    earlier = [day for day in lake_days(workspace) if day < days[0]][-settings.learn.history_days :]
    builds = build(workspace, earlier + days)
    # A day that lacks logs would pass for a whole one on which the market fell silent.
    incomplete = incomplete_days(workspace, builds)
    if left_out := sorted(incomplete.intersection(days)):
        logger.warning(
            f"Left out {', '.join(map(str, left_out))}: part of the day has no logs. To export "
            "such a day anyway, list it in accept_days under [health] in sorl.toml."
        )
    days = [day for day in days if day not in incomplete]
    if not days:
        raise NotEnoughDataError("Each of those days lacks part of its logs.")
    catalog = read_catalog({day: folder for day, folder in builds.items() if day not in incomplete})
    window = Window.of(catalog, settings.steps_per_day)
    usable = window.on(days)
    if usable.is_empty():
        raise NotEnoughDataError("No campaign's budget could have bought any value on those days.")

    parts = []
    for table in track(batch_tables(usable), "Exporting"):
        profiles = window.summaries().profiles(table, borrow_later_days=True)
        parts.append(_arrays(load_episodes(table, window.steps), profiles))
    arrays: dict[str, Any] = {
        name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])
    }
    content = io.BytesIO()
    np.savez_compressed(content, **arrays, features=FEATURES, format_version=FORMAT_VERSION)
    write_atomically(path, content.getvalue())
    return {
        "file": str(path),
        "episodes": len(usable),
        "transitions": len(arrays["actions"]),
        "features": len(FEATURES),
        "clipped_actions": int((np.abs(arrays["actions"]) >= ACTION_LIMIT).sum()),
        "episodes_left_out": len(logged) - len(usable),
        "incomplete_days": len(left_out),
    }


def _arrays(episodes: Episodes, profiles: Profiles) -> dict[str, NDArray[Any]]:
    """A row for each row of the `transitions` table, an episode after another."""
    rows = read_steps(episodes.table, ("done", *_AS_LOGGED)).sort("row", "step")
    place = rows["row"].to_numpy(), rows["step"].to_numpy()
    features, anchor, gain = (array[place] for array in _walked(episodes, profiles))
    multiplier = episodes.logged[..., MULTIPLIER][place]
    action = np.nan_to_num(np.log(multiplier + TINY) - anchor).clip(-ACTION_LIMIT, ACTION_LIMIT)
    reward = gain / episodes.column("optimal_value")[place[0]]
    return {
        "observations": features,
        "actions": action[:, None].astype(np.float32),
        "rewards": reward.astype(np.float32),
        "terminals": rows["done"].to_numpy().astype(np.float32),
        "multiplier": multiplier,
        "anchor": anchor,
        **{name: _without_objects(rows[name]) for name in _AS_LOGGED},
    }


def _walked(episodes: Episodes, profiles: Profiles) -> list[NDArray[Any]]:
    """By episode and step: the features and anchor at its start, and the score that it adds."""
    walk, steps = Walk.start(episodes.goal, episodes.of_day(profiles)), []
    for step in range(episodes.steps):
        after = walk.after_logged(episodes.logged[:, step])
        features = walk.state.features.astype(np.float32)
        steps.append((features, walk.state.anchor, after.score - walk.score))
        walk = after
    return [np.stack(column, axis=1) for column in zip(*steps, strict=True)]


def _without_objects(column: pl.Series) -> NDArray[Any]:
    """An array of objects would be stored as a pickle."""
    return column.to_numpy().astype(str) if column.dtype == pl.String else column.to_numpy()
