"""Choosing whole groups of training videos to set aside."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msbrnn_jax.runtime.files import digest
from msbrnn_jax.segments import Segment, class_names, is_action

Labels = Mapping[str, Sequence[Segment]]


class _Group(NamedTuple):
    """`backgrounds` names the kinds of background in its videos, as `_background` does."""

    videos: list[str]
    classes: list[str]
    backgrounds: set[str]


def hold_out(
    labels: Labels, groups: Mapping[str, str], fraction: float, seed: int, draws: int = 1
) -> list[str]:
    """Choose whole groups that make up about `fraction` of the videos, and return their videos.

    Args:
        labels: The rows of each video.
        groups: Each video's group.
        fraction: The share of the videos to aim for.
        seed: Decides the draws.
        draws: Random choices to try. The best is the nearest to that share, and lacks the fewest
            classes and kinds of background.
    """
    members = defaultdict(list)
    for video in labels:
        members[groups[video]].append(video)
    by_name = {
        name: _Group(
            videos,
            class_names(row for video in videos for row in labels[video]),
            {kind for video in videos if (kind := _background(labels[video]))},
        )
        for name, videos in members.items()
    }
    target = max(1, round(fraction * len(labels)))
    classes = _in_several(group.classes for group in by_name.values())
    backgrounds = _in_several(group.backgrounds for group in by_name.values())

    def flaws(chosen: list[_Group]) -> float:
        missing_classes = classes.difference(*(group.classes for group in chosen))
        missing_backgrounds = backgrounds.difference(*(group.backgrounds for group in chosen))
        size_error = abs(sum(len(group.videos) for group in chosen) - target) / target
        return size_error + len(missing_classes) / max(len(classes), 1) + len(missing_backgrounds)

    candidates = []
    for draw in range(draws):
        order = sorted(by_name, key=lambda name: digest(seed + draw * 2**31, name))
        candidates.append(_take_in_order([by_name[name] for name in order], target))
        if not flaws(candidates[-1]):
            break
    best = min(filter(None, candidates), key=flaws, default=[])
    return [video for group in best for video in group.videos]


def _background(rows: Sequence[Segment]) -> str | None:
    """The kind of background that a video's labels show, if they show any."""
    actions = sorted(filter(is_action, rows))
    if not actions:
        return "throughout"
    reached_s = 0.0
    for action in actions:
        if action.start > reached_s:
            return "beside actions"
        reached_s = max(reached_s, action.end)
    return None


def _in_several(kinds_by_group: Iterable[Iterable[str]]) -> set[str]:
    """The kinds that training would still have if one group of theirs were set aside."""
    counts = Counter(kind for kinds in kinds_by_group for kind in kinds)
    return {kind for kind, count in counts.items() if count > 1}


def _take_in_order(groups: Sequence[_Group], target: int) -> list[_Group]:
    """The first groups that reach `target` videos.

    The last group with an example of some class is never taken, nor one so large that it would
    take most of the videos.
    """
    groups_with_class = Counter(name for group in groups for name in group.classes)
    most = max(target, sum(len(group.videos) for group in groups) / 2)
    taken: list[_Group] = []
    videos = 0
    for group in groups:
        useful = bool(group.classes or taken)  # A split needs at least one action.
        can_spare = all(groups_with_class[name] > 1 for name in group.classes)
        fits = videos + len(group.videos) <= most or len(group.videos) <= target
        if videos < target and useful and can_spare and fits:
            groups_with_class.subtract(group.classes)
            taken.append(group)
            videos += len(group.videos)
    return taken
