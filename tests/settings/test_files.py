"""Both readers take a file as people save it, and refuse what is beyond their limits."""

import codecs
import decimal
from pathlib import Path

import pytest

from docs.generate_settings import PAGE, page
from gearstick.core import ConfigError
from gearstick.settings import parse_count, read_overrides, read_run_settings, resolve_behavior
from gearstick.settings.yaml_file import MAX_BYTES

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
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32-le"),
        TEXT.encode("cp1252"),
        TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode("cp1252"),
        TEXT.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
        f"---\n{TEXT}...\n".encode(),
        TEXT.replace("PPO", "\uff30\uff30\uff2f").encode(),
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
        "no-mark-be",
        "no-mark-32",
        "cp1252",
        "pasted-cp1252",
        "pasted",
        "document-marks",
        "full-width",
    ],
)
def test_every_way_of_saving_gives_the_same_settings(read, content, write):
    settings = read(write(content))
    assert (settings.trainer_type, settings.max_steps, settings.summary_freq) == ("ppo", 500_000, 1000)
    assert (settings.hyperparameters.learning_rate, settings.hyperparameters.buffer_size) == (0.0003, 10_000)
    assert (settings.hyperparameters.beta_schedule, settings.network_settings.normalize) == ("constant", True)


@pytest.mark.parametrize(("name", "encoding"), [("小球", "gbk"), ("Бегун", "cp1251"), ("Läufer", "cp1252")])
def test_a_name_in_a_windows_code_page_is_kept_and_the_guess_is_told(name, encoding, write, caplog):
    path = write(TEXT.removeprefix("# Größe").replace("Läufer", name).encode(encoding))
    assert list(read_run_settings(path, {}).behaviors) == [name]
    assert f"was read as {encoding}" in caplog.text


@pytest.mark.parametrize("name", ["Ação", "Ball小球", "Агент_1", "ボール", "Đội", "🚀"])
@pytest.mark.parametrize("comment", ["", "ε → 0.1, 10 µs × 3 ≈ ½", "┌──────┐ ✅", "coding: cp1251"])
def test_utf_8_is_not_mistaken_for_a_code_page(name, comment, write, caplog):
    path = write(TEXT.replace("Größe", comment).replace("Läufer", name))
    assert list(read_run_settings(path, {}).behaviors) == [name]
    assert not caplog.messages


@both_readers
@pytest.mark.parametrize("quote", "'\"")
def test_a_no_break_space_stays_inside_quotes(read, quote, write):
    text = f"behaviors:\n  Läufer:\n    init_path: {quote}my run{quote} # the old one"
    assert read(write(text.replace(" ", "\N{NO-BREAK SPACE}"))).init_path == "my\N{NO-BREAK SPACE}run"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("200k", 200_000),
        ("1.5M", 1_500_000),
        ("0.125M", 125_000),
        ("1e6", 10**6),
        ("1.000e6", 10**6),
        ("200000.0", 200_000),
        (200_000.0, 200_000),
        ("010", 10),
        (2**53 + 1, 2**53 + 1),
    ],
)
def test_counts_are_exact(text, count):
    with decimal.localcontext(prec=2):
        assert parse_count(text) == count


@both_readers
@pytest.mark.parametrize("count", ["200.000", "1,000", "1.500k", "2.500", "1.000.000", "+64.000"])
def test_a_count_whose_mark_may_mean_thousands_is_refused(read, count, write):
    with pytest.raises(ConfigError, match=r"line 3: .*max_steps: .* is ambiguous"):
        read(write(f"behaviors:\n  Läufer:\n    max_steps: {count}"))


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
        ("behaviors: {A: {max_steps: " + "1" * 2000 + "x}}", "a number of at most 100 characters"),
        ("behaviors: {A: {init_path: " + "x" * 5000 + "}}", "a path of at most 4,096 characters"),
        ("a: [&a " + "x" * 10_000 + ", *a" * 200 + "]", "more than 1,000,000 characters"),
        ("a: &a {" + "x" * 1000 + ": 1}\nb: [" + "{<<: *a}," * 2000 + "]", "more than 1,000,000 characters"),
        ("a: &a " + "x" * 2000 + "\n*a : 1", "a key may have at most 1,024 characters"),
        ("behaviors:\n  A: !!python/object:trainers.Settings {}", "line 2: tags such as !!python/object:trainers"),
        ("behaviors:\n  A: {init_path: !env HOME}", "line 2: tags such as !env"),
        (r'behaviors: {A: {init_path: "C:\Users"}}', "backslashes in single quotes"),
        (r'behaviors: {A: {init_path: "C:\runs\new"}}', "holds a control character"),
        (r'a: "\UFFFFFFFF"', "an escape or a version is out of range"),
        (r'behaviors: {A: {"\e[2J": 1}}', r"\\x1b\[2J: unknown key"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_is_refused_with_its_place(read, content, message, write):
    with pytest.raises(ConfigError, match=message):
        read(write(content))


def test_default_settings_are_not_copied_without_limit(write):
    names = ", ".join(f"a{number}" for number in range(1001))
    with pytest.raises(ConfigError, match="more than 1,000 behaviours"):
        read_run_settings(write(f"default_settings: {{}}\nbehaviors: {{{names}}}"), {})


def test_a_dict_that_shares_its_blocks_is_not_copied_without_limit():
    block = {}
    for _ in range(5):
        block = dict.fromkeys("abcdefghij", block)
    with pytest.raises(ConfigError, match="more than 50,000 values"):
        read_overrides(block)


def test_a_huge_key_is_shortened_in_its_message():
    with pytest.raises(ConfigError, match="unknown key") as refusal:
        by_train({"x" * 100_000: 1})
    assert len(str(refusal.value)) < 1000


def test_an_invisible_character_in_a_key_is_spelt_out():
    with pytest.raises(ConfigError, match=r"does not show: 'seed\\u200b'"):
        by_train({"seed\N{ZERO WIDTH SPACE}": 1})


def test_aliases_do_not_multiply_warnings(write, caplog):
    keys = ", ".join(f"k{number}: 1" for number in range(40))
    others = "".join(f"  B{number}: *a\n" for number in range(9))
    read_run_settings(write(f"behaviors:\n  A: &a {{self_play: {{k0: 1, {keys}}}}}\n{others}"), {})
    assert len(caplog.messages) == 1 + 50 + 1  # the repeated key, the first unknown ones, and the number of the rest
    assert "350 more unknown keys" in caplog.messages[-1]


@both_readers
@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("reward_signals: {extrinsic: , rnd: {}}", "extrinsic: has nothing beneath it, so it is read as off"),
        ("reward_signals: {extrinsic: {}, curiosity: }", "curiosity: has nothing beneath it, so it is read as off"),
        ("network_settings: {memory: }", "memory: has nothing beneath it, so it is read as off"),
        ("self_play:", "self_play: has nothing beneath it, so it is read as off"),
        ("time_horizon:", "time_horizon: has no value, so it is read as null"),
        ("self_play: null", None),
        ("network_settings:", None),
    ],
)
def test_a_bare_heading_gets_a_warning_that_says_how_it_was_read(read, text, reading, write, caplog):
    read(write(f"behaviors:\n  Läufer:\n    {text}"))
    assert len(caplog.messages) == (reading is not None)
    assert all("line 3" in message and reading in message for message in caplog.messages)


@both_readers
@pytest.mark.parametrize(
    ("algorithm", "key", "hint"),
    [
        ("ppo", "ent_coef", "'beta'"),
        ("sac", "ent_coef", "'init_entcoef'"),
        ("ppo", "n_steps", "'buffer_size'"),
        ("td3", "n_steps", "'n_step'"),
        ("td3", "target_kl", "a setting of ppo and poca only"),
        ("ppo", "gamma", "under reward_signals.extrinsic"),
        ("ppo", "share_features_extractor", "'shared_critic'"),
        ("poca", "share_features_extractor", "poca has nothing like it"),
        ("sac", "shared_critic", "a setting of ppo only"),
        ("ppo", "taus", "The keys here are"),
    ],
)
def test_a_hint_names_a_key_that_the_algorithm_takes(read, algorithm, key, hint, write):
    path = write(f"behaviors: {{Läufer: {{trainer_type: {algorithm}, hyperparameters: {{{key}: 1}}}}}}")
    with pytest.raises(ConfigError, match=f"{key}: unknown key. .*{hint}"):
        resolve_behavior(read_overrides(path), algorithm, {}) if read is by_train else read(path)


def test_a_path_may_start_at_home(write, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    behavior = "{init_path: ~/a, behavioral_cloning: {demo_path: ~/a}, reward_signals: {gail: {demo_path: ~/a}}}"
    path = write(f"behaviors: {{Läufer: {behavior}}}")
    run = read_run_settings(path, dict.fromkeys(("--env", "--results-dir", "--initialize-from"), "~/a"))
    paths = [run.env_settings.env_path, run.checkpoint_settings.results_dir, run.checkpoint_settings.initialize_from]
    for each in (by_train(path), by_learn(path)):
        paths += [each.init_path, each.behavioral_cloning.demo_path, each.reward_signals.gail.demo_path]
    assert set(map(Path, paths)) == {tmp_path / "a"}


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


def test_two_merge_lines_both_count(write):
    path = write("behaviors:\n  A: &a {max_steps: 1}\n  B: &b {summary_freq: 2}\n  C:\n    <<: *a\n    <<: *b")
    settings = read_run_settings(path, {}).behaviors["C"]
    assert (settings.max_steps, settings.summary_freq) == (1, 2)


def test_the_reference_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python docs/generate_settings.py`."
