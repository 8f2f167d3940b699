# Trials: 2 finished. The best that changed anything is trial 1, with 0.08105.
# It has not been confirmed on fresh seeds, so part of its score is luck.
# The settings to use are the defaults.
trainer_type: ppo
network_settings:
  hidden_units: 4
env: gearstick/Platform-v0
max_steps: 64
