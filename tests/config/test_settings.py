from pathlib import Path

import pytest
import yaml

from robustvit import L2
from robustvit.config.files import read_yaml
from robustvit.config.flags import split_words
from robustvit.config.settings import Settings
from robustvit.errors import InputError
from robustvit.training.config import read_config


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


def resolved(*files, flags=""):
    return read_config(Settings(files, split_words(flags.split(), {})[1])).resolved


def test_the_cards_experiment_is_the_papers_recipe():
    config = resolved("experiments/cifar10_vits_reit.yaml")
    assert config["objective"] == {"class_path": "pgd", "eps": 8 / 255, "norm": "linf", "steps": 10, "step_size": None}
    assert config["optimizer"] == {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 1e-4, "nesterov": False}
    assert (config["schedule"]["milestones"], config["schedule"]["warmup"]) == ([0.5, 0.75], 0)
    assert (config["trainer"]["max_epochs"], config["data"]["batch_size"], config["clip"]) == (40, 128, {"max_norm": 1})
    assert (config["model"]["patch_size"], config["model"]["pretrained"], config["reit"]["intensity"]) == (4, True, 0.1)


def test_a_resolved_config_reads_back_as_itself(write):
    config = resolved("experiments/cifar10_mobilevitxxs_smart_plus.yaml", flags="--reit=true --ard_prm.warmup=1/5")
    assert resolved(write("config.yaml", yaml.safe_dump(config))) == config


def test_includes_are_relative_depth_first_and_read_once(write):
    write("parts/base.yaml", "include: [../top.yaml]\noptimizer: {lr: 1, momentum: 0.1}")
    write("parts/first.yaml", "include: base.yaml\noptimizer: {lr: 2}")
    write("parts/second.yaml", "include: [base.yaml, configs/modifiers/clip.yaml]\noptimizer: {momentum: 0.3}")
    config = resolved(write("top.yaml", "include: [parts/first.yaml, parts/second.yaml]"))
    assert (config["optimizer"]["lr"], config["optimizer"]["momentum"], config["clip"]) == (2, 0.3, {"max_norm": 1})


def test_the_working_directory_comes_before_the_bundle(write):
    assert resolved(write("configs/smoke.yaml", "data: {batch_size: 77}"))["data"]["batch_size"] == 77


@pytest.mark.parametrize(
    "spelling",
    [
        "objective: {class_path: trades, eps: 4/255}",
        "objective:\n  eps: 4 / 255\n  class_path: TRADES",
        "objective: {class_path: robustvit.strategies.TRADES, init_args: {eps: '4/255'}}",
        "objective: trades\nobjective.eps: 0.01568627450980392",
        b"\xef\xbb\xbfobjective:\r\n  class_path: trades\r\n  eps: 4/255\r\n",
        "objective: {class_path: trades, eps: 4/255}  # \u03b5".encode("utf-16"),
    ],
)
def test_spellings_of_one_objective_agree(write, spelling):
    assert resolved(write("a.yaml", spelling)) == resolved(flags="--objective.eps 4/255 --objective=trades")


def test_naming_an_objective_drops_the_last_ones_arguments():
    objective = resolved("experiments/cifar10_vits_pgd.yaml", flags="--objective=smart+")["objective"]
    assert objective["steps"] == 3


@pytest.mark.parametrize("name", ["trades", "smart_plus", "nat"])
def test_naming_an_objective_keeps_the_threat(write, name):
    photos = resolved("experiments/imagenet_deitt_reit.yaml", flags=f"--objective={name}")["objective"]
    assert (photos["class_path"], photos["eps"]) == (name, 4 / 255)
    files = write("a.yaml", "objective: {norm: l2, eps: 0.5}"), write("b.yaml", f"objective: {name}")
    assert resolved(*files)["objective"].items() >= {"norm": "l2", "eps": 0.5}.items()


def test_a_length_is_not_carried_over_to_another_norm(write):
    with pytest.raises(InputError, match="l2 has no default eps"):
        resolved("experiments/imagenet_deitt_reit.yaml", flags="--objective.norm=l2")
    file = write("a.yaml", "objective: {norm: l2, eps: 0.5, step_size: 0.1}")
    objectives = [resolved(file, flags=f"--objective.norm={norm}")["objective"] for norm in ("linf", "l2")]
    assert [(each["eps"], each["step_size"]) for each in objectives] == [(8 / 255, None), (0.5, 0.1)]


@pytest.mark.parametrize(
    "name", ["trainer.max_epochs", "data.split_seed", "data.augment", "model.name", "optimizer.lr", "objective.steps"]
)
def test_a_key_that_is_left_empty_is_refused(write, name):
    with pytest.raises(InputError, match=rf"a\.yaml: {name} must be .* left empty"):
        resolved(write("a.yaml", name.replace(".", ":\n  ") + ":\n"))


def test_a_key_that_takes_null_may_be_left_empty(write):
    assert resolved(write("a.yaml", "include:\ndata:\n  root:\ntrainer.max_time:\nobjective:\n  eps:")) == resolved()


def test_a_section_whose_keys_are_commented_out_changes_nothing(write):
    file = write("a.yaml", "include: experiments/imagenet_deitt_reit.yaml\ntrainer:\n  # max_epochs: 1\nobjective:")
    assert resolved(file) == resolved("experiments/imagenet_deitt_reit.yaml")


@pytest.mark.parametrize("flag", ["--trainer.max_epochs=None", "--data.augment=null", "--reit=", "--data.root="])
def test_a_flag_with_no_value_is_refused(flag):
    with pytest.raises(InputError, match=rf"{flag[2:].partition('=')[0]} .*empty"):
        resolved(flags=flag)


@pytest.mark.parametrize("text", ["2024_01", "2024-13-45", "2024-01-05", "010", "1.10", "1e3", "0x1F", "1:00:00:00"])
def test_a_key_that_wants_text_gets_it_as_written(write, tmp_path, text):
    config = resolved(write("a.yaml", f"data:\n  root: {text}\nwandb:\n  group: {text}\ntrainer.max_time: {text}"))
    assert (config["wandb"]["group"], config["trainer"]["max_time"]) == (text, text)
    assert config["data"]["root"] == str(tmp_path / text)
    assert resolved(write("config.yaml", yaml.safe_dump(config))) == config


def test_the_home_folder_is_no_null():
    assert resolved(flags="--data.root=~")["data"]["root"] == str(Path.home())


def test_numbers_are_decimal_and_reach_timm_as_plain_ones(write):
    text = "seed_everything: 010\ndata: {split_seed: 09, batch_size: 1_000, augment: no}\noptimizer: {lr: .5e1}\n"
    file = write("a.yaml", text + "model.arguments: {depth: 012, drop_rate: 0.10, depths: [02, 1_0]}")
    config = read_config(Settings([file]))
    assert (config.seed_everything, config.data.split_seed, config.data.batch_size) == (10, 9, 1000)
    assert (config.data.augment, config.optimizer.lr) == (False, 5)
    assert yaml.safe_load(yaml.safe_dump(config.model.arguments)) == {"depth": 12, "drop_rate": 0.1, "depths": [2, 10]}


def test_a_number_may_stand_in_quotes(write):
    config = resolved(write("a.yaml", "seed_everything: '12'\ndata: {batch_size: '8'}"))
    assert (config["seed_everything"], config["data"]["batch_size"]) == (12, 8)


def test_wandbs_own_variable_names_the_project_unless_the_config_does(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    assert [resolved(flags=flags)["wandb"]["project"] for flags in ("", "--wandb.project=mine")] == ["theirs", "mine"]


@pytest.mark.parametrize("word", ["null", "None", "false"])
def test_a_strategy_is_switched_off_from_a_shell_or_an_agent(word):
    assert resolved("experiments/cifar10_vits_reit.yaml", flags=f"--reit={word}")["reit"] is None


def test_values_are_read_by_their_keys_type(write, tmp_path):
    flags = "--data.root=007 --reit.pair=False --model.arguments.drop_rate=1e-2 --trainer.devices=[0,1]"
    config = resolved("experiments/cifar10_pocket.yaml", write("a.yaml", "optimizer: {lr: 1e-4}"), flags=flags)
    assert (config["data"]["root"], config["optimizer"]["lr"]) == (str(tmp_path / "007"), 1e-4)
    assert (config["reit"]["pair"], config["trainer"]["devices"]) == (False, [0, 1])
    assert config["model"]["arguments"].items() >= {"drop_rate": 0.01, "depth": 3}.items()


@pytest.mark.parametrize(("text", "expected"), [("1", 1), ("1.0", 1.0), ("0.5", 0.5)])
def test_a_batch_limit_keeps_a_count_apart_from_a_share(text, expected):
    limit = resolved(flags=f"--trainer.limit_train_batches={text}")["trainer"]["limit_train_batches"]
    assert (limit, type(limit)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("optimiser: {lr: 1}", "unknown key optimiser: did you mean optimizer?"),
        ("reit: {intensty: 1}", "unknown key reit.intensty: did you mean reit.intensity?"),
        ("objective: {class_path: nat, steps: 3}", "unknown key objective.steps"),
        ("objective: {eps: 8}", "write 8/255"),
        ("threat: {eps: 8}", "write 8/255"),
        ("threat: {eps: big}", "threat.eps must be float or null, not 'big'"),
        ("threat: {epsilon: 0.1}", "unknown key threat.epsilon"),
        ("objective: {step_size: 2}", "step_size"),
        ("objective: {norm: l2}", "no default eps"),
        ("objective: pdg", "unknown objective 'pdg'"),
        ("objective: os.system", "not a subclass"),
        ("objective: {steps: 2.5}", "objective.steps must be int, not 2.5"),
        ("optimizer: {name: lion}", "sgd, adam, adamw or muon, not 'lion'"),
        ("optimizer: {lr: .nan}", "optimizer.lr"),
        ("schedule: {milestones: [20, 30]}", "a fraction of the run"),
        ("model: resnet18", "model holds keys, such as model.name"),
        ("clip: 1.0", "such as clip.max_norm"),
        ("seed_everything: -1", "seed_everything"),
        ("seed_everything:", "seed_everything is left empty"),
        ("ema:\n  # decay: 0.9", "ema is left empty: write true"),
        ("objective: {class_path: }", "unknown objective"),
        ("trainr:", "did you mean trainer?"),
        ("data: {split_seed: 4294967296}", "between 0 and 4294967295, not 4294967296"),
        ("data: {size: " + "9" * 400 + "}", "data.size must be between"),
        ("data: {size: !!int eight}", "cannot be read"),
        ("format: 2", "has format 2"),
        ("data: {batch_size: 1}\ndata: {size: 8}", "line 2: data appears twice"),
        ("data:\n\tsize: 8", "line 2"),
        ("data: !!python/object/apply:os.getcwd []", "line 1"),
        ("", "is empty"),
        ("data:\n  name:\xa0digits\n  size: 8", "no-break spaces"),
        ("- a list", "key: value"),
        ("include: gone.yaml", "includes gone.yaml, which does not exist"),
        (b"# caf\xe9", "UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(write, text, reason):
    with pytest.raises(InputError) as refusal:
        resolved("configs/smoke.yaml", write("bad.yaml", text))
    assert "bad.yaml" in str(refusal.value)
    assert reason in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "nested more than 32"),
        ("a: &a [*a]", "nested more than 32"),
        ("k0: &k0 [1]\n" + "".join(f"k{i + 1}: &k{i + 1} [{f'*k{i},' * 9}]\n" for i in range(20)), "100,000 values"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=["deep", "circular", "aliases", "long"],
)
def test_files_past_the_limits_are_refused(write, tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        read_yaml(tmp_path / write("big.yaml", text))


def test_the_threat_is_a_section_that_outlives_the_objective(write):
    files = write("a.yaml", "threat: {norm: l2, eps: 1/2}"), write("b.yaml", "objective: trades")
    assert read_config(Settings(files)).threat == L2(0.5)
    assert resolved(*files) == resolved(flags="--objective=trades --objective.norm=l2 --objective.eps=.5")
    assert (
        resolved(write("c.yaml", yaml.safe_dump(resolved())), flags="--threat.eps=4/255")["objective"]["eps"] == 4 / 255
    )
