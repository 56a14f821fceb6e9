import random
import string

import pytest

import preflight
from preflight.messages.masking import Masker, shortened
from tests.fakes.environments import found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("swift sft --hub_token abc123 --lr 1", "swift sft --hub_token *** --lr 1"),
        ("--wandb-api-key=abc123", "--wandb-api-key=***"),
        ("--pin 1234 --vault_otp=987654 passcode: 4321", "--pin *** --vault_otp=*** passcode: ***"),
        ("https://me:pw@example.com/x?sig=abc&n=1", "https://***@example.com/x?sig=***&n=1"),
        ("export HF_TOKEN='abc123'", "export HF_TOKEN='***'"),
        ('{"password": "abc123"}', '{"password": "***"}'),
        ("401 for hf_" + "a" * 30, "401 for ***"),
        ("Authorization: Bearer abc.def.ghi", "Authorization: Bearer ***"),
        ("Command '['swift', '--hf_token', 'abc', '--lr']'", "Command '['swift', '--hf_token', '***', '--lr']'"),
        ("bad config hub_token: abcdef", "bad config hub_token: ***"),
        ("password: 'two words' was refused", "password: '***' was refused"),
        ("  wandb_api_key ........ abc123", "  wandb_api_key ........ ***"),
        ("Incorrect API key provided: aB3dE5gH7jK9", "Incorrect API key provided: ***"),
        ("密钥api_key\uff1aaB3dE5gH7jK9", "密钥api_key\uff1a***"),
        ("git+https://me:a/b@c@example.com/repo@main", "git+https://***@example.com/repo@main"),
        ("redis://:abc@cache:6379", "redis://***@cache:6379"),
        ("clone with glpat-" + "aB3" * 7, "clone with ***"),
        ("clone with github_pat_" + "aB3" * 20, "clone with ***"),
    ],
)
def test_what_looks_like_a_secret(text, expected):
    assert Masker()(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ms-swift 4.6.0",
        "--max_new_tokens 512",
        "--dataloader_pin_memory 2 --pin true --max_grad_clipping 10 --hotpot 30",
        "TOKENIZERS_PARALLELISM=false",
        "it has no key 'foo'",
        "unexpected token: x",
        "--input_key messages --train_file /data/messages.jsonl",
        "--eos_token <|im_end|> pad_token='[PAD]' eos_token_id=151645 hub_token=None",
        "--moe-token-dispatcher-type alltoall --use_auth_token true",
        "--token_file /run/secrets/a1b2c3d4e5f6 SSH_KEY=/home/me/.ssh/id",
        "/home/me/.cache/hf_token: Permission denied",
        "HF_TOKEN: not set",
        "KeyError: key 'Qwen2ForCausalLM'",
        "https://example.com:8080/models/qwen@main",
        "/data/sk-learn-experiments-of-2024/hf_checkpoints",
    ],
)
def test_innocent_text_stays(text):
    masker = Masker()
    masker.learn({"MAX_TOKEN": "123456789", "SSH_KEY": "/home/me/.ssh/id", "A_TOKEN": "false"}, text.split())
    assert masker(text) == text


NAMES = ("HF_TOKEN", "HF_TOKEN_WRITE", "api_key", "OSS_ACCESS_KEY_ID", "DB_PASSWORD_PROD", "apiKeys", "MY_KEY")
FORMS = ("{}={}", "{} = '{}'", "{}: {}", '"{}": "{}"', "--{} {}", "--{}={}", "'--{}', '{}'", '\\"{}\\": \\"{}\\"')
FILLER = ("failed", "/data/messages.jsonl", "key", "token", "rank 3:", "https://example.com/a", "(code=7)", "模型")


def generated(rng):
    return "7x" + "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randrange(18, 60)))


def shows(text, secret):
    return any(secret[start : start + 4] in text for start in range(len(secret) - 3))


@pytest.mark.parametrize("seed", range(5))
def test_a_secret_is_masked_wherever_the_text_is_cut_and_the_rest_stays(seed):
    rng = random.Random(seed)
    for _ in range(200):
        secret, name, masker = generated(rng), rng.choice(NAMES), Masker()
        form = rng.choice([*FORMS, "https://me:{1}@example.com/m", "https://me:a/b@{1}@example.com", "x{1}x"])
        if form == "x{1}x":
            secret = rng.choice(["", "/"]) + secret
            masker.learn({name: secret + rng.choice(["", "\r"])})
        before, after = (" ".join(rng.choices(FILLER, k=rng.randrange(1, 5))) for _ in range(2))
        text = f"{before} ({form.format(name, secret)} ) {after}"
        masked = masker(text)
        assert not shows(masked, secret), text
        assert masked.startswith(before), text
        assert masked.endswith(after), text
        assert masker(masked) == masked
        assert not shows(masker(shortened(text, rng.randrange(4, len(text)))), secret), text


def test_a_value_after_a_stray_space_is_learned():
    masker = Masker()
    masker.learn({"HF_TOKEN": ""}, ["aB3dE5gH7jK9", "python", "train.py", "--hub_token=", "mN2pQ4rS6tU8"])
    assert masker("aB3dE5gH7jK9 is not on PATH; python; mN2pQ4rS6tU8") == "*** is not on PATH; python; ***"


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "--from", "https://me:{}@example.com/s.json"],
        ["diagnose", "https://example.com/a.log?token={}"],
        ["run", "--quick", "--fail-on", "never", "--", "python train.py --hub_token {}"],
        ["HF_TOKEN={}", "check"],
        ["probes", "HF_TOKEN={}"],
    ],
)
def test_an_error_of_usage_quotes_no_secret(workspace, arguments):
    done = workspace.run(*(each.format("aB3dE5gH7jK9") for each in arguments))
    assert "***" in done.stderr
    assert "aB3dE5gH7jK9" not in done.stdout + done.stderr


def test_nor_does_the_exception():
    with pytest.raises(preflight.UsageError, match=r"://\*\*\*@example"):
        preflight.check(snapshot="https://me:aB3dE5gH7jK9@example.com/s.json")


def test_no_planted_secret_reaches_any_output_or_the_cache(workspace):
    secrets = [f"planted{number}secret" for number in range(7)]
    workspace.install_torch(code="import os\nos.environ.get('HF_TOKEN')")
    workspace.install(
        "hub", "1.0", "import os\nraise OSError('401 for ' + os.environ['HF_TOKEN'] + os.environ['MY_KEY'])"
    )
    workspace.write("train.py", f"import os\nos.environ['NCCL_PASSWORD'] = '{secrets[5]}'\nimport torch\nimport hub")
    workspace.write("ds.json", f'{{"token": "{secrets[6]}", "zero_optimization": ')
    workspace.write(
        "go.sh",
        f"export MY_KEY={secrets[1]}\npython train.py --hub_token {secrets[2]} --deepspeed ds.json "
        f"--model_name_or_path https://me:{secrets[3]}@example.com/m --output_dir out",
    )
    env = {"HF_TOKEN": secrets[0], "NCCL_PLUGIN_URL": f"s3://id:{secrets[4]}@example.com"}
    workspace.settle()
    commands = (["check"], ["check", "-v"], ["check", "--format", "json"], ["snapshot"])
    outputs = [workspace.run(*command, "--", "bash", "go.sh", env=env) for command in commands]
    assert all("401 for ***" in done.stdout for done in outputs)
    assert found(workspace.check(env=env), "packages.import").status == "pass"
    everything = "".join(
        [*(done.stdout + done.stderr for done in outputs), *(p.read_text() for p in workspace.cache.iterdir())]
    )
    assert [secret for secret in secrets if secret in everything] == []
