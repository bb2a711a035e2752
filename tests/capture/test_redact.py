import pytest

from hangdiag.traces.redact import allowed_environment, mask_arguments, mask_text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://ann:hunter2@db:5432/app", "postgres://***@db:5432/app"),
        ("redis://:hun/ter@2@cache/0", "redis://***@cache/0"),
        ("https://hunter2@example.com/repo.git", "https://***@example.com/repo.git"),
        (
            'get("https://example.com/a?X-Amz-Signature=abc&v=2")',
            'get("https://example.com/a?X-Amz-Signature=***&v=***")',
        ),
        ("https://hooks.example.com/services/T0/B0/abc", "https://hooks.example.com/services/***"),
        ('connect(host="db", password="hunter 2")', 'connect(host="db", password="***")'),
        ("API_KEY: str = 'hunter2'", "API_KEY: str = '***'"),
        ('os.environ["HF_TOKEN"] = "hunter2"', 'os.environ["HF_TOKEN"] = "***"'),
        ('{"clientSecret": "a\\"b", "user": "ann"}', '{"clientSecret": "***", "user": "ann"}'),
        ('Client(address, authkey=b"hunter2")', 'Client(address, authkey=b"***")'),
        ('run(["tool", "--token", "hunter2"])', 'run(["tool", "--token", "***"])'),
        ('get(url, auth=("ann", "hunter2"))', 'get(url, auth=("ann", "***"))'),
        ("PGPASSWORD=hunter2 psql --api-key hunter2 -h db", "PGPASSWORD=*** psql --api-key *** -h db"),
        ("tool --password 'hunter 2' go", "tool --password '***' go"),
        ("curl -u ann:hunter2 -H 'Authorization: Bearer hunter2'", "curl -u ann:*** -H 'Authorization: Bearer ***'"),
        ("X-Api-Key: hunter", "X-Api-Key: ***"),
        ("use(" + "ghp_" + "a" * 36 + ")", "use(***)"),
    ],
)
def test_credentials_in_text_are_masked(text, masked):
    assert mask_text(text) == masked
    assert mask_text(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "with self.token_lock:",
        "token = tokens.get()",
        "rows.sort(key=len)",
        "if token: ready.wait()",
        "def refresh(token: str, key=None):",
        'load(tokenizer="bert", max_tokens=5, token_file="a.txt")',
        'get(f"http://localhost:8080/users/@me?page={page}")',
        "tcp://127.0.0.1:29500",
        "python -u train.py",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    ("argv", "masked"),
    [
        ("app --password|two words|--epochs|3", "app --password|***|--epochs|3"),
        (
            "app --hf-token=a b|db.password=x|--token-file|t.txt",
            "app --hf-token=***|db.password=***|--token-file|t.txt",
        ),
        ("app --use-auth|--fast", "app --use-auth|--fast"),
        ("curl -u|ann:hunter2|http://a:b@c/", "curl -u|ann:***|http://***@c/"),
        ("mysql -phunter2|app", "mysql -p***|app"),
        ("sshpass -p|hunter2|ssh", "sshpass -p|***|ssh"),
        ("pytest -p|xdist|tests/test_login.py::test_token", "pytest -p|xdist|tests/test_login.py::test_token"),
        ("python -u|train.py", "python -u|train.py"),
    ],
)
def test_arguments(argv, masked):
    def split(line):
        return tuple(line.replace(" ", "|", 1).split("|"))

    assert mask_arguments(split(argv)) == split(masked)


def test_only_listed_variables_are_kept():
    environment = {"RANK": "3", "SLURM_PROCID": "3", "SLURM_JWT": "x", "RANK_TOKEN": "x", "HOME": "/home/ann"}

    assert allowed_environment(environment) == {"RANK": "3", "SLURM_PROCID": "3"}
