"""Settings are read as people write them, and a mistake is named with its fix."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agent.config.load import load_settings
from agent.config.settings import Settings
from agent.config.textfiles import read_text
from agent.config.urls import Url
from agent.errors import SettingsError

TEXT = """
device_id: 007
group: no
model: mödels/a b
mqtt: {url: "mqtt://file:1883", prefix: site/edge}
detect: {conf: 0.4, classes: person}
sources:
  door: {url: clip.mp4, size: 640x480, rotate: 90, detect: {iou: 0.5}}
  1: 0
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **flags):
        (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "s.yaml", flags)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(read, tmp_path, encoding, newline):
    found = read(TEXT.replace("\n", newline), encoding)
    assert (found.device_id, found.group) == ("007", "no")
    assert found.model == str(tmp_path / "mödels/a b")
    door, one = found.effective_sources().values()
    assert (door.url, door.size, door.rotate) == (str(tmp_path / "clip.mp4"), (640, 480), 90)
    assert (door.detect.conf, door.detect.iou, door.detect.classes) == (0.4, 0.5, ["person"])
    assert (one.url, one.detect.iou) == ("/dev/video0", 0.7)


@settings(derandomize=True, deadline=None)
@given(
    st.from_regex(r"([A-Za-z0-9!#$%&*]{1,4}[§€£äöüßÄéñ°]){1,4}", fullmatch=True),
    st.sampled_from(["{}", "mqtt:\n  password: '{}'\n", "# charset=windows-1252\n{}"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_password_with_accents_is_read_as_it_was_typed(tmp_path_factory, word, form, encoding):
    file, text = tmp_path_factory.getbasetemp() / "password", form.format(word)
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_empty_file_gives_the_defaults(read, encoding):
    assert read("", encoding).sources == {}


def test_no_break_spaces_from_a_web_page_are_spaces(read):
    assert read("mqtt:\n\xa0\xa0prefix:\xa0site").mqtt.prefix == "site"


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}"])
def test_a_site_with_a_no_break_space_is_the_same_site(read, space):
    assert read(f"site: High{space}Street").site.name == "High Street"


def test_anchors_merges_and_tight_json_are_read(read):
    shared = "sources:\n a: &a {url: 0, rotate: 90, timeout: 9}\n b: {timeout: 3, <<: [*a]}\n"
    found = read(shared + "detect: {classes:[cat], conf: ~}")
    assert (found.sources["b"].rotate, found.sources["b"].timeout) == (90, 3)
    assert (found.detect.classes[0], found.detect.conf) == ("cat", None)


def test_flags_win_over_variables_which_win_over_the_file(read, monkeypatch):
    monkeypatch.setenv("EDGE_AGENT_MQTT__URL", "mqtt://variable")
    monkeypatch.setenv("EDGE_AGENT_DEVICE_ID", "variable")
    found = read(TEXT, device_id="flag")
    assert (found.device_id, found.mqtt.url) == ("flag", "mqtt://variable")
    assert found.mqtt.prefix == "site/edge"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
MERGE_BOMB = "0: &0 {x: x}\n" + "".join(
    f"{n + 1}: &{n + 1} {{<<: [{f'*{n}, ' * 9}]}}\n" for n in range(12)
)
MISTAKES = {
    "modle: x": "unknown key `modle`; did you mean `model`?",
    "sources: {a: {url: x, max_fsp: 1}}": "a: unknown key `max_fsp`; did you mean `max_fps`",
    "sources: {a: {url: x, tyres: 1}}": "unknown key `tyres`; known: url, ",
    "detect: {confidence: 0.5}": "did you mean `conf`?",
    "sources: {a: {url: x, lines: {l: {points: [[64, 0], [64, 48]]}}}}": "l.points: points are fr",
    "sources: {a: {url: x, crop: [0, 0, 640, 480]}}": "a.crop: points are fractions",
    "sources: {a: {url: x, lines: {l: {points: [[0, 0], [1, 0], [1, 1]]}}}}": "takes two points",
    "sources: {a: {url: x, lines: {l: {points: [[0, 0]]}}}}": "a line takes two points",
    "sources: {a: {url: x, zones: {z: {polygon: [0, 0, 1, 1]}}}}": "write each point as [x, y]",
    "model: a\n---\nmodel: b": "line 2: a second document",
    "model: a\nmodel: b": "line 2: `model` is given twice",
    "sources: {a/#: x}": "may hold only letters, digits, - and _",
    "detect: {conf: 25}": "detect.conf: should be less than or equal to 1",
    "detect: {conf: .nan}": "detect.conf",
    "mqtt:\n\turl: x": "indent with spaces",
    "mqtt: {url: 'me:hunter2@host'}": "mqtt.url: must be a URL",
    "mqtt:\n  password: *hunter2": "put it in 'single quotes'",
    "mqtt: {username: me, password:hunter2}": "unknown key `password`",
    "mqtt: {url: 'mqtts://h', ca_file: gone.pem}": "gone.pem: No such file",
    "mqtt: {username: me, password_file: gone}": "gone: No such file",
    "mqtt: {password_file: gone}": "a password needs a `username`",
    "sources: {a: 'tcp://me:hunter2@h'}": "tcp:// is not supported",
    "sources: {a: {url: 'rtsp://h/x', ca_file: c.pem}}": "need an rtsps:// or https:// URL",
    "sources: {a: {url: 'https://h', ca_file: c, tls_verify: no}}": "has no effect",
    "sources: {a: {url: 'rtsps://h/x', transport: udp}}": "runs over TCP alone",
    "sources: {a: {url: 'http://h/x', transport: udp}}": "needs an rtsp:// URL",
    "sources: {a: {url: 0, view: full}}": "are for `picamera` sources",
    "sources: {a: 'rtps://me:hunter2@h/x'}": "did you mean `rtsp",
    "backend: halo": "did you mean `hailo`?",
    "group: a\n  model: b": "line 2: check the indent",
    "```yaml\nmodel: b\n```": "remove the ``` lines",
    "- a list": "must hold `key: value` lines",
    BOMB: "over 200,000 values, aliases included",
    "a: &a [*a]": "put it in 'single quotes'",
    "a: &a 1\nb: &a 2": "line 2: this `&name` is used twice",
    "sources: {null: 0}": "a key must be text",
    MERGE_BOMB: "holds over 200,000",
    f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}": "is nested over 32",
    "a: " + "[" * 5000: "nested over 32 levels",
    "#" * 2_000_001: "over the limit of 2,000,000 bytes",
}


@pytest.mark.parametrize(("text", "error"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_mistake_is_named_and_no_password_is(read, text, error):
    with pytest.raises(SettingsError) as refusal:
        read(text)
    assert error in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_the_daemon_s_settings_are_valid_without_the_files_that_they_name():
    files = {"password_file": "gone", "ca_file": "gone"}
    mqtt = {"url": "mqtts://me@h", "cert_file": "gone", "key_file": "gone", **files}
    assert Settings(mqtt=mqtt, sources={"a": {"url": "rtsps://me@h/x", **files}})


def test_run_exits_2_with_one_line_if_the_file_has_never_been_good(edge_agent, tmp_path):
    (tmp_path / "s.yaml").write_text("modle: x")
    run = edge_agent("run", "--config", tmp_path / "s.yaml", "--state-dir", tmp_path / "state")
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "did you mean `model`?" in run.stderr


@given(st.text("ab@:/#&= ", min_size=1) | st.text("ab:/#?&= ", min_size=1))
def test_a_password_in_a_url_needs_no_escaping(text):
    assume(not re.search("@.*[/?]", text))  # That could be a host and its path.
    password = f"x{text}x"
    url = Url.parse(f"rtsp://me:{password}@[::1]:554/live?channel=1")
    assert (url.password, url.host, url.path) == (password, "::1", "/live?channel=1")
    assert Url.parse(url.with_login()) == url
    assert str(url) == "rtsp://[::1]:554"


@settings(max_examples=150)
@given(
    st.integers(0, len(TEXT)),
    st.integers(0, 9),
    st.text(":-[]{}&*!|>'\"%@`#,?~ \n\0a1.", max_size=6),
)
def test_a_mangled_file_is_read_or_refused(tmp_path_factory, at, cut, junk):
    file = tmp_path_factory.getbasetemp() / "mangled.yaml"
    file.write_text(TEXT[:at] + junk + TEXT[at + cut :], "utf-8")
    try:
        assert load_settings(file).device_id
    except SettingsError as error:
        assert 0 < len(str(error)) < 2000


def test_no_model_shares_the_folders_in_which_another_builds_and_prunes(tmp_path):
    settings = Settings(state_dir=tmp_path, models={"cars": None})
    assert settings.narrowed_to("default").cache_dir == tmp_path / "cache"
    assert settings.narrowed_to("cars").cache_dir == tmp_path / "named/cars/cache"
