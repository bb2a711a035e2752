"""Keep credentials out of reports, which get uploaded."""

import re
from collections.abc import Iterable, Mapping

MASK = "***"

_ALLOWED_VARIABLES = re.compile(
    r"""
      (LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE) | MASTER_(ADDR|PORT) | TORCHELASTIC_(RUN_ID|RESTART_COUNT)
    | SLURM_(PROCID|LOCALID|NODEID|NTASKS|NNODES|JOB_ID|STEP_ID|STEP_NUM_TASKS|STEP_NUM_NODES)
    | OMPI_COMM_WORLD_(LOCAL_|NODE_)?(RANK|SIZE) | PMIX?_(RANK|SIZE)
    | (OMP|MKL|OPENBLAS)_NUM_THREADS | CUDA_(VISIBLE_DEVICES|LAUNCH_BLOCKING) | (NCCL|GLOO)_SOCKET_IFNAME
    | TORCH_(FR|NCCL_TRACE)_BUFFER_SIZE | TORCH_FR_DUMP_TEMP_FILE | TORCH_NCCL_DEBUG_INFO_(PIPE|TEMP)_FILE
    | TORCH_NCCL_(ASYNC_ERROR_HANDLING|BLOCKING_WAIT) | PYTEST_XDIST_WORKER(_COUNT)?
    | PYTHONUNBUFFERED | PYTHON_GIL | TOKENIZERS_PARALLELISM
    """,
    re.VERBOSE,
)

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r".*(password|passwd|passphrase|secret|token|credential|(api|auth|access|private|secret)key)"
    r"|pass|pwd?|key|auth|authorization|bearer|cookie|credentials|creds|secrets|signature|sig|dsn|pat|webhook"
)
# `--token-file` and `token_lock` name something about a secret, not the secret.
_HARMLESS_ENDINGS = frozenset({"file", "path", "dir", "name", "type", "lock", "count", "size", "length", "timeout"})

_URL = re.compile(r"(?<=[A-Za-z0-9]://)[^\s\"'<>]+")
# A password may hold an unescaped slash, but `host:8080/a@b` has none.
_USER_INFO = re.compile(r"^(?:[^/?#]*|[^/?#:]*:(?!\d+/).*)@")
_URL_VALUE = re.compile(r"(?<=[?&#;])([\w.%\[\]-]+=)(?!\{)[^&#;]+")
_WEBHOOK_PATH = re.compile(r"^(hooks\.[\w.-]+/\w+/|[\w.-]+/api/webhooks/|api\.telegram\.org/bot)[^?#]+")
_KNOWN_TOKEN = re.compile(
    r"""(?<![\w-])(?:
      gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{16,} | hf_[A-Za-z0-9]{20,} | pypi-[\w-]{30,}
    | sk-[\w-]{16,} | [sr]k_(?:live|test)_\w{10,} | xox[a-z]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,}
    | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"(?i:\b(authorization: *(?:bearer |basic |token )?|bearer |cookie: *)(?![{$]|bearer |basic |token ))[^\s\"']{4,}"
)
_QUOTED = r"""[bBrRuU]{0,2}(?P<quote>["'])(?P<value>(?:\\.|(?!(?P=quote))[^\\\n])+)"""
_NAME = r"(?<![\w-])(?P<name>[\w-]+)"
_QUOTED_VALUE = re.compile(rf"""{_NAME}(?=(?P<joint>["']?\]?(?:: *\w+)? *(?:==?|:) *|["'], *| +){_QUOTED})""")
_BARE_VALUE = re.compile(rf"""{_NAME}(?=(?P<joint>=|: | +)(?P<value>[^\s"'=(\[*-][^\s"']{{0,200}}))""")
_REST_OF_WORD = re.compile(r"""[^\s"']*""")
_CODE = re.compile(r"[A-Za-z_][\w.]*(?:[(\[].*|[,)]+:?)|[bfru]{1,2}")
_LOGIN_PAIR = re.compile(r"""(\bauth *= *\w*\( *[^,()]{1,200}, *|\.login\( *[^,()]{1,200}, *)(["'])[^"']+""")
_USER_OPTION = re.compile(r"((?<!\S)(?:-u|-U|--user|--proxy-user)[ =]?[^\s:]{1,200}:)(?!//)[^\s\"']+")
_SHORT_PASSWORD = re.compile(
    r"(\b(?:(?:mysql\w*|mariadb|sshpass|login)\b[^|;&\n]{0,200}? -p ?|redis-cli\b.{0,200}? -a ))\S+"
)

_PLAIN_NAME = re.compile(r"[\w-]{0,60}(?: \(\w{1,60}\))?")


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Only the variables that say which rank a process is, or that bear on a hang."""
    return {name: mask_text(value) for name, value in environment.items() if _ALLOWED_VARIABLES.fullmatch(name)}


def mask_arguments(argv: Iterable[str]) -> tuple[str, ...]:
    masked: list[str] = []
    for argument in argv:
        name, equals, _ = argument.partition("=")
        if masked and _takes_secret(masked[-1]) and not argument.startswith("--"):
            masked.append(MASK)
        elif equals and re.fullmatch(r"[\w.+-]+", name) and _is_secret_name(name):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(_mask_in_context(masked, mask_text(argument)))
    return tuple(masked)


def mask_text(text: str) -> str:
    """Mask what looks like a credential in a source line, a URL, a shell command or a log line."""
    if _PLAIN_NAME.fullmatch(text):  # Most calls are for the names of threads.
        return _KNOWN_TOKEN.sub(MASK, text)
    text = _URL.sub(_mask_url, text)
    text = _KNOWN_TOKEN.sub(MASK, text)
    for pattern in (_HEADER, _USER_OPTION, _SHORT_PASSWORD):
        text = pattern.sub(rf"\1{MASK}", text)
    text = _LOGIN_PAIR.sub(rf"\1\2{MASK}", text)
    text = _mask_spans(text, _quoted_secrets(text))
    return _mask_spans(text, _bare_secrets(text))


def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name[-80:])]
    return any(map(_SECRET_WORD.fullmatch, words)) and words[-1] not in _HARMLESS_ENDINGS


def _takes_secret(option: str) -> bool:
    return bool(re.fullmatch(r"-[\w.-]+", option)) and _is_secret_name(option)


def _mask_in_context(before: list[str], argument: str) -> str:
    """Short options such as `-p` mean a password only to some programs."""
    if not before or not (argument.startswith("-") or before[-1].startswith("-")):
        return argument
    lead = " ".join(word[-40:] for word in before[:2] + before[2:][-6:]) + " "
    for pattern in (_USER_OPTION, _SHORT_PASSWORD):
        for match in pattern.finditer(lead + argument):
            if match.end(1) >= len(lead):
                return argument[: match.end(1) - len(lead)] + MASK
    return argument


def _mask_url(match: re.Match[str]) -> str:
    rest = _USER_INFO.sub(f"{MASK}@", match[0])
    rest = _WEBHOOK_PATH.sub(rf"\1{MASK}", rest)
    return _URL_VALUE.sub(rf"\1{MASK}", rest)


def _quoted_secrets(text: str) -> Iterable[tuple[int, int]]:
    for match in _QUOTED_VALUE.finditer(text):
        name = match["name"]
        if _is_secret_name(name) and (name.startswith("-") or not match["joint"].isspace()):
            yield match.end("quote"), match.end("value")


def _bare_secrets(text: str) -> Iterable[tuple[int, int]]:
    end = 0
    for match in _BARE_VALUE.finditer(text):
        name, joint = match["name"], match["joint"]
        if match.start() < end or not _is_secret_name(name):
            continue
        if joint == "=":
            is_secret = not _CODE.fullmatch(match["value"])
        elif joint == ": ":  # A header or a YAML line, but not `if token: ...` or an annotation.
            is_secret = "-" in name or any(map(str.isdigit, match["value"]))
        else:
            is_secret = name.startswith("-")
        if is_secret:
            end = (_REST_OF_WORD.match(text, match.end("value")) or match).end()
            yield match.start("value"), end


def _mask_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        if start >= position:
            pieces += [text[position:start], MASK]
            position = end
    return "".join(pieces) + text[position:]
