default_settings:
  trainer_type: sac
  hyperparameters:
    batch_size: 16
    buffer_size: 64
    learning_rate: 0.01
    learning_rate_schedule: constant
    buffer_init_steps: 0
    tau: 0.005
    steps_per_update: 16.0
    reward_signal_steps_per_update: 16.0
    save_replay_buffer: true
    n_step: 1
    burn_in: 4
    max_grad_norm: null
    normalize_returns: false
    critic_layer_norm: false
    init_entcoef: 1.0
    discrete_entropy_target: 0.2
    continuous_entropy_target: -1.0
    entropy_target_schedule: constant
    policy_delay: 1
    noise_correlation: 0.0
  network_settings:
    normalize: false
    hidden_units: 4
    num_layers: 1
    vis_encode_type: simple
    pad_images: false
    stretch_images: false
    memory: null
    goal_conditioning_type: hyper
    deterministic: false
    activation: swish
    continuous_head: tanh_gaussian
    bins: 11
    action_range: 3.0
    initial_std: 1.0
    condition_on_choice: false
  reward_signals:
    extrinsic:
      gamma: 0.5
      strength: 1.0
      network_settings:
        normalize: false
        hidden_units: 128
        num_layers: 2
        vis_encode_type: simple
        pad_images: false
        stretch_images: false
        memory: null
        goal_conditioning_type: hyper
        deterministic: false
        activation: swish
  max_steps: 256
  target_return: null
  time_horizon: 64
  summary_freq: 64
  checkpoint_interval: 128
  keep_checkpoints: 5
  even_checkpoints: false
  init_path: null
  threaded: false
  self_play: null
  agents: null
  behavioral_cloning: null
behaviors:
  Quiz:
    trainer_type: sac
    hyperparameters:
      batch_size: 16
      buffer_size: 64
      learning_rate: 0.01
      learning_rate_schedule: constant
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 16.0
      reward_signal_steps_per_update: 16.0
      save_replay_buffer: true
      n_step: 1
      burn_in: 4
      max_grad_norm: null
      normalize_returns: false
      critic_layer_norm: false
      init_entcoef: 1.0
      discrete_entropy_target: 0.2
      continuous_entropy_target: -1.0
      entropy_target_schedule: constant
      policy_delay: 1
      noise_correlation: 0.0
    network_settings:
      normalize: false
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      pad_images: false
      stretch_images: false
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      continuous_head: tanh_gaussian
      bins: 11
      action_range: 3.0
      initial_std: 1.0
      condition_on_choice: false
    reward_signals:
      extrinsic:
        gamma: 0.5
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          pad_images: false
          stretch_images: false
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
    max_steps: 256
    target_return: null
    time_horizon: 64
    summary_freq: 64
    checkpoint_interval: 128
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play: null
    agents: null
    behavioral_cloning: null
environment_parameters: {}
env_settings:
  env_path: build/game.x86_64
  env_args:
  - --agents
  - '16'
  - --scene
  - quiz
  base_port: 18621
  num_envs: 1
  num_areas: 1
  seed: 1
  timeout_wait: 60
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
  editor_port: 5004
  listen_address: null
  image_layout: auto
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
checkpoint_settings:
  run_id: ppo
  results_dir: results
  resume: false
  force: false
  initialize_from: null
  inference: false
  load_model: false
  train_model: false
torch_settings:
  device: null
  compile: true
debug: false
