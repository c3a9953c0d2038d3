"""TLS, mutual TLS and bearer tokens, for clients and between the services."""

import json
import ssl

import grpc
import openai
import pytest
from end_to_end.api import ComputeClient, grammar, grammar_grpc, raw
from end_to_end.processes import Server, error_of, openai_client
from lockstep_client import AuthenticationError, Client, Tls
from support.certificates import write_certificates

Code = grpc.StatusCode
YES = ["--raw", "--prompt", "a", "--choice", "yes"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two authorities, each with a certificate that it signed, and token files."""
    folder = tmp_path_factory.mktemp("with spaces ")
    for name in ["ours", "theirs"]:
        write_certificates(folder, name)
    (folder / "tokens").write_text("first-secret\n\nsecond-secret\n", "utf-8-sig", newline="\r\n")
    (folder / "second").write_text("second-secret")
    (folder / "wrong").write_text("wrong-secret\n")
    (folder / "empty").write_text("\n")
    return folder


def identity(files, name, prefix=""):
    return [
        f"--{prefix}tls-cert",
        files / f"{name}.pem",
        f"--{prefix}tls-key",
        files / f"{name}.key",
    ]


def guarded(files):
    trust = ["--tls-client-ca", files / "ours-ca.pem", "--token-file", files / "tokens"]
    return identity(files, "ours") + trust


def credentials(files, prefix="", ca="ours-ca.pem", name="ours", token="second"):
    flags = [f"--{prefix}tls-ca", files / ca, f"--{prefix}token-file", files / token]
    return flags + (identity(files, name, prefix) if name else [])


def test_mutual_tls_and_tokens_guard_both_services(files, start_grammar, start_tiny, lockstep):
    with (
        start_grammar(*guarded(files)) as replica,
        start_tiny(replica.address, *guarded(files), *credentials(files, "grammar-")) as server,
    ):

        def ask(*flags):
            return lockstep("generate", "--server", server.address, *YES, *flags)

        assert ask(*credentials(files)).stdout == "yes\n"
        for fault in [{"name": None}, {"name": "theirs"}, {"ca": "theirs-ca.pem"}]:
            refused = ask(*credentials(files, **fault))
            assert (refused.returncode, refused.stdout) == (1, ""), fault
        assert ask("--token-file", files / "second").returncode == 1
        refused = ask(*credentials(files, token="wrong"))
        assert (refused.returncode, "--token-file" in refused.stderr) == (2, True)
        assert "secret" not in refused.stderr + server.log() + replica.log()


def test_any_grpc_client_gets_in_over_tls_with_a_token(files, build, byte_model):
    flags = [*identity(files, "ours"), "--token-file", files / "tokens"]
    with Server(build / "bin/lockstep", "serve", "--model", byte_model, *flags) as server:
        both = grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials((files / "ours-ca.pem").read_bytes()),
            grpc.access_token_call_credentials("first-secret"),
        )
        with grpc.secure_channel(server.address, both, [("grpc.enable_http_proxy", 0)]) as channel:
            reply = ComputeClient(channel).generate(raw("a", constraint={"regex": "yes"}))
        assert reply.output.text == "yes"


def test_http_and_the_python_client_take_mutual_tls_and_tokens(files, build, byte_model):
    flags = ["--model", byte_model, "--http", 0, *guarded(files)]
    with Server(build / "bin/lockstep", "serve", *flags) as server:
        context = ssl.create_default_context(cafile=files / "ours-ca.pem")

        def list_models():
            transport = openai.DefaultHttpxClient(verify=context, trust_env=False)
            return openai_client(
                server, api_key="first-secret", http_client=transport
            ).models.list()

        with pytest.raises(openai.APIConnectionError):
            list_models()
        context.load_cert_chain(files / "ours.pem", files / "ours.key")
        assert len(list_models().data) == 1

        tls = Tls(files / "ours-ca.pem", files / "ours.pem", files / "ours.key")
        with Client(server.address, tls=tls, token="first-secret\n") as client:
            assert client.generate("a", raw=True, regex="yes").text == "yes"
        with Client(server.address, tls=tls) as client, pytest.raises(AuthenticationError):
            list(client.bulk(["a"]))


def test_every_call_needs_the_token_but_health(files, build, byte_model):
    flags = ["--model", byte_model, "--token-file", files / "tokens"]
    with Server(build / "bin/lockstep", "serve", *flags) as server:
        client = ComputeClient(server.channel)
        sessions = grammar_grpc.GrammarServiceStub(server.channel)
        calls = [
            lambda: client.generate(raw("a")),
            lambda: list(client.stream(raw("a"))),
            lambda: client.tokenize(prompt={"text": "a"}),
            client.info,
            lambda: sessions.Compile(grammar.CompileRequest(grammar={"regex": "a"})),
            lambda: list(sessions.RunSessions(iter([]))),
        ]
        assert {error_of(call).code() for call in calls} == {Code.UNAUTHENTICATED}
        assert server.is_serving()
        assert server.metrics()['request_failure_total{code="UNAUTHENTICATED"}'] == 4
        server.wait_for_log("status=UNAUTHENTICATED")


def test_a_failed_handshake_is_logged_as_json(files, start_grammar):
    with start_grammar(*identity(files, "ours"), "--log-json") as replica:
        error_of(replica.is_serving)
        replica.wait_for_log("Handshake failed")
        assert all(json.loads(line)["level"] for line in replica.log().splitlines())


def test_a_wrong_token_between_the_services_names_its_flag(files, start_grammar, start_tiny):
    with (
        start_grammar("--token-file", files / "tokens") as replica,
        start_tiny(replica.address, "--grammar-token-file", files / "wrong") as server,
    ):
        request = raw("a", constraint={"regex": "yes"})
        error = error_of(lambda: ComputeClient(server.channel).generate(request))
        assert error.code() == Code.UNAVAILABLE
        assert "--grammar-token-file" in error.details()
        server.wait_for_log("warning: .*--grammar-token-file")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tls-cert ours.pem", "--tls-cert and --tls-key need each other"),
        ("--tls-cert ours.pem --tls-key theirs.key", "is not the key of"),
        ("--tls-cert ours.key --tls-key ours.key", "holds no certificate"),
        ("--tls-cert ours.pem --tls-key ours.pem", "holds no private key"),
        ("--tls-client-ca ours-ca.pem", "--tls-client-ca needs --tls-cert"),
        ("--token-file empty", "there is no token"),
        ("--token-file absent", "absent"),
    ],
)
def test_a_server_never_starts_less_guarded_than_asked(files, lockstep, flags, message):
    words = [word if word.startswith("--") else files / word for word in flags.split()]
    result = lockstep("--listen", 0, *words, program="lockstep-grammar")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
