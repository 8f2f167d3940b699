"""For tests of what surrounds training, whose runs are tiny."""

from gearstick.algorithms import Context


def skip_slow_parts(monkeypatch):
    """No model, no picture and no compiling of an agent: they would take most of the time."""
    monkeypatch.setattr("gearstick.training.spec.RunSpec.export", lambda *_: None)
    monkeypatch.setattr("gearstick.reporting.writer.plot_runs", lambda *_: None)
    monkeypatch.setattr("gearstick.api.policies.Context", lambda *given, compile: Context(*given, compile=False))
