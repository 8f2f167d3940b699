import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete

from gearstick.core import ActionTuple, ConfigError, EnvError, SpaceError, Stream
from gearstick.envs import EnvConfig, reference
from gearstick.envs.names import code_named, resolve

CORRIDOR = """
import gymnasium as gym

class Corridor(gym.Env):
    observation_space = gym.spaces.Discrete(9)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, start=3):
        self.start = start

    def reset(self, *, seed=None, options=None):
        return self.start, {}

    def step(self, action):
        return self.start, 0, False, False, {}

def make():
    return Corridor(5)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder as the working directory. What it imports and registers is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "maze").mkdir()
    files = {
        "corridor.py": CORRIDOR,
        "my game.py": CORRIDOR,
        "shadow/json.py": CORRIDOR,
        "maze/__init__.py": "import gymnasium as g\ng.register('Maze-v1', 'maze.rooms:Corridor', kwargs={'start': 7})",
        "maze/rooms.py": CORRIDOR,
        "maze/big.py": "from .rooms import Corridor\nclass Big(Corridor): pass\nclass Bigger(Big): pass",
        "broken.py": "import not_installed_anywhere",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    yield tmp_path
    gym.registry.pop("Maze-v1", None)
    forget(tmp_path)


def forget(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
            del sys.modules[name]
    sys.path[:] = [path for path in sys.path if not path.startswith(str(folder))]


def first_observations(source, copies=None):
    env = EnvConfig(source, copies, 2, 0).open()
    return env.receive().reports[Stream("agent")].deciding.obs[0].ravel().tolist()


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("corridor.py:Corridor", 3),
        ("corridor.py:make", 5),
        ("corridor.py", 3),
        ("corridor:make", 5),
        ("corridor", 3),
        ("my game.py:make", 5),
        ("shadow/json.py", 3),
        ("maze.rooms:Corridor", 3),
        ("maze/big.py:Big", 3),
        ("maze:Maze-v1", 7),
        ("maze:Maze", 7),
    ],
)
def test_text_names_an_environment_that_is_found_again_from_another_folder(project, monkeypatch, text, start):
    assert first_observations(text) == [start, start]
    stored = reference(text)
    forget(project)
    gym.registry.pop("Maze-v1", None)
    monkeypatch.chdir(project.parent)
    assert first_observations(stored) == [start, start]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("corridor.py:make", "corridor.py"),
        ("maze/../my game.py", "my game.py"),
        ("corridor", "corridor.py"),
        ("maze.rooms:Corridor", "maze"),
        ("maze:Maze-v1", "maze"),
        ("shadow.json:Corridor", "shadow/json.py"),
        ("CartPole-v1", None),
        ("gearstick/Heist-v0", None),
        ("nowhere.at_all:Env", None),
    ],
)
def test_the_code_that_a_text_names_is_found_without_importing_it(project, text, place):
    modules, path = set(sys.modules), list(sys.path)
    assert code_named(text) == (place and (project / place).resolve())
    assert (set(sys.modules), sys.path) == (modules, path)


def test_a_class_or_a_factory_makes_copies_and_an_instance_is_the_only_one_unless_asked(project):
    kind = resolve("corridor.py")
    instance = kind(4)
    assert first_observations(kind) == [3, 3] and first_observations(partial(kind, 6), 3) == [6, 6, 6]
    assert first_observations(instance) == first_observations(lambda: instance) == [4]
    assert first_observations(instance, 3) == first_observations(lambda: instance, 3) == [4, 4, 4]


def test_only_what_can_be_made_again_has_a_reference(project):
    kind = resolve("corridor.py")
    assert reference(kind) == f"{project / 'corridor.py'}:Corridor"
    assert reference(gym.make("CartPole-v1")) == "CartPole-v1"
    changed = gym.make("CartPole-v1", max_episode_steps=5)
    assert [reference(source) for source in (kind(), partial(kind, 4), lambda: kind(), changed)] == [None] * 4


class Plain(gym.Env):
    observation_space = action_space = Discrete(2)
    closed = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0, False, False, {}

    def close(self):
        self.closed += 1


def test_copies_are_closed_once_but_the_users_instance_never():
    made, instance = [], Plain()

    def make():
        made.append(Plain())
        return made[-1]

    for source in (make, instance, lambda: instance):
        env = EnvConfig(source, 2, 1, 0).open()
        env.close()
        env.close()
    assert [env.closed for env in made] == [1, 1] and instance.closed == 0


def test_neighbouring_seeds_share_no_stream():
    one, again, two = (
        set(
            EnvConfig(partial(gym.make, "Pendulum-v1"), 8, 8, seed)
            .open()
            .receive()
            .reports[Stream("agent")]
            .deciding.obs[0][:, 0]
        )
        for seed in (1, 1, 2)
    )
    assert one == again and len(one | two) == 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("Platform-v0", "Did you mean 'gearstick/Platform-v0'"),
        ("Heist-v0", "Did you mean 'gearstick/Heist-v0'"),
        ("~nobody.py", "There is no file .*~nobody.py"),
        ("coridor.py", "There is no file .*Did you mean 'corridor.py'"),
        ("corridor.py:Coridor", "defines no 'Coridor'. Did you mean 'Corridor'"),
        ("nowhere:Env", "There is no module 'nowhere'"),
        ("maze.room", "Did you mean 'maze.rooms'"),
        ("maze/big.py", "several environments: Big, Bigger"),
        ("maze/rooms:Corridor", "neither a module nor a .py file"),
        ("corridor:gym.spaces.Discrete", "Discrete needs the arguments n"),
        ("builtins:object", "Expected an environment, but got a object"),
    ],
)
def test_a_wrong_name_gets_the_likely_fix(project, text, message):
    with pytest.raises(EnvError, match=message):
        first_observations(text)


def test_a_failure_in_the_users_own_module_is_left_as_it_is(project):
    with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
        first_observations("broken:Env")


def variant(**members):
    return type("Variant", (Plain,), members)


@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reset": lambda self: 0}, "takes no seed"),
        ({"reset": lambda self, **options: 0}, "returned no info"),
        ({"step": lambda self, action: (0, 0, False, {})}, "returned 4 values"),
    ],
)
def test_the_old_gym_interface_is_named(monkeypatch, members, message, registered):
    monkeypatch.setitem(gym.registry, "Old-v0", EnvSpec("Old-v0", variant(**members), max_episode_steps=5))
    with pytest.raises(EnvError, match=f"{message}. That is the old gym interface"):
        env = EnvConfig("Old-v0" if registered else variant(**members), 1, 1, 0).open()
        env.send({Stream("agent"): ActionTuple(discrete=[[0]])})


def test_a_wrapped_environments_own_error_on_its_first_step_is_left_as_it_is():
    broken = variant(step=lambda self, action: int("fuel"))
    env = EnvConfig(lambda: gym.wrappers.TimeLimit(broken(), 5)).open()
    with pytest.raises(ValueError, match="fuel"):
        env.send({Stream("agent"): ActionTuple(discrete=[[0]])})


def test_render_mode_is_left_out_where_keyword_arguments_lead_to_a_class_that_takes_none():
    drawn = variant(render=lambda self: np.full((2, 2), 7))
    assert (EnvConfig(lambda **kwargs: drawn(**kwargs), render=True).open().render() == 7).all()


def test_other_faults_of_an_environment_are_named():
    with pytest.raises(EnvError, match="Variant has no action_space"):
        first_observations(variant(action_space=None))
    sizes = iter((2, 3))
    with pytest.raises(SpaceError, match=r"In copy 1, action is Discrete\(3\), not Discrete\(2\)"):
        first_observations(lambda: variant(action_space=Discrete(next(sizes)))())
    with pytest.raises(ConfigError, match="envs is 3, but the vector environment has 2"):
        first_observations(gym.vector.SyncVectorEnv([Plain] * 2), 3)
