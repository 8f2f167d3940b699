import gearstick as gs

SETTINGS = {
    "hyperparameters": {"buffer_size": 64, "batch_size": 32},
    "network_settings": {"hidden_units": 4},
    "checkpoint_interval": 128,
    "summary_freq": 64,
}


def train(out, steps=256, env="gearstick/Platform-v0", settings=None, **options):
    settings = settings if options.get("resume") else SETTINGS | (settings or {})
    return gs.train(env, steps=steps, envs=4, out=out, settings=settings, progress=False, compile=False, **options)


def put(path, content=b"mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
