"""Requests to S3 or Google Cloud Storage, which wait out an outage and fail in one line."""

import logging
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jaxaudit.errors import AuditError, InputError

Answer = TypeVar("Answer")

SCHEMES = ("s3", "gs")
OUTAGE_SECONDS = 15 * 60.0
FIRST_CONTACT_SECONDS = 60.0  # Shorter, as the address may simply be wrong.
_QUIET_SECONDS = 10.0
_LONGEST_PAUSE = 2.0  # A lease must be renewed soon after an outage, before it looks abandoned.
_KEYS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (~/.aws is not read)",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
}
_ENDPOINTS = {
    "s3": ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
}
# With none of these, the library asks the metadata service of EC2.
_AWS_SOURCES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY", "AWS_CONTAINER_CRED", "AWS_SKIP_SIGNATURE")
_METADATA = re.compile(r"Error performing \w+ \S+/(latest/api/token|computeMetadata/)")
_BUSY_STATUSES = (408, 409, 412, 429)  # After 409 or 412, `swap` looks at the file again.
_BUSY_CODES = ("RequestTimeout", "NoSuchUpload")

_log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    """All that is kept of an error. Its text may quote a key, a token or a signed request."""

    status: int | None = None
    code: str | None = None
    is_absent: bool = False
    is_unanswered: bool = False
    lacks_keys: bool = False

    @classmethod
    def of(cls, error: Exception) -> "_Failure":
        text = str(error)
        status = re.search(r"status code: (\d{3})", text)
        code = re.search(r"<Code>([A-Za-z]+)</Code>", text)
        return cls(
            int(status[1]) if status else 301 if "Received redirect" in text else None,
            code[1] if code else None,
            isinstance(error, FileNotFoundError) and (not code or code[1] == "NoSuchKey"),
            "HTTP error" in text,
            bool(_METADATA.search(text)),
        )

    @property
    def may_pass(self) -> bool:
        if self.status is None:
            return self.is_unanswered
        is_busy = self.status in _BUSY_STATUSES or self.code in _BUSY_CODES
        return is_busy or (self.status >= 500 and self.status != 501)

    def __str__(self) -> str:
        if self.status:
            return " ".join(filter(None, [str(self.status), self.code]))
        return "no answer" if self.is_unanswered else "an answer that could not be understood"


class Client:
    """One bucket, with the credentials that the environment gives. Threads may share it."""

    def __init__(self, scheme: str, bucket: str, folder: str):
        """Raises `InputError` unless `folder` can be listed."""
        self.url, self._scheme = f"{scheme}://{bucket}", scheme
        self._store = _open(scheme, bucket)
        self._has_answered = False
        self._warned_of: float | None = None  # The start of the last outage that was told.
        self._failing_since: float | None = None
        self.ask(lambda store: next(iter(store.list(folder, chunk_size=1)), None))

    def ask(self, request: Callable[[Any], Answer], *, must_exist: bool = False) -> Answer | None:
        """Returns `request(store)`, or None for an absent object. It may call that many times."""
        from obstore.exceptions import BaseError

        since = None
        while True:
            try:
                answer: Answer | None = request(self._store)
                break
            except (BaseError, FileNotFoundError) as error:
                failure = _Failure.of(error)
            if failure.is_absent and not must_exist:
                answer = None
                break
            # Counted from any thread's failure, so that cleaning up does not wait all over again.
            since = self._failing_since = since or self._failing_since or time.monotonic()
            self._pause(failure, since)
        self._has_answered, self._failing_since = True, None
        return answer

    def _pause(self, failure: _Failure, since: float) -> None:
        if not failure.may_pass or (failure.lacks_keys and not self._has_answered):
            self._failing_since = None
            raise (AuditError if self._has_answered else InputError)(self._refusal(failure))
        waited = time.monotonic() - since
        patience = OUTAGE_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS
        if waited >= patience:
            raise AuditError(
                f"{self.url} has been out of reach for {waited:.0f} s ({failure}); check the "
                f"network and any {_ENDPOINTS[self._scheme][0]}, and the same command goes on"
            )
        if waited >= _QUIET_SECONDS and self._has_answered and self._warned_of != since:
            self._warned_of = since
            _log.warning("%s is out of reach (%s); trying for %.0f s", self.url, failure, patience)
        time.sleep(min(_LONGEST_PAUSE, 0.1 + waited) * random.SystemRandom().uniform(0.5, 1))

    def _refusal(self, failure: _Failure) -> str:
        if failure.lacks_keys:
            return _no_keys(self._scheme)
        if failure.code == "NoSuchBucket":
            return f"the bucket {self.url} does not exist; check its name, or create it"
        if failure.status == 301 or failure.code == "AuthorizationHeaderMalformed":
            return f"{self.url} is in another region ({failure}); set AWS_REGION to the bucket's"
        if failure.code == "RequestTimeTooSkewed":
            return f"{self.url} refused a request ({failure}); set this host's clock"
        if failure.status in (401, 403) or "Token" in (failure.code or ""):
            return (
                f"{self.url} refused the credentials ({failure}); they must allow listing, "
                f"reading, writing and deleting there, so check {_KEYS[self._scheme]}"
            )
        return f"{self.url} refused a request ({failure}); check the endpoint and the credentials"


def _open(scheme: str, bucket: str) -> Any:
    from obstore.exceptions import BaseError
    from obstore.store import GCSStore, S3Store

    if scheme == "s3" and _has_no_source_of_keys():
        raise InputError(_no_keys(scheme))
    # A large download may take any time, as long as it moves.
    options: Any = {"timeout": "1day", "read_timeout": "2min"}
    if any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS[scheme]):
        options["allow_http"] = True
    try:
        # Its own retries save a large upload from one lost part. Ctrl-C cannot end them.
        return (S3Store if scheme == "s3" else GCSStore)(
            bucket, client_options=options, retry_config={"max_retries": 2}
        )
    except BaseError:
        pass  # Not even a traceback may show the error, which can quote a file of keys.
    raise InputError(
        f"the settings for {scheme}:// are incomplete or unreadable; check {_KEYS[scheme]}"
    )


def _has_no_source_of_keys() -> bool:
    """AWS's own tools obey AWS_EC2_METADATA_DISABLED, and the library does not."""
    is_off = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return is_off and not any(name.startswith(_AWS_SOURCES) for name in os.environ)


def _no_keys(scheme: str) -> str:
    return f"no credentials were found for {scheme}://; set {_KEYS[scheme]}"
