"""A setting that a user changes has an effect, or is refused with the reason."""

import dataclasses
import itertools
import re
import shlex
import typing
from fnmatch import fnmatch
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from support import fails, write_numbered

from msbrnn_jax import InputError, parse_config
from msbrnn_jax.cli.ablate import check_rows, read_rows
from msbrnn_jax.config import Config, applies, replace_settings
from msbrnn_jax.config.parsing import config_from_dict, flatten_config, parse_sync_config
from msbrnn_jax.config.scope import OPERATIONAL, SCOPE
from msbrnn_jax.config.values import SHIPPED, TYPES
from msbrnn_jax.data.dataset import load_dataset
from msbrnn_jax.training.auto_settings import resolve_settings

ROOT = Path(__file__).parents[1]
VIDEOS, FEATURES, IMAGES = "--data.videos=v", "--data.features=f", "--data.images=i"
INPUTS = ("data.videos", "data.features", "data.images")
OTHER_VALUES = {
    "data.first_frame": "1",
    "data.rename": "{a: b}",
    "data.columns": "{start: t0}",
    "motion.region": "[0, 0, 0.5, 0.5]",
    "model.backbone": "vgg16",
    "model.weights": "other.safetensors",
    "model.streams": "[box_motion]",
    "model.head": "backward_lstm",
    "streams.head": "backward_lstm",
    "streams.mode": "chunks",
    "points.parts": "[[0], [1]]",
    "similarity.radii": "[5]",
    "chunks.width": "56",
    "points.dimensions": "2",
}


def another(key, config):
    """A flag that gives a setting an allowed value other than the one that it has."""
    now, kind = flatten_config(config)[key], TYPES[key]
    if key in OTHER_VALUES:
        return f"--{key}={OTHER_VALUES[key]}"
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is typing.Literal:
        value = next(choice for choice in reversed(typing.get_args(kind)) if choice != now)
    elif kind in (int, float):
        value = (now or 1) * 2 if kind is int else (now or 0.5) / 2
    else:
        value = not now if kind is bool else "other" if kind is str else "[other]"
    return f"--{key}={value}"


def refusal(*flags, parse=parse_config):
    try:
        parse(flags)
    except InputError as error:
        return str(error)
    return ""


def test_every_setting_says_where_it_applies():
    assert SCOPE.keys() == flatten_config(Config()).keys()


# The settings that each mode must refuse, written down apart from the declaration.
COMPANIONS = "words.* actoms.* actors.* similarity.* data.actoms"
OWN_FEATURES = "model.pooling augment.features"
NO_CNN = "augment.[!f]* augment.flip streams.[!m]* streams.min_steps"
NO_STREAMS = f"{NO_CNN} streams.mode motion.* chunks.span data.boxes model.backbone model.weights"
NO_STREAMS += " model.precision model.image_size model.streams model.fusion"
NO_VIDEO = f"{NO_STREAMS} chunks.fps chunks.height chunks.width"
NO_NETWORK = "temporal.* model.head model.hidden model.tcn_* model.projection model.fusion"
NO_NETWORK += f" model.decoding {OWN_FEATURES}"
HISTOGRAMS = f"{NO_CNN} model.weights"
ON_VIDEOS = f"{COMPANIONS} points.* model.tcn_* {OWN_FEATURES}"
BAGS = f"{NO_NETWORK} actoms.* actors.* data.actoms"
NO_POINTS = "points.origin points.parts points.velocity_rows"
ACTOMS = f"{NO_NETWORK} words.classifier words.themes words.patch actors.* similarity.*"
KEY_ACTORS = "words.* actoms.* similarity.* data.actoms points.* model.head model.tcn_*"
KEY_ACTORS += f" model.fusion temporal.smoothing temporal.balance model.decoding {OWN_FEATURES}"
TRACKER = "motion.box_size motion.memory_s"
WITH_TCN = f"{COMPANIONS} points.* model.tcn_stages {OWN_FEATURES}"  # The head bilstm_tcn.
MODES = {
    f"cpu {VIDEOS}": f"{WITH_TCN} model.weights",
    f"gpu {VIDEOS}": WITH_TCN,
    f"gpu {VIDEOS} --streams.head=tcn": f"{COMPANIONS} points.* {OWN_FEATURES}",
    f"gpu {VIDEOS} --model.head=none": WITH_TCN,
    f"gpu {VIDEOS} --data.boxes=b": f"{WITH_TCN} {TRACKER} motion.region",
    f"gpu {VIDEOS} --motion.region=[0,0,1,1]": f"{WITH_TCN} {TRACKER}",
    f"gpu {VIDEOS} --model.streams=[frame_rgb]": (
        f"{WITH_TCN} motion.* chunks.span data.boxes augment.speed streams.colour_dropout"
    ),
    f"gpu {VIDEOS} --model.streams=[box_motion]": f"{WITH_TCN} *.colour*",
    f"demo {VIDEOS}": f"{ON_VIDEOS} model.weights *.epochs *.min_steps",
    f"merl_shopping {VIDEOS}": f"{ON_VIDEOS} streams.head streams.smoothing *_dropout",
    f"two_stream {VIDEOS}": (
        f"{ON_VIDEOS} {TRACKER} motion.region data.boxes model.weights model.hidden streams.head "
        "streams.colour_dropout"
    ),
    f"frozen {VIDEOS}": f"{ON_VIDEOS} {NO_CNN}",
    f"cpu {VIDEOS} --model.backbone=histograms --streams.mode=frozen": f"{WITH_TCN} {HISTOGRAMS}",
    f"cpu {FEATURES}": f"{COMPANIONS} {NO_VIDEO} model.tcn_stages points.[dpv]*",
    f"features --config=skeleton {FEATURES}": f"{COMPANIONS} {NO_VIDEO}",
    f"features {FEATURES} --model.head=max_pool --data.folds=3": (
        f"{COMPANIONS} {NO_VIDEO} points.[dpv]* model.hidden model.tcn_* temporal.smoothing "
        "data.test_fraction"
    ),
    f"actoms {VIDEOS}": f"{ACTOMS} {HISTOGRAMS} {NO_POINTS} motion.encoding",
    f"actoms --config=skeleton {FEATURES} --actoms.model=grid": (
        f"{ACTOMS} {NO_VIDEO} words.strips actoms.overlap actoms.peakiness"
    ),
    f"key_actors {VIDEOS} --data.boxes=b": f"{KEY_ACTORS} {HISTOGRAMS} {TRACKER} motion.region",
    f"key_actors {FEATURES} --actors.attention=mean": f"{KEY_ACTORS} {NO_VIDEO} actors.temperature",
    f"self_similarity {VIDEOS}": (
        f"{BAGS} {HISTOGRAMS} {NO_POINTS} motion.encoding words.themes words.patch"
    ),
    f"self_similarity {FEATURES} --words.classifier=nearest": (
        f"{BAGS} {NO_VIDEO} points.velocity_rows words.themes words.patch words.cost"
    ),
    f"themes {IMAGES}": (
        f"{BAGS} {NO_STREAMS} {NO_POINTS} similarity.* words.cost chunks.fps chunks.stride data.fps"
    ),
}


def matching(patterns):
    keys = {key for key in SCOPE if any(fnmatch(key, pattern) for pattern in patterns.split())}
    return keys - {*OPERATIONAL, *INPUTS}


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_refuses_just_the_settings_that_it_does_not_use(mode):
    flags = f"--config={mode}".split()
    config, refused = parse_config(flags), set()
    for key in SCOPE.keys() - INPUTS:
        said = refusal(*flags, another(key, config))
        # Two settings are in conflict before either is found to have no effect.
        conflict = key in ("data.actoms", "motion.region") and said
        if conflict or re.search(rf"{key}(, [\w.]+)* would have no effect, because \w", said):
            refused.add(key)
            assert "\n" not in said and "{" not in said
    assert refused == matching(MODES[mode])


@pytest.mark.parametrize(
    ("features", "used"),
    [
        (True, "data.fps chunks.stride points.[dop]* words.strips similarity.radii"),
        (
            False,
            "data.fps chunks.* motion.[!e]* model.backbone model.image_size model.streams "
            "model.precision points.dimensions words.strips similarity.radii",
        ),
    ],
)
def test_sync_takes_only_the_settings_of_its_descriptors(features, used):
    def parse(flags):
        return parse_sync_config(flags, [features] * 2)

    keys = SCOPE.keys() - OPERATIONAL
    assert {key for key in keys if not refusal(another(key, parse([])), parse=parse)} == matching(
        used
    )
    assert ("pretrained backbone" in refusal("--config=cpu", parse=parse)) != features


def test_all_unused_settings_are_named_at_once_with_their_reasons():
    flags = "--augment.flip=true", "--streams.epochs=3", "--words.count=9"
    assert refusal("--config=frozen", VIDEOS, *flags) == (
        "augment.flip, streams.epochs would have no effect, because streams.mode=frozen trains no "
        "CNN. words.count would have no effect, because method=msb_rnn is not actoms or "
        "self_similarity or themes. Leave them out."
    )


def test_what_the_user_changed_survives_copies_but_is_not_part_of_the_settings():
    config = parse_config(["--config=cpu", "--model.hidden=60", "--model.image_size=48"])
    copy = replace_settings(dataclasses.replace(config, seed=1), data={"fold": 1})
    assert copy.context.user_set == {"model.hidden"}
    stored = config_from_dict(dataclasses.asdict(config))
    assert stored == config and hash(stored) == hash(config) and not stored.context.user_set


def printed(capsys, path, *flags):
    with pytest.raises(SystemExit):
        parse_config([*flags, "--print_config"])
    path.write_text(capsys.readouterr().out)
    return f"--config={path}"


NAMES = sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def test_shipped_values_are_never_the_users(tmp_path, capsys):
    pairs = ("features", "skeleton"), ("actoms", "skeleton"), ("cpu", "frozen"), ("gpu", "demo")
    for names in (*zip(NAMES), *pairs):
        flags = [f"--config={name}" for name in names]
        copies = [tmp_path / f"{name}.yaml" for name in names]
        for copy in copies:
            copy.write_bytes((SHIPPED / copy.name).read_bytes())
        whole = [printed(capsys, tmp_path / "all.yaml", *flags)]
        for given in (flags, [f"--config={copy}" for copy in copies], whole):
            config = parse_config([*given, FEATURES])
            assert config == parse_config([*flags, FEATURES])
            assert config.context.user_set == {"data.features"}
    for first, second in itertools.permutations(NAMES, 2):
        assert "no effect" not in refusal(f"--config={first}", f"--config={second}", FEATURES)


def test_only_the_edits_in_a_copy_are_the_users(tmp_path, capsys):
    flag = printed(capsys, path := tmp_path / "mine.yaml", "--config=cpu")
    path.write_text(path.read_text().replace("small", "histograms").replace("joint", "frozen"))
    assert parse_config([flag]).context.user_set == {"model.backbone", "streams.mode"}
    path.write_text(path.read_text().replace("flip: false", "flip: true"))
    assert refusal(flag).startswith("augment.flip would have no effect")
    path.write_text("streams: {epochs: 15}")  # As in cpu, but no copy of it.
    assert refusal("--config=frozen", flag).startswith("streams.epochs would have no effect")


def documented_commands():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *SHIPPED.glob("*.yaml")):
        text = re.sub(r"\\\n#?", "", page.read_text())
        for command, flags in re.findall(
            r"(?m)^[^`|\n]*msbrnn(?:_jax.| )(train|ablate) (--[^>\n]*)", text
        ):
            flags = re.sub(r"\[(--\S+)\]", r"\1", flags).removesuffix(" ...")
            flags = flags.removesuffix('"') if flags.count('"') % 2 else flags
            yield page.name, command, shlex.split(flags, comments=True)


def test_the_documented_commands_change_nothing_in_vain():
    commands = list(documented_commands())
    assert len(commands) > 25
    for page, command, words in commands:
        if command == "train":
            assert not refusal(*words), page
            continue
        flags, variants, into = [], [], None
        for word in words:
            if word.startswith("--"):
                into = {"--vary": variants, "--seeds": []}.get(word, flags)
            if word not in ("--vary", "--seeds"):
                into.append(word)
        check_rows(read_rows(flags, variants), [0] * ("--seeds" in words))


@pytest.mark.parametrize(
    ("flags", "variants", "seeds", "message"),
    [
        ("--model.hidden=8", ["model.head=none"], [0], ""),
        ("--model.head=none --model.hidden=8", ["model.head=tcn"], [], ""),
        ("--model.tcn_layers=2", ["model.head=none"], [], "model.tcn_layers would"),
        ("--model.tcn_layers=2", ["model.head=tcn model.tcn_layers=3"], [], "model.tcn_layers"),
        ("", ["model.head=none model.hidden=8"], [], "row model.head=none model.hidden=8: model.h"),
        ("--model.head=tcn --model.hidden=8", ["model.head=none model.hidden=60"], [], "row"),
        ("", ["augment.flip=true"], [], "In the row augment.flip=true: augment.flip would"),
        ("--seed=3", [], [0, 1], "--seeds gives"),
        ("", ["seed=3"], [0, 1], "--seeds gives"),
        ("", ["seed=3"], [], ""),
    ],
)
def test_an_ablation_needs_each_flag_in_some_row_and_each_override_in_its_own(
    flags, variants, seeds, message
):
    said = refusal(
        FEATURES, *flags.split(), parse=lambda own: check_rows(read_rows(own, variants), seeds)
    )
    assert message in said and bool(message) == bool(said)


def test_an_ablation_may_give_weights_that_only_some_backbones_take():
    check_rows(read_rows([VIDEOS, "--model.weights=imagenet"], ["model.backbone=resnet18"]), [])
    offline = [VIDEOS, "--config=frozen", "--model.weights=r.safetensors"]
    check_rows(read_rows(offline, ["model.backbone=histograms"]), [])
    with pytest.raises(InputError, match="random features"):
        check_rows(read_rows(offline, ["model.backbone=own_networks:Pooling"]), [])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three short recordings as videos, vectors and points, with several kinds of labels."""
    folder = tmp_path_factory.mktemp("scope")
    for kind in ("videos", "vectors", "points", "layout/features", "layout/groundTruth"):
        (folder / kind).mkdir(parents=True)
    for name in "abc":
        write_numbered(folder / "videos" / f"{name}.mp4", 50)
        np.save(folder / "vectors" / f"{name}.npy", np.ones((20, 6)))
        np.save(folder / "points" / f"{name}.npy", np.ones((20, 2, 3)))
        np.save(folder / "layout" / "features" / f"{name}.npy", np.ones((6, 20)))
        (folder / "layout" / "groundTruth" / f"{name}.txt").write_text("go\n" * 20)
    (folder / "layout" / "splits").mkdir()
    (folder / "layout" / "splits" / "train.split2.bundle").write_text("a.txt\nb.txt\nc.txt\n")
    tables = {
        "timed": ("video,start,end,label", "{},0.5,1.9,go"),
        "frames": ("video,start_frame,end_frame,label", "{},10,48,go"),
        "events": ("video,start,end,label", "{},1.8,1.8,go"),
        "clips": ("video,label", "{},go"),
        "split": ("video,start,end,label,split", "{},0.5,1.9,go,{}"),
    }
    for name, (header, row) in tables.items():
        rows = map(row.format, "abc", ("train", "validation", "test"))
        (folder / f"{name}.csv").write_text("\n".join([header, *rows]))
    return folder


def on_data(folder, inputs, labels, *flags):
    place = f"--data.{'videos' if inputs == 'videos' else 'features'}={folder / inputs}"
    flags = [place, *flags, *["--data.fps=10"] * (inputs != "videos")]
    config = parse_config(flags + [f"--data.labels={folder / labels}.csv"] * bool(labels))
    return resolve_settings(config, load_dataset(config.data, 0))


@pytest.mark.parametrize(
    ("flags", "used_on", "unused_on", "reason"),
    [
        ("--data.tolerance=0.1", "vectors events", "vectors timed", "no point events"),
        ("--data.after_last_label=background", "vectors timed", "vectors clips", "whole clip"),
        ("--data.validation_fraction=0", "vectors timed", "vectors split", "a validation split"),
        ("--data.test_fraction=0.3", "vectors timed", "vectors split", "a test split"),
        ("--data.fold=2", "layout ", "vectors timed", "MS-TCN"),
        ("--data.first_frame=1", "videos frames", "videos timed", "frame columns"),
        ("--data.fps=10", "vectors timed", "videos timed", "chunks.fps"),
        ("--points.velocity_rows=1 --config=actoms", "points timed", "vectors timed", "not points"),
        ("--words.strips=3 --config=actoms", "vectors timed", "points timed", "points.parts"),
    ],
)
def test_the_data_decides_whether_some_settings_apply(folder, flags, used_on, unused_on, reason):
    key = flags[2 : flags.index("=")]
    assert applies(key, on_data(folder, *used_on.split(" "), *flags.split()))
    with pytest.raises(InputError, match=f"{key} would have no effect, because .*{reason}"):
        on_data(folder, *unused_on.split(" "), *flags.split())


def test_a_resolved_config_knows_what_its_data_rules_out_without_the_flag(folder):
    config = on_data(folder, "vectors", "split")
    assert not any(applies(key, config) for key in ("data.fold", "data.validation_fraction"))
    folds = on_data(folder, "vectors", "split", "--data.folds=3", "--data.validation_fraction=0")
    assert applies("data.fold", folds)


@pytest.mark.parametrize("command", ["train", "check", "ablate"])
def test_commands_refuse_before_any_work(folder, tmp_path, capsys, command):
    flags = f"--data.features={folder / 'vectors'}", f"--data.labels={folder / 'timed.csv'}"
    unused = "--vary=data.fold=1" if command == "ablate" else "--data.fold=1"
    said = fails(capsys, command, *flags, "--data.fps=10", unused, f"--workdir={tmp_path / 'run'}")
    assert "data.fold would have no effect" in said
    assert not (tmp_path / "run").exists()


def test_late_fusion_from_a_shipped_config_does_not_cut_up_features(folder):
    assert on_data(folder, "vectors", "clips", "--config=two_stream").model.fusion == "projection"


class Sized(nn.Module):
    """A user's network with some of the fields that we fill."""

    hidden: int = 1
    rematerialise: bool = False


def test_a_users_network_takes_only_the_settings_that_it_has_fields_for(folder):
    head = folder, "vectors", "timed", "--model.hidden=8"
    assert on_data(*head, f"--model.head={__name__}:Sized").model.hidden == 8
    with pytest.raises(InputError, match="Smoothing has no field named hidden"):
        on_data(*head, "--model.head=own_networks:Smoothing")
    backbone = folder, "videos", "timed", "--streams.rematerialise=true"
    assert on_data(*backbone, f"--model.backbone={__name__}:Sized").streams.rematerialise
    with pytest.raises(InputError, match="Pooling has no field named rematerialise"):
        on_data(*backbone, "--model.backbone=own_networks:Pooling")


def test_random_weights_are_never_called_imagenet(folder):
    own = "--model.backbone=own_networks:Pooling"
    for backbone in (own, "--model.backbone=small"):
        assert on_data(folder, "videos", "timed", backbone).model.weights == "random"
        for weights in ("imagenet", "own.safetensors"):
            assert "no pretrained weights" in refusal(backbone, f"--model.weights={weights}")
    assert "model.weights=random" in refusal("--config=frozen", own)
    assert not refusal("--config=frozen", own, "--model.weights=random")
    asked = "--config=gpu", "--model.weights=imagenet"
    assert on_data(folder, "videos", "timed", *asked).model.weights == "imagenet"


def test_stored_settings_load_whatever_they_did_not_use():
    stored = dataclasses.asdict(Config())
    stored["model"] |= {"backbone": "own_networks:Pooling", "weights": "imagenet"}
    stored["streams"] |= {"mode": "frozen", "epochs": 3}
    assert config_from_dict(stored).streams.epochs == 3
