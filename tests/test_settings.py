import dataclasses
import json
import subprocess
import sys

import pytest

from msbrnn_jax import InputError
from msbrnn_jax.formats.settings import SHIPPED, config_from_dict, parse_config


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_load_by_name_and_survive_json(path):
    config = parse_config(["--config", path.stem, "--motion.region=[0, 0, 0.5, 1]"])
    assert config == parse_config([f"--config={path}", "--motion.region", "[0, 0, 0.5, 1]"])
    assert config_from_dict(json.loads(json.dumps(dataclasses.asdict(config)))) == config
    assert not config.augment.flip


def test_flags_win_wherever_they_stand():
    config = parse_config(["--chunks.stride=4", "--config", "merl_shopping", "--workdir=2026"])
    assert (config.chunks.stride, config.chunks.fps, config.workdir) == (4, 15, "2026")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--chunks.strid=4", "Did you mean --chunks.stride"),
        ("--chunks.stride=0", "chunks.stride is 0"),
        ("--chunks.stride=many", "chunks.stride"),
        ("--streams.learning_rate=.nan", "streams.learning_rate"),
        ("--model.backbone=alexnet", "model.backbone"),
        ("--model.streams=[]", "at least one stream"),
        ("--motion.region=[10,10,50,50]", "from 0 to 1"),
        ("--streams.mode=frozen", "pretrained backbone"),
        ("--config=laptop", "one of: actoms, cpu, demo"),
    ],
)
def test_bad_flags_give_one_line(flag, message):
    with pytest.raises(InputError, match=message) as caught:
        parse_config([flag])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["model:\n  hiden: 3", "modle:\n  hidden: 3", "model: [", "- 1", "model: 3"]
)
def test_bad_files_are_errors(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError):
        parse_config([f"--config={tmp_path / 'a.yaml'}"])


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("cli commands.evaluate commands.train", {"jax"}),
        ("commands.detect training.step", {"tensorflow_datasets", "grain", "decord"}),
        ("stages", {"tensorflow"}),
    ],
)
def test_light_paths_stay_light(modules, unwanted):
    imports = "".join(f"import msbrnn_jax.{module}; " for module in modules.split())
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{imports}import sys; print(*sys.modules)"]
    )
    assert not unwanted & set(loaded.decode().split())


def test_training_needs_neither_opencv_nor_pytorch():
    """TFDS and tensorboardX import them where they are installed, so they are hidden here."""
    program = "import sys; sys.modules.update(cv2=None, torch=None); import msbrnn_jax.stages"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
