import json
import re
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from gearstick.cli import main
from gearstick.core import ConfigError
from gearstick.settings import read_run_settings
from gearstick.settings.command_line import flag_keys

REAL_CONFIGS = sorted((Path(__file__).parents[3] / "shared/unity/data/configs").glob("*/*.yaml"))

CURRICULUM = """
    behaviors: {A: }
    environment_parameters:
      gravity: 9.8
      mass: {sampler_type: gaussian, sampler_parameters: {mean: 2}}
      height:
        curriculum:
          - name: Low
            value: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 8]]}}
            completion_criteria: {behavior: A, measure: progress, threshold: 0.5}
          - name: High
            value: 1e1
"""


def test_with_no_file_every_behaviour_gets_the_ppo_of_ml_agents():
    settings = read_run_settings(None, {}).behavior("Anything")
    ppo, network = settings.hyperparameters, settings.network_settings
    assert (settings.trainer_type, settings.max_steps, settings.time_horizon) == ("ppo", 500_000, 64)
    assert (ppo.batch_size, ppo.buffer_size, ppo.num_epoch, ppo.learning_rate) == (1024, 10240, 3, 3e-4)
    assert (ppo.beta, ppo.epsilon, ppo.lambd, ppo.epsilon_schedule) == (0.005, 0.2, 0.95, "linear")
    assert (ppo.ratio, ppo.max_grad_norm, ppo.normalize_returns) == ("per_component", None, False)
    assert (network.hidden_units, network.num_layers, network.activation, network.normalize) == (128, 2, "swish", False)
    assert (network.continuous_head, network.action_range, network.initial_std) == ("gaussian", 3, 1)


def test_a_file_without_default_settings_must_list_the_behaviour(write):
    with pytest.raises(ConfigError, match="'Ball', but the config lists 'ball'"):
        read_run_settings(write("behaviors: {ball: }"), {}).behavior("Ball")


def test_behaviours_are_merged_over_the_completed_default_block(write):
    path = write("""
        default_settings:
          max_steps: 7
          hyperparameters: {batch_size: 8, beta: 0.5}
          self_play: {save_steps: 10}
        behaviors:
          A:
            hyperparameters: {learning_rate_schedule: constant}
            reward_signals: {curiosity: {}}
            self_play: {save_steps: 1000}
          B:
            trainer_type: sac
            hyperparameters:
            self_play: null
    """)
    settings = read_run_settings(path, {})
    a, b = settings.behavior("A"), settings.behavior("B")
    assert (a.max_steps, a.hyperparameters.beta, settings.behavior("unlisted").max_steps) == (7, 0.5, 7)
    assert (a.hyperparameters.beta_schedule, a.self_play.team_change) == ("linear", 50)
    assert list(a.reward_signals.active()) == ["extrinsic", "curiosity"]
    assert (b.hyperparameters.batch_size, b.hyperparameters.buffer_size, b.self_play) == (8, 50_000, None)
    assert b.network_settings.continuous_head == "tanh_gaussian"


def test_typed_flags_beat_the_file(write):
    path = write("behaviors: {A: }\nenv_settings: {seed: 1, base_port: 6000}\ncheckpoint_settings: {run_id: 007}")
    settings = read_run_settings(path, {"--seed": "2", "--env-args": ["-x", "1"], "--deterministic": True})
    env = settings.env_settings
    assert (env.seed, env.base_port, env.env_args, env.listen_address) == (2, 6000, ["-x", "1"], None)
    assert settings.checkpoint_settings.run_id == "007"
    assert settings.behavior("A").network_settings.deterministic


def test_the_help_offers_every_flag_that_works_with_its_default(capsys):
    with pytest.raises(SystemExit):
        main(["learn", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    offered = set(re.findall(r"--[a-z-]+", text))
    assert offered == {*flag_keys(), "--deterministic", "--ray", "--help"} - {"--load", "--train"}
    assert "--base-port N The first player's port; the others count up. Default: 5005" in text


def test_flags_may_be_abbreviated_and_switches_flip_their_defaults():
    with patch("gearstick.mlagents.learn.learn", return_value=None) as learn:
        assert main(["learn", "--time-s", "3", "--no-compile", "--force", "--env-args", "--seed", "1"]) == 0
    settings = learn.call_args.args[0]
    assert (settings.engine_settings.time_scale, settings.env_settings.env_args) == (3, ["--seed", "1"])
    assert (settings.torch_settings.compile, settings.checkpoint_settings.force) == (False, True)


@pytest.mark.parametrize(
    ("flags", "winner"),
    [
        ({}, (True, None)),
        ({"--resume": True}, (True, None)),
        ({"--initialize-from": "b"}, (False, "b")),
        ({"--resume": True, "--initialize-from": "b"}, (True, None)),
    ],
)
def test_of_resume_and_initialize_from_the_typed_one_wins(flags, winner, write):
    start = read_run_settings(
        write("checkpoint_settings: {resume: true, initialize_from: a}"), flags
    ).checkpoint_settings
    assert (start.resume, start.initialize_from) == winner


def test_numbers_samplers_and_curricula_are_all_lessons(write):
    parameters = read_run_settings(write(CURRICULUM), {}).environment_parameters
    found = {
        name: [(lesson.value.sampler_type, *lesson.value.sampler_parameters.numbers()) for lesson in each.curriculum]
        for name, each in parameters.items()
    }
    assert found == {
        "gravity": [("constant", 9.8)],
        "mass": [("gaussian", 2, 1)],
        "height": [("multirangeuniform", 1, 2, 4, 8), ("constant", 10)],
    }
    assert [each.curriculum[0].name for each in parameters.values()] == ["gravity", "mass", "Low"]


def test_what_ml_agents_ignores_gets_a_warning_with_its_line(write, caplog):
    path = write("""
        torch_settings: {threads: 2}
        behaviors:
          A:
            framework: pytorch
            network_settings: {hiden_units: 3, memory: {use_recurrent: true}}
            self_play: {windows: 3}
            behavioral_cloning: {demo_path: a.demo, gamma: 1}
            reward_signals:
              extrinsic: {network_settings: {hidden_units: 3}}
              rnd: {network_settings: {memory: {}, layers: 2}}
        environment_parameters:
          x:
            curriculum:
              - {name: a, value: 1, completion_criteria: {behavior: B, treshold: 1}}
              - {name: b, value: 2, completion_criteria: {behavior: A}}
    """)
    assert read_run_settings(path, {"--load": True}).behavior("A").network_settings.hidden_units == 128
    places = sorted(message.removeprefix(f"{path}, line ").split(":")[0] for message in caplog.messages)
    assert places == sorted(["--load", *map(str, [1, 4, 5, 5, 6, 7, 9, 10, 10, 14, 14, 15])])
    assert "hiden_units: ignored, as it is by ML-Agents. Did you mean 'hidden_units'?" in caplog.text


def lesson(criteria):
    lessons = f"[{{name: a, value: 1, completion_criteria: {criteria}}}, {{name: b, value: 2}}]"
    return f"behaviors: {{A: }}\nenvironment_parameters: {{x: {{curriculum: {lessons}}}}}"


def sampler(kind, parameters):
    return f"environment_parameters:\n  x: {{sampler_type: {kind}, sampler_parameters: {parameters}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("behaviours: {}", "line 1: behaviours: unknown key. Did you mean 'behaviors'"),
        ("Ball:\n  trainer_type: ppo", "line 1: Ball: .*go under `behaviors`"),
        ("env_settings:\n  width: 3", "line 2: .*belongs under engine_settings"),
        ("behaviors:\n  A:\n    max_step: 3", "line 3: behaviors.A.max_step: .*Did you mean 'max_steps'"),
        ("behaviors:\n  A:\n    hyperparameters: {beta: 1}", "line 3: .*need a trainer_type"),
        ("behaviors:\n  A:\n    trainer_type: sac\n    hyperparameters: {beta: 1}", "line 4: .*setting of ppo"),
        ("behaviors:\n  A:\n    reward_signals: {curiousity: {}}", "line 3: .*Did you mean 'curiosity'"),
        ("behaviors:\n  A:\n    agents: {a: {}}", "line 3: .*Unity names its own"),
        ("behaviors:\n  A:\n    observations: {a: image}", "line 3: .*Unity says what each"),
        ("behaviors:\n  A:\n    seed: 0", "line 3: .*under env_settings"),
        ("behaviors:\n  A:\n    envs: 2", "line 3: .*env_settings.num_envs"),
        ("seed: 0", "line 1: .*belongs under env_settings"),
        ("behaviors:\n  A?team=0: {}", "line 2: .*Leave out"),
        ("default_settings:\n  max_steps: lots", "line 2: default_settings.max_steps: expected a whole number"),
        ("env_settings:\n  num_envs: 2", "line 2: .*only one Editor"),
        ("env_settings:\n  env_args: -a -b", "line 2: .*expected a list"),
        ("environment_parameters:\n  x: high", "line 2: environment_parameters.x: expected a finite number"),
        ("environment_parameters:\n  größe: 1", "line 2: .*ASCII"),
        ("environment_parameters:\n  x: {sampler_type: uniform}", "line 2: .*sampler_parameters: this key is required"),
        ("environment_parameters:\n  x: {curriculum: []}", "line 2: .*expected a list"),
        (sampler("normal", "{}"), "line 2: .*'gaussian'"),
        (sampler("uniform", "{min_value: 2}"), r"line 2: .*min_value \(2\) is above max_value \(1\)"),
        (sampler("uniform", "{max: 2}"), "line 2: .*unknown key"),
        (sampler("multirangeuniform", "{intervals: [[1, 2, 3]]}"), "line 2: .*expected pairs"),
        (lesson("null"), "line 2: .*'a' is not the last, so it needs completion_criteria"),
        (lesson("{behavior: A, measure: progress, threshold: 70}"), r"line 2: .*curriculum\[0\].*from 0 to 1"),
        (lesson("{behavior: A, measure: Elo}"), "line 2: .*no rating without self_play"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_its_fix(text, message, write):
    with pytest.raises(ConfigError, match=message):
        read_run_settings(write(text), {})


def test_a_bad_flag_is_named():
    with pytest.raises(ConfigError, match=r"--base-port: .*expected a whole number"):
        read_run_settings(None, {"--base-port": "http"})


def check(path, capsys, *flags):
    assert main(["check", str(path), *flags]) == 0
    printed = capsys.readouterr()
    # Unity's own examples of SAC hold two keys that do nothing.
    idle = ("time_horizon: ignored, because sac", "reward_signal_steps_per_update: ignored")
    assert [line for line in printed.err.splitlines() if not any(key in line for key in idle)] == []
    return printed.out


@pytest.mark.parametrize("text", ["max_steps: 1\nmax_steps: 2", "debug: true\ndebug: false"])
def test_check_gives_each_warning_once(text, write, capsys):
    assert main(["check", str(write(text))]) == 0
    assert capsys.readouterr().err.count("was already set") == 1


def test_resolved_settings_serve_as_a_config(write, capsys):
    resolved = check(write(CURRICULUM), capsys)
    assert check(write(resolved), capsys) == resolved


@pytest.mark.skipif(not REAL_CONFIGS, reason="Unity's example configs are not beside this repository")
@pytest.mark.parametrize("path", REAL_CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_unitys_examples_pass_check_with_every_value_as_written(path, capsys):
    def assert_kept(written, resolved):
        if isinstance(written, dict):
            for key, value in written.items():
                assert_kept(value, resolved[key])
        else:
            assert resolved == (written if isinstance(resolved, str) else float(written))

    resolved = json.loads(check(path, capsys, "--json"))
    assert yaml.safe_load(check(path, capsys)) == resolved
    assert_kept(yaml.safe_load(path.read_text())["behaviors"], resolved["behaviors"])
