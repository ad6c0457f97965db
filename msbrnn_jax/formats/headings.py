"""The usual spellings of a table's headings."""

import re

_UNITS = {
    "": "s|sec|secs|second|seconds|(hh? )?mm ss( f+| ms)?",
    " ms": "ms|msec|millisecond|milliseconds",
    " frame": "frame|frames|frame (number|no|index|idx|id)",
}
_TIMES = {
    "start": "start|begin|beginning|onset|from|first|in",
    "end": "end|stop|offset|to|finish|last|out",
    "duration": "duration|dur|length",
}
SPELLINGS = {
    "video": "(video|file|clip|media|movie|recording|vid)( ?(name|id|file|filename|path))?|path",
    "label": "(label|class|action|behaviou?r|activity|event|annotation|category)( name)?|labels",
    "split": "subset|partition",
    "score": "confidence|probability",
    "time": "time ?stamp|t",
    "frame": "frame (number|no|index|idx|id)",
    "subject": "(subject|participant|individual|animal)( id)?",
    "tier": "tier (name|id)",
    "id": "track( id)?|person( id)?",
    "left": "bb left|x|x ?min|x1",
    "top": "bb top|y|y ?min|y1",
    "right": "x ?max|x2",
    "bottom": "y ?max|y2",
    "width": "bb width|w",
    "height": "bb height|h",
} | {
    name + unit: f"((time|t) )?({words})( ?time)? ({suffix})|({suffix}) ({words})"
    + ("" if unit else f"|((time|t) ?)?({words})( ?time)?")
    for name, words in _TIMES.items()
    for unit, suffix in _UNITS.items()
}
SPELLINGS |= {f"actom{number}": f"actom {number}" for number in range(1, 18)}
_SECONDS = re.compile(r" (s|sec|secs|seconds)$")


def heading(cell: str) -> str:
    """Lower-case words, whatever joined them, and with no unit if that is seconds."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", cell).lower()
    return _SECONDS.sub("", " ".join(re.findall(r"[^\W_]+", spaced)))


def places(header: list[str], name: str) -> list[int]:
    """Where a column is: under its own name or, failing that, under another spelling."""
    own = [at for at, found in enumerate(header) if found == name]
    pattern = SPELLINGS.get(name)
    return own or [
        at for at, found in enumerate(header) if pattern and re.fullmatch(pattern, found)
    ]
