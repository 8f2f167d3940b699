import numpy as np
from pettingzoo.test import parallel_api_test, parallel_seed_test

from gearstick.tasks.heist import FUSE_BOX, GRAB, SHORT, STRIDE, WALK, Heist


def deed(kind, way=0j):
    way /= max(STRIDE, abs(way))
    return {"deed": kind, "stride": np.array([way.real, way.imag], np.float32)}


def plan(obs, mask):
    """Only from what the thief itself sees."""
    here, to_gem, fence_on, nearest_to_fuse = complex(*obs[:2]), complex(*obs[2:4]), obs[6], obs[7]
    if not fence_on:
        return deed(GRAB) if mask[GRAB] else deed(WALK, to_gem)
    if nearest_to_fuse:
        return deed(SHORT) if mask[SHORT] else deed(WALK, FUSE_BOX - here)
    return deed(WALK)


def play(env, policy, seed):
    observations, infos = env.reset(seed=seed)
    returns, endings = dict.fromkeys(env.agents, 0), {}
    while env.agents:
        actions = {name: policy(observations[name], infos[name]["action_mask"]["deed"]) for name in env.agents}
        observations, rewards, terminated, truncated, infos = env.step(actions)
        for name, reward in rewards.items():
            assert env.observation_space(name).contains(observations[name])
            returns[name] += reward
            if terminated[name] or truncated[name]:
                endings[name] = (env.steps, terminated[name])
    return returns, endings


def test_it_keeps_to_the_parallel_api():
    parallel_api_test(Heist(), num_cycles=100)
    parallel_seed_test(Heist, num_cycles=30)


def test_the_plan_takes_every_gem_and_the_thief_who_shorts_the_fence_gets_none():
    for seed in range(20):
        returns, endings = play(Heist(), plan, seed)
        first_out = min(endings, key=endings.get)
        assert sum(returns.values()) == 4
        assert returns[first_out] == 0
        assert all(terminated for _, terminated in endings.values())


def test_the_live_fence_puts_thieves_out_and_idle_ones_run_out_of_time():
    returns, endings = play(Heist(), lambda *_: deed(WALK, 1j), 0)
    assert sum(returns.values()) == 0
    assert all(step <= 4 and terminated for step, terminated in endings.values())
    assert set(play(Heist(), lambda *_: deed(WALK), 0)[1].values()) == {(30, False)}


def test_the_picture_shows_whether_the_fence_is_on():
    env = Heist(render_mode="rgb_array")
    env.reset(seed=0)
    live = env.render()
    env.fence_on = False
    assert (live.shape, live.dtype) == ((240, 240, 3), np.uint8)
    assert (live != env.render()).any()
