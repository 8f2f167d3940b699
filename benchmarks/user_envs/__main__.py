from benchmarks.user_envs import USER_ENVS, baselines

print(f"{'':10} {'random':>12} {'scripted':>12}")
for name in USER_ENVS:
    random, scripted = baselines(name)
    print(f"{name:10} {random:12.4g} {scripted:12.4g}")
