"""Audit folders on a real S3 server, and gs:// on a stand-in for its protocol."""

import collections
import contextlib
import http.server
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.driver import execute_pools
from jaxaudit.errors import AuditError
from jaxaudit.storage.places import client, locate
from jaxaudit.store import Folder, Shard, snapshots
from jaxaudit.store.manifest import PoolsManifest
from jaxaudit.store.snapshots import Snapshots
from tests import buckets, made_up, outside, tiny
from tests.store.test_snapshots import RUNS, STATE
from tests.stress.trouble import assert_one_line

KEY = "0" * 16


@contextlib.contextmanager
def serving(answer):
    """A server on the loopback address. `answer(request)` gives the status, headers and body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self)
            self.send_response_only(status)
            for name, value in (headers | {"content-length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class OneObject:
    """A bucket of one object, with the conditional writes of S3 and of Google's XML interface."""

    def __init__(self):
        self.content, self.version, self.before_write, self.requests = None, 0, lambda: None, []

    def __call__(self, request):
        self.requests.append(request)
        if "list-type" in request.path:
            return 200, {}, b"<ListBucketResult></ListBucketResult>"
        if request.command == "PUT":
            status = self.before_write()
            asked = [request.headers[name] for name in ("x-goog-if-generation-match", "if-match")]
            asked.append(request.headers["if-none-match"] and "0")
            if {*asked} - {None, str(self.version)}:
                return 412, {}, b""
            self.store(request.body)
            return status or 200, self._headers(), b""
        return (404, {}, b"") if self.content is None else (200, self._headers(), self.content)

    def store(self, content):
        self.content, self.version = content, self.version + 1

    def _headers(self):
        versions = dict.fromkeys(["etag", "x-goog-generation"], self.version)
        return versions | {"last-modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_swap_loses_no_update_and_survives_a_lost_answer(scheme, monkeypatch):
    with serving(server := OneObject()) as endpoint:
        monkeypatch.setenv({"s3": "AWS_ENDPOINT_URL", "gs": "GOOGLE_BASE_URL"}[scheme], endpoint)
        file = locate(f"{scheme}://audits/one") / "manifest.json"
        for old in (None, b"theirs"):
            server.before_write = lambda old=old: server.store(b"theirs" * (1 + bool(old)))
            with pytest.raises(AuditError, match=f"another process changed {scheme}://audits/one"):
                file.swap(old, b"ours")
            assert file.read().startswith(b"theirs")
        server.before_write = lambda: 503  # It writes all the same.
        file.swap(file.read(), b"ours")
        assert file.read() == b"ours"
    credential = {"s3": buckets.KEY, "gs": f"Bearer {buckets.SECRET}"}[scheme]
    assert all(credential in request.headers["authorization"] for request in server.requests)


def test_a_write_that_meets_a_404_is_not_taken_for_done(monkeypatch):
    server = OneObject()
    with serving(lambda asked: server(asked) if asked.command == "GET" else (404, {}, b"")) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(AuditError, match=r"refused a request \(404\)"):
            locate("s3://audits/file").write(b"scores")


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (403, "InvalidAccessKeyId", "refused the credentials"),
        (400, "ExpiredToken", "refused the credentials"),
        (301, "PermanentRedirect", "set AWS_REGION"),
        (404, "NoSuchBucket", "does not exist"),
    ],
)
def test_a_server_that_quotes_the_key_is_not_quoted(monkeypatch, status, code, advice):
    def refuse(request):
        quoted = request.headers["authorization"]
        return status, {}, f"<Error><Code>{code}</Code><Key>{quoted}</Key></Error>".encode()

    with serving(refuse) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(ja.InputError, match=advice) as caught:
            locate("s3://audits/one")
    assert buckets.KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url", ["s3://key:pass/word@audits/a", "gs://audits/a?password", "s3://", "s3://audits/../a"]
)
def test_a_malformed_url_is_refused_and_not_repeated(jaxaudit, url):
    assert_one_line(outcome := jaxaudit("report", url), 2, "has the form s3://BUCKET/FOLDER")
    assert "pass" not in outcome[2]


@pytest.mark.parametrize(
    ("url", "unset", "message"),
    [
        ("s3://audits", "AWS_SECRET_ACCESS_KEY", "incomplete"),
        ("s3://audits", "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", "no credentials were found"),
        ("gs://audits", "GOOGLE_BEARER_TOKEN", "incomplete or unreadable"),
    ],
)
def test_absent_credentials_are_one_line(jaxaudit, monkeypatch, tmp_path, url, unset, message):
    (tmp_path / "keys.json").write_text(f'{{"type": "{buckets.SECRET}"}}')
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "keys.json"))
    for name in unset.split():
        monkeypatch.delenv(name)
    assert_one_line(outcome := jaxaudit("report", url), 2, message)
    assert buckets.SECRET not in outcome[2]


def test_a_server_that_never_answers_is_one_line(jaxaudit, monkeypatch):
    monkeypatch.setattr(client, "FIRST_CONTACT_SECONDS", 0)
    assert_one_line(jaxaudit("report", "s3://audits/a"), 3, r"out of reach .*\(no answer\)")


@pytest.mark.long
class TestOnMinio:
    @pytest.mark.parametrize(
        ("name", "message"),
        [
            (None, "the bucket s3://absent does not exist"),
            ("AWS_ACCESS_KEY_ID", r"refused the credentials \(403 InvalidAccessKeyId"),
            ("AWS_SECRET_ACCESS_KEY", r"refused the credentials \(403 SignatureDoesNotMatch"),
        ],
    )
    def test_a_missing_bucket_or_refused_key_is_one_line(
        self, bucket, jaxaudit, recipe, monkeypatch, tmp_path, name, message
    ):
        if name:
            monkeypatch.setenv(name, "wrong-of-the-tests")
        outcome = jaxaudit("run", recipe, "--out", bucket if name else "s3://absent/audit")
        assert_one_line(outcome, 2, message)
        assert "of-the-tests" not in outcome[2]
        assert not any(tmp_path.iterdir())

    def test_an_audit_resumes_from_its_checkpoint_and_has_the_local_files(
        self, bucket, reference, segments
    ):
        segments.limit, eager = 2, tiny.compute(checkpoint_seconds=0)
        with pytest.raises(tiny.Stopped):
            tiny.audit(bucket, compute=eager)
        assert tiny.audit(bucket, compute=eager) == ja.load_report(reference)
        assert segments.epochs[tiny.TRAINING] == tiny.CHUNKS * tiny.TRAINING
        local = {str(path.relative_to(reference)) for path in tiny.stored(reference)}
        assert buckets.contents(bucket).keys() == local

    def test_a_command_downloads_each_chunk_once(self, bucket, monkeypatch):
        from obstore.store import S3Store

        tiny.audit(bucket)
        counts, get = collections.Counter(), S3Store.get
        monkeypatch.setattr(S3Store, "get", lambda s, key: counts.update([key]) or get(s, key))
        tiny.audit(bucket, runs=ja.Runs(6, 9))
        assert [n for key, n in counts.items() if "/scores/" in key] == [1] * (tiny.CHUNKS + 1)

    def test_a_pilot_kept_replicas_and_an_own_attack_are_stored(self, bucket, tmp_path, segments):
        settings = {
            "pool": ja.Pool(8, 2, 10, kind="vulnerable", pilot_runs=8),
            "compute": tiny.compute(keep_trained=True),
            "attack": outside.centred,
        }
        report = tiny.audit(bucket, **settings)
        assert report == ja.load_report(bucket) == tiny.audit(tmp_path, **settings)
        tops = {name.split("/")[0] for name in buckets.contents(bucket)}
        assert tops >= {"pilot", "trained", "guesses"}
        segments.epochs.clear()
        tiny.audit(bucket, methods={"short": ja.finetune(epochs=1)}, **settings)
        assert segments.epochs == {1: tiny.CHUNKS}

    def test_pools_have_a_folder_each(self, bucket):
        pools = PoolsManifest(pools=("a", "b"), confidence=0.9)
        report = execute_pools(
            pools, bucket, lambda pool: tiny.audit(f"{bucket}/{pool}", confidence=pools.each)
        )
        assert report == ja.load_report(bucket)
        assert buckets.contents(bucket).keys() >= {"report.html", "a/split.npz", "b/split.npz"}

    def test_a_program_resumes_unless_its_code_changed(self, bucket):
        def audit(scale):
            def program(run):
                return scale * np.isin(run.score, run.train)

            settings = {"examples": 80, "runs": ja.Runs(8, 4), "progress": False}
            return ja.audit_program({"mine": program}, out=bucket, **settings)

        assert audit(1) == audit(1) == ja.load_report(bucket)
        assert "code.json" in buckets.contents(bucket)
        with pytest.raises(ja.InputError, match="its code or a value that it uses differs"):
            audit(2)

    def test_analyze_report_and_power_read_and_write_buckets(self, bucket, jaxaudit, tmp_path):
        np.savez("scores.npz", **dict(zip(["scores", "signs"], made_up.leaky(), strict=True)))
        audit, copy = f"{bucket}/an audit é", f"{bucket}/copy"
        assert jaxaudit("analyze", "scores.npz", "--calibration-runs", 24, "--out", audit)[0] == 0
        status, out, _ = jaxaudit("report", audit, "--json", "--out", copy)
        assert (status, out.encode()) == (0, buckets.contents(copy)["report.json"])
        assert jaxaudit("power", audit, "--out", copy)[0] == 0
        assert "power.html" in buckets.contents(copy)
        (locate(copy) / "report.csv").write(b"mine")
        assert_one_line(jaxaudit("report", audit, "--out", copy), 2, "csv would be replaced")
        assert [path.name for path in tmp_path.iterdir()] == ["scores.npz"]

    def test_a_damaged_chunk_is_named(self, bucket):
        tiny.audit(bucket)
        chunk = locate(bucket).glob("scores/*/*")[0]
        chunk.write(chunk.read()[:-50])
        with pytest.raises(ja.InputError, match=f"{chunk} is damaged"):
            ja.load_report(bucket)

    def test_shards_that_start_together_lose_no_look(self, bucket, reference):
        first, together = Folder.open(reference).manifest, threading.Barrier(4, timeout=60)

        def start(index):
            request = first.changed(runs=ja.Runs(6, 5 + index), looks=[])
            with Folder.writing(bucket, request, {}, Shard(index, 4)) as folder:
                together.wait()
                assert all(folder.was_claimed(Shard(other, 4)) for other in range(4))
                together.wait()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(start, range(4)))
        looks = Folder.open(bucket).manifest.looks
        assert sorted(look.setting.runs.evaluation for look in looks) == [5, 6, 7, 8]

    def test_a_checkpoint_without_its_index_is_absent_and_is_tidied(self, bucket):
        Snapshots(bucket, KEY).save(RUNS, 1, STATE, keep=True)
        Snapshots(bucket, KEY).save(RUNS, 2, STATE, keep=False)
        locate(bucket).glob("checkpoints/*/*/index.json")[0].remove()
        snapshots.tidy(locate(bucket), lambda: False)
        assert {name.split("/")[0] for name in buckets.contents(bucket)} == {"trained"}
        assert Snapshots(bucket, KEY).position(RUNS[0]) == 1

    def test_a_large_checkpoint_is_whole_though_the_server_dies_under_it(self, bucket, minio):
        state = [np.random.default_rng(0).integers(256, size=(6, 2**24), dtype=np.uint8)]
        with ThreadPoolExecutor(1) as pool:
            saving = pool.submit(Snapshots(bucket, KEY).save, RUNS, 1, state, keep=False)
            buckets.wait_until(lambda: any(minio.home.glob("data/.minio.sys/multipart/*/*/*")))
            minio.stop()
            time.sleep(2)
            was_cut_short = not saving.done()
            minio.start()
            saving.result()
        assert was_cut_short
        np.testing.assert_array_equal(Snapshots(bucket, KEY).load(RUNS)[0], state[0])
