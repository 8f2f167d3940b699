"""Reading logs of decisions, through pandas."""

from importlib.util import find_spec

from gearstick.core import ConfigError

if not find_spec("pandas"):
    raise ConfigError('Reading a log needs pandas: pip install "gearstick[logs]".')
