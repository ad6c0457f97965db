"""Assigning videos to train, validation and test: from the labels, by folds, or by hold-out."""

import logging
import re
from collections import Counter
from collections.abc import Mapping

from msbrnn_jax.config import DataConfig
from msbrnn_jax.data.hold_out import Labels, hold_out
from msbrnn_jax.errors import InputError, format_list

log = logging.getLogger(__name__)

DRAWS = 32
_SPLIT_GROUPS_HINT = " To split groups, set data.group=video."


def _natural_key(name: str) -> list[tuple[int, str]]:
    """A sort key that orders numbers by value, so that s2 comes before s10."""
    return [(int(digits or 0), text) for digits, text in re.findall(r"(\d{0,18})(\D*)", name)]


def assign_splits(
    labels: Labels, groups: Mapping[str, str], data: DataConfig, seed: int, draws: int = DRAWS
) -> dict[str, str]:
    """Map each video to "train", "validation" or "test".

    The labels' own splits are used unless `data.folds` is set. A test or validation split that is
    still missing is then held out from the training videos, in whole groups.

    Args:
        labels: The rows of each video.
        groups: Each video's group, which may be the video itself.
        data: The settings for folds, and the fractions to hold out.
        seed: Chooses the groups that are held out.
        draws: The validation split is the best of this many random ones.
    """
    splits = {video: rows[0].split or "train" for video, rows in labels.items()}
    if data.folds:
        # Groups are dealt out in their natural order, so that numbered ones split by remainder.
        order = sorted({groups[video] for video in labels}, key=_natural_key)
        if len(order) < data.folds:
            hint = _SPLIT_GROUPS_HINT if len(order) < len(labels) else ""
            raise InputError(
                f"{data.folds} folds need as many videos or groups, not {len(order)}.{hint}"
            )
        test_groups = set(order[data.fold or 0 :: data.folds])
        splits = {video: "test" if groups[video] in test_groups else "train" for video in labels}
    group_splits = {(groups[video], split) for video, split in splits.items()}
    split_counts = Counter(group for group, _ in group_splits)
    if leaking := sorted(group for group, count in split_counts.items() if count > 1):
        log.warning(
            "These groups lie in several splits, which flatters the scores: %s.",
            format_list(leaking),
        )
    for split, fraction in (("test", data.test_fraction), ("validation", data.validation_fraction)):
        if fraction and labels and split not in splits.values():
            training = {video: rows for video, rows in labels.items() if splits[video] == "train"}
            tries = draws if split == "validation" else 1
            held_out = hold_out(training, groups, fraction, seed, tries)
            training_groups = {groups[video] for video in training}
            if (
                len(training_groups) == 1 < len(training)
                and split == "validation"
                and not data.group
            ):
                apart = {video: video for video in training}
                held_out = hold_out(training, apart, fraction, seed, tries)
                log.warning(
                    "All training videos are of one group, %s, so validation is within it, and "
                    "says nothing of other groups.",
                    *training_groups,
                )
            splits |= dict.fromkeys(held_out, split)
            if held_out:
                log.info("Set aside for %s: %s.", split, format_list(sorted(held_out)))
            else:
                effect = "the last weights will be kept" if split != "test" else "none is scored"
                unit = "group" if len(training_groups) < len(training) else "video"
                hint = _SPLIT_GROUPS_HINT if unit == "group" else ""
                log.warning("No %s can be spared for %s, so %s.%s", unit, split, effect, hint)
    return splits
