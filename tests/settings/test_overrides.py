import pytest

import gearstick as gs
from gearstick.algorithms import find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec
from gearstick.settings import check_overrides, read_overrides, resolve_behavior

TUNED = {"hyperparameters": {"batch_size": 256, "buffer_size": 1024, "beta": 0.1}}


def resolve(source, *assignments, algorithm="ppo"):
    return resolve_behavior(read_overrides(source, assignments), algorithm, TUNED if algorithm == "ppo" else {})


def test_assignments_beat_the_file_which_beats_the_tuned_defaults(write):
    path = write("hyperparameters: {batch_size: 32, num_epoch: 7}")
    found = resolve(path, "hyperparameters.num_epoch=9", "network_settings.memory={}")
    assert (found.hyperparameters.beta, found.hyperparameters.batch_size) == (0.1, 32)
    assert (found.hyperparameters.num_epoch, found.network_settings.memory.memory_size) == (9, 128)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({"hyperparameters": {"batch_size": 4096}}, (64, 4096, 4096)),
        ({"hyperparameters": {"buffer_size": 16}}, (16, 16, 16)),
        ({"network_settings": {"memory": {"sequence_length": 2000}}}, (2000, 2000, 2000)),
    ],
)
def test_our_sizes_make_room_for_the_users(given, sizes):
    found = resolve({"network_settings": {"memory": {}}} | given)
    hyperparameters = found.hyperparameters
    assert (found.network_settings.memory.sequence_length, hyperparameters.batch_size) == sizes[:2]
    assert hyperparameters.buffer_size == sizes[2]


def test_derived_defaults_follow_their_sources():
    found = resolve(
        {"max_steps": 1000, "keep_checkpoints": 3, "even_checkpoints": True, "self_play": {"save_steps": 7}},
        "hyperparameters.steps_per_update=4",
        algorithm="sac",
    )
    assert (found.checkpoint_interval, found.self_play.team_change) == (333, 35)
    assert found.hyperparameters.reward_signal_steps_per_update == 4
    assert found.network_settings.continuous_head == "tanh_gaussian"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "hyperparameters:\n  bach_size: 3",
            "line 2: hyperparameters.bach_size: unknown key. Did you mean 'batch_size'",
        ),
        ("\nmax_steps: 9\nbatch_size: 3", "line 2: batch_size: unknown key. It belongs under hyperparameters"),
        ("network_settings:\n  hiden_units: 3", "line 2: .*Did you mean 'hidden_units'"),
        ("hyperparameters:\n  tau: 0.1", "line 2: .*setting of sac"),
        ("hyperparameters:\n  learning_rate: 0,001", "line 2: .*expected a finite number"),
        ("hyperparameters:\n  batch_size: 0", "line 2: .*greater than or equal to 1, but got"),
        ("hyperparameters:\n  batch_size: 9\n  buffer_size: 8", r"line 2: .*larger than buffer_size \(8\)"),
        ("network_settings:\n  normalize: maybe", "line 2: .*expected true or false"),
        ("network_settings:\n  memory:\n    memory_size: 7", "line 3: .*multiple of 2"),
        ("reward_signals:\n  gail: {}", "line 2: .*demo_path: this key is required"),
        ("trainer_type: sac", "line 1: .*says sac, but the algorithm is ppo"),
        ("trainer_type: ppo.", "line 1: trainer_type: expected one of ppo, "),
        ("behaviors: {A: {}, B: {}}", "takes one behaviour, but this lists A, B"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_its_fix(text, message, write):
    with pytest.raises(ConfigError, match=message):
        resolve(write(text))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [("max_steps", "expected dotted.key=value"), ("hyperparameters.betta=1", "--set .*Did you mean 'beta'")],
)
def test_a_bad_assignment_is_quoted(assignment, message):
    with pytest.raises(ConfigError, match=message):
        resolve(None, assignment)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"hyperparameters": {"tau": 2}}, "tau: must be less than or equal to 1"),
        ({"hyperparameters": {"beta": 0.1}}, "beta: unknown key"),
        ({"network_settings": {"memory": True}}, "memory: expected a block"),
        ({"trainer_type": "td3"}, "says td3, but the algorithm is sac"),
    ],
)
def test_a_mistake_is_refused_before_the_environment_is_opened(given, message):
    with pytest.raises(ConfigError, match=message):
        gs.train(lambda: pytest.fail("It was opened."), algorithm="sac", settings=given)


def test_what_the_defaults_may_mend_is_not_refused_without_them():
    overrides = read_overrides({"hyperparameters": {"buffer_size": 16}, "reward_signals": {"gail": {"strength": 2}}})
    check_overrides(overrides, "ppo")
    found = resolve_behavior(overrides, "ppo", {"reward_signals": {"gail": {"demo_path": "stored.demo"}}})
    assert (found.hyperparameters.batch_size, found.reward_signals.gail.demo_path) == (16, "stored.demo")


def test_a_bare_heading_keeps_the_tuned_defaults(write):
    assert resolve(write("hyperparameters:\nnetwork_settings:")).hyperparameters.beta == 0.1


def test_poca_takes_shared_critic_only_as_stored_runs_spell_it():
    assert not resolve(None, "hyperparameters.shared_critic=false", algorithm="poca").hyperparameters.shared_critic
    with pytest.raises(ConfigError, match="shared_critic: poca's critic sees the whole group"):
        resolve(None, "hyperparameters.shared_critic=true", algorithm="poca")


def test_the_users_dict_is_left_as_it_was():
    given = {"network_settings": {"memory": {}}}
    resolve(given)
    assert given == {"network_settings": {"memory": {}}}


def test_train_takes_a_seed_and_the_kind_of_each_observation():
    found = resolve({"observations": {"prices": "Vector"}}, "seed=0")
    assert (found.seed, found.observations) == (0, {"prices": "vector"})


@pytest.mark.parametrize(
    "text",
    [
        "run #2",
        "a: b",
        "[old]",
        "*best",
        "&x",
        "!x",
        "{x}",
        "null.demo",
        "007",
        "'a'",
        '"',
        r"C:\new\table",
        "a=b",
        "- a",
        "@",
        "a ",
    ],
)
def test_an_assigned_path_or_name_stays_as_typed(text):
    keys = ("init_path", "behavioral_cloning.demo_path", "reward_signals.gail.demo_path", "agents.red.behavior")
    found = resolve(None, *(f"{key}={text}" for key in keys))
    paths = {found.init_path, found.behavioral_cloning.demo_path, found.reward_signals.gail.demo_path}
    assert paths == {found.agents["red"].behavior} == {text}


@pytest.mark.parametrize("text", ["", "null"])
def test_assigning_nothing_or_null_unsets_a_path(text):
    assert resolve({"init_path": "old"}, f"init_path={text}").init_path is None


def test_an_assigned_name_may_hold_dots():
    found = resolve(None, "observations.arm.camera=vector", "agents.red.1.team=2", "agents.blue={team: 3}")
    assert found.observations == {"arm.camera": "vector"}
    assert {name: agent.team for name, agent in found.agents.items()} == {"red.1": 2, "blue": 3}


def test_a_hint_follows_an_algorithm_that_the_settings_do_not_name():
    with pytest.raises(ConfigError, match="nearest for sac is 'init_entcoef', under hyperparameters"):
        resolve(None, "ent_coef=0.1", algorithm="sac")
    with pytest.raises(ConfigError, match=r"It is a setting of sac and .* only"):
        resolve(None, "tau=0.1")


@pytest.mark.parametrize("algorithm", ["ppo", "poca"])
def test_a_constant_learning_rate_leaves_the_tuned_entropy_bonus_falling(algorithm):
    tuned = find_algorithm(algorithm).tuned_defaults(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, (2,))), 1000)
    found = resolve_behavior(
        read_overrides(None, ["hyperparameters.learning_rate_schedule=constant"]), algorithm, tuned
    )
    assert found.hyperparameters.beta_schedule == "linear"
