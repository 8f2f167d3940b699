"""Both readers take a file as people save it, and refuse what is beyond their limits."""

import codecs

import pytest

from docs.generate_settings import PAGE, page
from gearstick.core import ConfigError
from gearstick.settings import parse_count, read_overrides, read_run_settings, resolve_behavior
from gearstick.settings.reader import MAX_BYTES

TEXT = """\
# Größe
behaviors:
  Läufer:
    trainer_type: PPO
    max_steps: 5.0e5
    summary_freq: 1_000
    hyperparameters: {learning_rate: 3e-4, learning_rate_schedule: Constant, buffer_size: 1e4}
    network_settings:
      normalize: True
"""


def by_train(path):
    return resolve_behavior(read_overrides(path), "ppo", {})


def by_learn(path):
    return read_run_settings(path, {}).behavior("Läufer")


both_readers = pytest.mark.parametrize("read", [by_train, by_learn])


@both_readers
@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-32"),
        TEXT.encode("cp1252"),
        TEXT.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        f"---\n{TEXT}...\n".encode(),
    ],
    ids=[
        "plain",
        "bom",
        "crlf",
        "cr",
        "utf-16",
        "utf-16-be",
        "no-mark",
        "utf-32",
        "cp1252",
        "pasted",
        "document-marks",
    ],
)
def test_every_way_of_saving_gives_the_same_settings(read, content, write):
    settings = read(write(content))
    assert (settings.trainer_type, settings.max_steps, settings.summary_freq) == ("ppo", 500_000, 1000)
    assert (settings.hyperparameters.learning_rate, settings.hyperparameters.buffer_size) == (0.0003, 10_000)
    assert (settings.hyperparameters.beta_schedule, settings.network_settings.normalize) == ("constant", True)


@pytest.mark.parametrize(
    ("text", "count"), [("200k", 200_000), ("1.5M", 1_500_000), ("1e6", 10**6), ("010", 10), (2**53 + 1, 2**53 + 1)]
)
def test_counts_are_exact(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["1,000", "1.5", "-1", "many", "1e999", "nan", True, None, ""])
def test_what_is_no_count_is_refused(text):
    with pytest.raises(ConfigError):
        parse_count(text)


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 12))


@both_readers
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * (MAX_BYTES + 1), "over 256 KiB"),
        ("a: " + "[" * 50_000, "line 1: nested more than 20 levels"),
        ("a: &a [*a]", "nested more than 20 levels"),
        (ALIAS_BOMB, "more than 50,000 values"),
        ("behaviors:\n\tA: {}", "line 2: YAML does not allow a tab"),
        ("behaviors:\n  A: {}\n B: {}", "line 3: not valid YAML"),
        ("max_steps:5", "a space after each colon"),
        (b"\x89PNG\r\n\x1a\n", "Is this a YAML file"),
        ("```yaml\nmax_steps: 5\n```", "line 1: .*Remove the ``` lines"),
        ("behaviors: [A, B]", "line 1: behaviors: expected a block"),
    ],
    ids=["size", "depth", "cycle", "aliases", "tab", "indentation", "colon", "binary", "markdown", "list"],
)
def test_a_bad_file_is_refused_with_its_place(read, content, message, write):
    with pytest.raises(ConfigError, match=message):
        read(write(content))


def test_an_empty_file_gets_a_warning(write, caplog):
    assert by_train(write("# nothing yet")).max_steps == 500_000
    assert "config.yaml is empty" in caplog.text


@both_readers
def test_a_missing_file_is_named(read, tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read the settings file .*absent\.yaml"):
        read(tmp_path / "absent.yaml")


@both_readers
def test_the_flat_format_is_shown_in_the_new_one_which_then_loads(read, write):
    old = """
        default:
          trainer: ppo
          batch_size: 1024
          max_steps: 5.0e5
          use_recurrent: false
          sequence_length: 16
          memory_size: 32
        Läufer:
          batch_size: 64
          hidden_units: 20
          use_recurrent: true
    """
    with pytest.raises(ConfigError, match=r"line 1: default: .*old flat format") as refusal:
        read(write(old))
    settings = read(write(str(refusal.value).split("\n\n")[1]))
    assert (settings.max_steps, settings.hyperparameters.batch_size) == (500_000, 64)
    assert (settings.network_settings.hidden_units, settings.network_settings.memory.memory_size) == (20, 32)


def test_anchors_merge_and_the_last_of_a_repeated_key_counts(write, caplog):
    path = write("""
        behaviors:
          A: &shared {max_steps: 10, summary_freq: 5}
          B:
            <<: *shared
            max_steps: 20
            max_steps: 30
    """)
    settings = read_run_settings(path, {}).behaviors["B"]
    assert (settings.max_steps, settings.summary_freq) == (30, 5)
    assert "line 6: 'max_steps' was already set on line 5" in caplog.text


def test_the_reference_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python docs/generate_settings.py`."
