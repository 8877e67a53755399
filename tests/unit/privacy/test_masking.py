"""Which text is taken for a secret, and which is not."""

import json
import shlex
import string
import time
import urllib.parse

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from padbpy.model.commands import Descendant
from padbpy.model.job import Job, Note
from padbpy.model.snapshot import Excerpt
from padbpy.model.stack import Variable
from padbpy.model.text import MASKED, REDACTED
from padbpy.privacy.masking import masked
from padbpy.privacy.secrets import Secrets

SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)
TOKEN = "Zq8xV2mK9pL4wR7tY1nB6cD3"


def knowing(**environ):
    secrets = Secrets()
    secrets.learn_environment(environ.items())
    return secrets


def data(text, **environ):
    return masked(text, knowing(**environ))


def name(text, **environ):
    return masked(Note(text), knowing(**environ)).text


def code(text, **environ):
    return masked(Excerpt("", 1, (text,)), knowing(**environ)).lines[0]


def arguments(argv, **environ):
    return masked(Descendant(1, 1, "", tuple(argv), "S", 0), knowing(**environ)).argv


def sides(case):
    """The text with its secrets, which are in «», and the text as it should be shown."""
    pieces = case.replace("»", "«").split("«")
    return "".join(pieces), "".join("<masked>" if n % 2 else p for n, p in enumerate(pieces))


@pytest.mark.parametrize(
    "variable",
    """
    HF_TOKEN GITHUB_TOKEN TOKEN token HFTOKEN AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN PGPASSWORD
    AWS_ACCESS_KEY_ID WANDB_API_KEY OPENAI_APIKEY MYSQL_PWD DB_PASS DB_PASSWD SSHPASS SLURM_JWT
    SECRET_KEY_BASE MY_SERVICE_KEY GPG_PASSPHRASE AZURE_CLIENT_SECRET PBS_JOBCOOKIE SECRET_FIRST
    npm_config__authToken GH_PAT TOKEN_GITHUB API_KEY_2 DB_CREDENTIALS VAULT_SECRET_ID
    SLACK_WEBHOOK_URL APPTAINERENV_HF_TOKEN REGISTRY_AUTH MODEL_API_KEY X_AMZ_SECURITY_TOKEN
    INPUT_TOKEN SMTPPASS ADMINPW MYSQLPWD OPENAIKEY N8N_API_KEY
    """.split(),  # noqa: SIM905
)
def test_names_that_mark_a_secret(variable):
    assert data(f"it is {TOKEN}.", **{variable: TOKEN}) == "it is <masked>."


@pytest.mark.parametrize(
    "entry",
    """
    TOKENIZERS_PARALLELISM=false PWD=/home/alice/run1 OLDPWD=/scratch SSH_AUTH_SOCK=/tmp/ssh-X1/a.77
    MAX_TOKENS=4096 EOS_TOKEN=128001 PAD_TOKEN=<|pad|> USE_TOKEN=always HF_TOKEN=1 API_KEY=true
    TOKEN=512 TOKEN_FILE=tokens2024 SORT_KEY=timestamp MODEL_KEY=resnet50v2 KEYBOARD=de105nodead
    GOOGLE_APPLICATION_CREDENTIALS=/home/alice/sa.json XAUTHORITY=abcd1234efgh AUTHOR=alice1234
    GIT_ASKPASS=helper22x SECRET_NAME=prod-db-1 UCX_IB_PKEY=0x8001abcd TOKENIZER=llama3bpe128k
    PASSWORD_STORE_DIR=store2024 RENDER_PASS=forward TOKEN_RING_ORDER=reverse PATH=bin123456
    DESIGN=wing2024a COMPASS=north2024 PUBLIC_KEY=AAAAB3NzaC1yc2E KEY=temperature PASSWORD=none
    PUBKEY=AAAAB3NzaC1yc2E SORTKEY=column12 LOWPASS=butter4th
    PW=pw.x TOKEN=tokens.bin TOKENS=1.5e12 EBVERSIONTIKTOKEN=0.7.0 LIBSECRET_VERSION=0.20.5
    """.split(),  # noqa: SIM905
)
def test_harmless_variables(entry):
    variable, _, value = entry.partition("=")
    assert data(f"{entry} and {value}", **{variable: value}) == f"{entry} and {value}"


@pytest.mark.parametrize("variable", ["PWD", "PBS_O_PWD", "TOKEN"])
@pytest.mark.parametrize(
    "folder",
    ["/tmp", "/scratch2", "/home/a/my run", "/p/lr=0.1,bs=32", "/a/run(1)", "/gpfs/WRF/WPS/CONUS"],
)
def test_a_folder_is_no_secret(variable, folder):
    assert name(f"{folder}/solver.c", **{variable: folder}) == f"{folder}/solver.c"


@pytest.mark.parametrize(
    "entry", ["API_KEY=/Jalr/XUtnFEMIK7MDENGbPxRfiCY==", "PASSWORD=/hunter2", "PWD=hunter2"]
)
def test_a_secret_may_look_a_little_like_a_folder(entry):
    variable, _, value = entry.partition("=")
    assert data(value, **{variable: value}) == "<masked>"


@pytest.mark.parametrize(
    "case",
    [
        "train --token=«abc» --lr 3",
        "train --password «1234» data --token «12345» --key=«hunter2»",
        "train --password «password» --token=«secret» --api-key «0xdeadbeef»",
        "train\xa0--password\xa0«abc»\xa0in",
        "train -password «x» --hf-token «abcd» --api_key=«k» --clientSecret «s»",
        'train --password \'«two words»\' --token="«a \\" b»" in',
        "train --password \\\n  «abc» in",
        "train --password «p;a&s,s'w»; echo done",
        "HF_TOKEN=«abc» srun x; export DB_PASS='«a b»'",
        "sbatch --export=ALL,API_KEY=«abc»,N=4 job.sh",
        "java -Ddb.password=«abc» wandb.api_key=«def» +auth.token=«ghi»",
        "git clone https://alice:«p@ss»@example.invalid/repo@v1 ftp://a:«b/c»@d",
        "redis://:«abc»@example.invalid:6379",
        "https://«0123456789abcdef0123456789»@example.invalid/1",
        "GET /a?user=b&access_token=«abc»&sig=«a1b2c3d4e5»&x=1",
        "Server=db;Uid=a;Pwd=«abc»;Port=1",
        "psql 'password=«abc» host=db'",
        "sh -c 'TOKEN=«abc» ./run now'",
        "env 'PASSWORD=«a b c»' run",
        "curl -H 'Authorization: Bearer «abc»' -H \"X-Api-Key: «def»\" -u alice:«ghi» x",
        "mysql -h db -p«abc» shop | sshpass -p «def» ssh -p 22 a",
        "docker login -u a -p «abc» registry && wandb login «0123abcd»",
        "Command '['up', '--token', '«abc»', '-v']' returned non-zero exit status 1.",
        "KeyError: {'user': 'a', 'password': '«abc»'}",
        '{"api_key": "«abc»", "n": 1}',
        "can't log in with password='«abc»'",
        "Invalid token: «a1b2c3d4e5»",
        "Core was generated by `./a --token «abc»'.",
        f"load «hf_{TOKEN}» «sk-proj-{TOKEN}» «eyJhbGciOiJIUzI1NiJ9.eyJzdWIi.c2ln»",
        "train --max-tokens 512 --tokens 4096 --token 7 --tokenizer bert-base-2 --pass 2",
        "train --two-pass input.dat --print-token out.log",
        "train --token-file t1.txt --password-stdin x --no-password db --use-auth-token in.txt",
        "train --token --verbose --key loss --eos-token END --secret=/run/secrets/db --password=",
        'train --token=$HF_TOKEN --password "${PASS}" --api-key "$(cat key)" --secret $1',
        "ssh -p 2222 a; mkdir -p out; srun -p debug -u x; task-runner-0123456789abcdefghij",
        "http://example.invalid:8080/a@b ssh://git@example.invalid tcp://[::1]:80",
        "SyntaxError: invalid token: expected a name; alice@v5's password: ",
        "Permission denied (publickey,password). Host key verification failed.",
    ],
)
def test_command_lines_and_messages(case):
    text, shown = sides(case)
    assert data(text) == shown and data(shown) == shown


@pytest.mark.parametrize(
    "case",
    [
        'const char *password = "«abc»"; char secret[32] = "«def»";',
        '#define API_KEY "«abc»"',
        'setenv("HF_TOKEN", "«abc»", 1); system("up --token «def»");',
        "os.environ['WANDB_API_KEY'] = '«abc»'",
        'connect(user="a", password="«abc»", token=token)  # or --password «def»',
        'api_key: str = "«abc»"',
        'strcpy(password, "«abc»"); strncpy(c->api_key, "«def»", 9); strcmp(token, "while");',
        'std::string password("«abc»"), n("x"); std::string secret{"«def»"}; get_secret("db");',
        'password = """«abc»"""; secret = ""',
        'p.add_argument("--token", "-t", type=str, default="«abc»"); f("--secret", help="x")',
        '{user = "a", password = "«abc\\000\\000»", port = 1}',
        '{0x7ffc10 "--password", 0x7ffc20 "«abc»", 0x7ffc30 "--token=«a b»"}',
        '0x4040 <line> "./a\\000--token\\000«abc»\\000-v\\000PASSWORD=«def»"...',
        '0x4040 "postgres://alice:«abcd»"...',
        '"{\\"password\\": \\"«abc»\\"}"',
        "MPI_Recv(&token, 1, MPI_INT); token = rank + 1; while (--token > 0) pass = x;",
        'token = "while"; key = "temperature_2m"; password = getenv("DB_PASSWORD");',
        'printf("token=%d, password: ", token, "x"); f(password=password, secret=f"{a}")',
        'fields = ["password", "username"]; names = ["HF_TOKEN", "GH_TOKEN"]',
        '{token = 12345678, password = "", secret = 0x0}',
    ],
)
def test_source_and_values(case):
    text, shown = sides(case)
    assert code(text) == shown and code(shown) == shown


@pytest.mark.parametrize(
    "case",
    [
        ["run", "--password", "«two words»", "--token=«$a 'b»", "KEEP=1", "DB_PASS=«x y»"],
        ["run", "--password", "«-x9!»", "--token", "-v", "--max-tokens", "512"],
        ["bash", "-lc", "TOKEN=«abc» ./run --password «def» now"],
        ["run", "--token", "«tiger»", "«tiger»", "tigers"],
        ["worker: --token «abc» idle"],
        ["sshpass", "-p", "«abc»", "ssh"],
    ],
)
def test_arguments(case):
    argv, shown = zip(*map(sides, case))
    assert arguments(argv) == shown and arguments(shown) == shown


def test_a_variable_is_known_by_its_name_and_its_copies_go_too():
    found = (
        Variable("copy", "char [32]", '"<hunter2hunter>"'),
        Variable("db_password", "char *", '0x4040 "hunter2hunter"'),
        Variable("token", "char *", '0x4050 "while"'),
    )
    shown = [one.value for one in masked(found, Secrets())]
    assert shown == ['"<<masked>>"', '0x4040 "<masked>"', '0x4050 "while"']


@pytest.mark.parametrize(
    ("secret", "case"),
    [
        (TOKEN, f'"Bearer of «{TOKEN[:5]}»"...'),
        (TOKEN, f"\"«{TOKEN[:7]}»\", '\\000' <repeats 9 times>"),
        (TOKEN, f'"\\377\\177«{TOKEN[9:]}»\\000"'),
        ('a"b\\c\td9é', '"«a\\"b\\\\c\\td9\\303\\251»"'),
        ("ab" + "x" * 12 + "cd", '"«ab", \'x\' <repeats 12 times>, "cd»"'),
        ("pw42z", "{«112 'p', 119 'w', 52 '4', 50 '2', 122 'z'»}"),
        ("pw42z", "(«'p', 'w', '4', '2', 'z'»)"),
        ("pw42z", "{7, «112, 119, 52, 50, 122»}"),
        ("it's4me", "'«it''s4me»   '"),
        ("tiger", '"«tiger»" "tigers"'),
        ("training-run-7f3a", '"a training step" run-1'),
        ("a00000000000b1", "0x7f0000000000"),
    ],
)
def test_copies_as_gdb_prints_them(secret, case):
    text, shown = sides(case)
    assert code(text, PASSWORD=secret) == shown


def test_a_name_may_share_a_word_with_a_secret():
    assert name("/src/test/test.c", PASSWORD="test") == "/src/test/test.c"
    assert name("/data/my-project", SECRET="my-project-x81kq") == "/data/my-project"
    assert name("/tmp/hunter2.lock", PASSWORD="hunter2") == "/tmp/<masked>.lock"


def test_what_only_the_scheduler_saw_loses_words_that_look_random():
    harmless = "ResNet50ImageNet2024Run7 0123456789abcdef0123456789abcdef run_2024-01-02_lr1e-3_B64"
    job = Job("1", "lsf", "running", None, (), f"./up {TOKEN} {harmless}")
    assert masked(job, Secrets()).name == f"./up <masked> {harmless}"


def test_a_password_within_any_variable_is_known():
    environ = {"https_proxy": "http://a:s3%40cret@example.invalid", "OPTS": "-v --token=abcd1234"}
    assert (
        data("s3@cret abcd1234 example.invalid", **environ) == "<masked> <masked> example.invalid"
    )


@SEEDED
@given(
    st.text(string.printable + "é中", min_size=4, max_size=40),
    st.sampled_from([str, repr, json.dumps, shlex.quote, urllib.parse.quote, lambda s: s.encode()]),
)
def test_no_escaped_copy_is_left(middle, escape):
    assume(MASKED not in middle and REDACTED not in middle)  # which read as hidden already
    secret = f"Qz7{middle}9Xw"
    shown = data(f"[{escape(secret)}]", API_KEY=secret)
    assert "<masked>" in shown and "Qz7" not in shown and "9Xw" not in shown


@SEEDED
@given(st.integers(0, len(TOKEN) - 10), st.integers(10, len(TOKEN)))
def test_no_piece_is_left(start, length):
    assert data(f"({TOKEN[start : start + length]})", API_KEY=TOKEN) == "(<masked>)"


PIECES = ["--token", "password", "=", ":", " ", '"', "'", "\\", "\\000", "://", "@", "%4", "1", ","]
PIECES += [TOKEN, "abc", "\udc80", "\ud800", "\n", "' <repeats 12 times>", "-p", "mysql ", "..."]


@SEEDED
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), max_size=4))
def test_any_text_can_be_masked(texts):
    environ = {"API_KEY": TOKEN, "SECRET": "".join(texts)}
    shown = [mask(text, **environ) for text in texts for mask in (data, name, code)]
    argv = arguments(texts, **environ)
    assert len(argv) == len(texts) and TOKEN not in "\0".join([*shown, *argv])


@pytest.mark.parametrize(
    "unit", ["a", "token", "token=", "://a:", '"', "'x", "\\", "mysql ", "--token ", "sk-", "1 '"]
)
def test_time_grows_only_with_the_length(unit):
    start = time.process_time()
    data("token=1 " + unit * (100_000 // len(unit)), SECRET="a" * 5000)
    assert time.process_time() - start < 5
