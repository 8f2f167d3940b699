import pytest

from benchmarks.user_envs import USER_ENVS, Baselines, mean_return, random_action, scripted_action


@pytest.mark.parametrize("name", USER_ENVS)
def test_the_script_beats_random_play_and_both_keep_to_the_spaces(name):
    def checked(policy):
        def act(env, obs, info):
            action = policy(env, obs, info)
            assert env.observation_space.contains(obs)
            assert env.action_space.contains(action)
            return action

        return act

    assert mean_return(name, checked(scripted_action), 5) > mean_return(name, checked(random_action), 5)


@pytest.mark.parametrize("name", USER_ENVS)
def test_a_measured_return_repeats(name):
    assert mean_return(name, random_action, 2) == mean_return(name, random_action, 2)


def test_progress_runs_from_random_to_scripted():
    assert Baselines(random=-10, scripted=30).progress(24) == 0.85
