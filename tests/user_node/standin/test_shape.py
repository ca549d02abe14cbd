"""A text has the same lines, columns and syntax with its stand-ins, and a reply has with its real values."""

import base64
import csv
import json
import random
import re
import subprocess
from ipaddress import ip_address, ip_network
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from scopes import Chat

from user_node.standin.restore.arguments import NotRestored

KEY = base64.encodebytes(random.Random(0).randbytes(798)).decode()
PEM = f"# The server's key\n-----BEGIN RSA PRIVATE KEY-----\n{KEY}-----END RSA PRIVATE KEY-----\n"
YAML = "database:\n  password: |\n    elderflower\n  port: 5432\n"
LAYOUTS = {
    "plain": "{line}",
    "indented, with CRLF": "    {line}\r",
    "cat -n": "{number:6}\t{line}",
    "an arrow": "{number:6}→{line}",
    "grep -n": "etc/db.conf:{number}:{line}",
    "a diff": "+{line}",
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("text", "secrets"), [(PEM, KEY.split()), (YAML, ["elderflower"])], ids=["PEM", "YAML"])
def test_a_file_keeps_its_lines_and_their_prefixes(layout, text, secrets):
    lines = [layout.format(number=number, line=line) for number, line in enumerate(text.splitlines(), 8)]
    chat, message = Chat(), "\n".join(["@@ -0,0 +1,9 @@", *lines])
    sent = chat.send(message)
    assert not [secret for secret in secrets if secret[:8] in sent] and chat.restore(sent, size=5) == message
    for line, real in zip(sent.split("\n")[1:], lines, strict=True):
        before, _, after = real.partition(next((each for each in secrets if each in real), real))
        assert line.startswith(before) and line.endswith(after) and len(line) == len(real)
        value = line[len(before) : len(line) - len(after)]
        assert chat.call(content=f"x\n{value}\n")["content"] == f"x\n{real[len(before) : len(real) - len(after)]}\n"


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_keeps_its_columns(separator):
    rows = [
        ["name", "address", "city", "plan"],
        ["Ann Quill", "910 Alder St", "Tacoma", "basic"],
        ["Bo Lindqvist", "12 Oak Lane", "Port Orchard", "premium"],
    ]
    chat, message = Chat(), "\n".join(map(separator.join, rows))
    sent = chat.send(message)
    assert [row[3:] for row in csv.reader(sent.splitlines(), delimiter=separator)] == [row[3:] for row in rows]
    assert not re.search("Quill|Alder|910|Oak|Orchard", sent) and chat.restore(sent) == message


@pytest.mark.parametrize("key", ["3f9a1c7be25d4a08b6c1d2e3f4a5b6c7", "Zq81Lk0PqW7vB3nMd5Ty"])
def test_a_url_stays_a_url(key):
    sent = urlsplit(Chat().send(f"https://{key}@o48213.ingest.sentry.io/5512"))
    assert (sent.scheme, sent.path) == ("https", "/5512") and len(sent.username) == len(key) and sent.username != key


def test_addresses_share_a_subnet_as_the_real_ones_do():
    real = ["172.20.30.41", "172.20.30.77", "172.20.31.5", "172.21.9.9", "2a01:4f8:c2c:12::5", "2a01:4f8:c2c:12::9"]
    chat = Chat()
    *sent, network = chat.send(f"hosts {' '.join(real)} 172.20.30.0/24").split()[1:]

    def shared_bits(addresses):
        return [(int(ip_address(one)) ^ int(ip_address(other))).bit_length() for one, other in pairwise(addresses)]

    assert set(real).isdisjoint(sent) and shared_bits(sent)[1:3] == shared_bits(real)[1:3]
    assert ip_address(sent[5]) in ip_network(f"{sent[4]}/64", strict=False)
    assert [ip_address(each) in ip_network(network) for each in sent[:3]] == [True, True, False]
    assert chat.call(gateway=network.replace("0/24", "1")) == {"gateway": "172.20.30.1"}
    wider = chat.send("Route 172.20.0.0/16").split()[-1]
    assert [ip_address(each) in ip_network(wider) for each in sent[:4]] == [True, True, True, False]
    assert chat.call(route=wider) == {"route": "172.20.0.0/16"}


@pytest.mark.parametrize("host", ["172.20.30.41", "10.42.3.1", "81.2.69.201", "2a01:4f8:c2c:12::5"])
def test_a_network_of_any_size_moves_with_its_hosts(host):
    chat, bits = Chat(), ip_address(host).max_prefixlen
    moved = ip_address(chat.send(f"ssh {host}").split()[-1])
    for length in range(9, bits, bits // 32):
        real = ip_network(f"{host}/{length}", strict=False)
        sent = ip_network(chat.send(f"Route {real}").split()[-1])
        assert moved in sent and sent.prefixlen == length
        assert chat.call(route=str(sent)) == {"route": str(real)}
    assert chat.send(other := "Allow 0.0.0.0/0, 10.0.0.0/8 and 192.168.0.0/16.") == other


def test_a_new_address_in_a_moved_network_is_not_passed_off_as_real():
    chat = Chat()
    *_, host, _, network = chat.send("The host 172.31.17.9 in 172.31.0.0/16").split()
    new = next(each for each in ip_network(network).subnets(new_prefix=24) if ip_address(host) not in each)
    assert chat.restore(f"Use {new}.") == f"Use {new}." and str(new) in " ".join(chat.warnings)
    with pytest.raises(NotRestored):
        chat.call(subnet=str(new))


def test_numbers_that_count_up_with_nothing_after_them_are_no_line_numbers():
    assert "4417" not in Chat().send("PIN codes:\n4417\n4418\n4419")


def test_a_key_in_json_keeps_its_first_and_last_lines():
    pem = PEM.partition("\n")[2]
    sent = json.loads(Chat().send(json.dumps({"private_key": pem})))["private_key"].splitlines()
    assert [line for line in pem.splitlines() if line in sent] == [sent[0], sent[-1]]


@pytest.mark.parametrize("separator", ",;\t|")
def test_an_address_does_not_run_on_into_the_next_row(separator):
    rows = [["910 Alder St", "Tacoma", "basic", "12"], ["44 Oak Lane", "Kent", "premium", "75"]]
    sent = Chat().send("\n".join(map(separator.join, rows)))
    assert [row.split(separator)[2:] for row in sent.splitlines()] == [row[2:] for row in rows]


PASSWORD = "Fig>t'r\"e$e|`8 2\\!"
SHOW = "printf %s"


@pytest.mark.parametrize(
    ("command", "read"),
    [
        (SHOW + " {}", str),
        (SHOW + " '{}'", str),
        (SHOW + ' "{}"', str),
        ("PW={} printenv PW", lambda shown: shown[:-1]),
        ('bash -c "' + SHOW + ' {}"', str),
        ("cd /; sh -c '" + SHOW + ' "{}"\'', str),
        ("cat <<EOF\n{}\nEOF", lambda shown: shown[:-1]),
        ("cat <<'EOF'\n{}\nEOF", lambda shown: shown[:-1]),
        ("cat <<EOF >/dev/null\nit's\nEOF\n" + SHOW + " {}", str),
        (SHOW + ' \'{{"password": "{}"}}\'', lambda shown: json.loads(shown)["password"]),
        (SHOW + " redis://app:{}@localhost", lambda shown: unquote(urlsplit(shown).password)),
        ("python3 -c \"print('{}', end='')\"", str),
    ],
)
def test_a_value_stays_one_word_in_a_shell(command, read, tmp_path):
    chat = Chat(base="marked")
    stand_in = chat.send(f"password: <secret>{PASSWORD}</secret>").split()[-1]
    written = command.format(stand_in)
    in_prose = chat.restore(f"Run:\n```bash\n{written}\n```").removeprefix("Run:\n```bash\n").removesuffix("```")
    for restored in chat.call(command=written)["command"], in_prose:
        assert read(subprocess.check_output(["bash", "-c", restored], cwd=tmp_path, text=True)) == PASSWORD
    assert not list(tmp_path.iterdir())


def test_a_value_is_quoted_only_where_its_place_needs_that():
    chat = Chat()
    stand_in = chat.send("password: Fig>tree|82").split()[-1]
    assert chat.restore(f"Run `redis-cli -a {stand_in} ping`.") == "Run `redis-cli -a 'Fig>tree|82' ping`."
    assert chat.call(run=f"redis-cli -a {stand_in} ping") == {"run": "redis-cli -a 'Fig>tree|82' ping"}
    assert chat.call(command=["redis-cli", "-a", stand_in]) == {"command": ["redis-cli", "-a", "Fig>tree|82"]}
    assert chat.restore(f"Your password is {stand_in}.") == "Your password is Fig>tree|82."


def test_a_value_stays_one_scalar_in_yaml():
    chat = Chat(base="marked")
    stand_in = chat.send("Use <secret>*Fig#82: x</secret> as the password").split(" as ")[0][4:]
    content = chat.call(content=f"db:\n  password: {stand_in}\n  port: 1\n")["content"]
    assert yaml.safe_load(content) == {"db": {"password": "*Fig#82: x", "port": 1}}
