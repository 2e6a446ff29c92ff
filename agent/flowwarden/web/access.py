"""What every request must pass: the Host check, the login and the CSRF token."""

import secrets
import time
from collections import deque

from flask import Blueprint, abort, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from flowwarden.web.context import get_site
from flowwarden.web.credentials import is_valid_credential

MAX_FAILURES, FAILURE_WINDOW_SECONDS = 5, 60
_MAX_RECORDED_FAILURES = 1000

blueprint = Blueprint("access", __name__)


class LoginLimiter:
    """Limits each client, so that one cannot lock the owner out. The server has one worker thread."""

    def __init__(self) -> None:
        self._failures: deque[tuple[float, str]] = deque(maxlen=_MAX_RECORDED_FAILURES)

    def is_blocked(self, client: str) -> bool:
        since = time.monotonic() - FAILURE_WINDOW_SECONDS
        return sum(each == client and failed_at > since for failed_at, each in self._failures) >= MAX_FAILURES

    def record_failure(self, client: str) -> None:
        self._failures.append((time.monotonic(), client))


_limiter = LoginLimiter()


@blueprint.before_app_request
def check_request() -> ResponseReturnValue | None:
    g.nonce = secrets.token_urlsafe(16)
    if not get_site().is_own_host(request.host):  # DNS rebinding
        return (
            "This host name is not allowed. Set web.lan_url or web.proxy_url.\n",
            400,
            {"Content-Type": "text/plain"},
        )
    if not session.get("is_logged_in") and request.endpoint != "access.log_in":
        return render_template("login.html"), 401
    if request.method == "POST" and not secrets.compare_digest(
        request.form.get("csrf_token", "").encode(), get_csrf_token().encode()
    ):
        abort(403, "The form has expired. Go back, reload the page, and try again.")
    return None


@blueprint.after_app_request
def add_security_headers(response: Response) -> Response:
    response.headers.update(
        {
            "Content-Security-Policy": f"default-src 'none'; style-src 'nonce-{g.nonce}'; img-src data:; "
            "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
    )
    return response


@blueprint.app_template_global()
def get_csrf_token() -> str:
    return str(session.setdefault("csrf_token", secrets.token_urlsafe(16)))


@blueprint.route("/login", methods=["GET", "POST"])
def log_in() -> ResponseReturnValue:
    if not (credential := request.values.get("token", "").strip()):
        return render_template("login.html")
    client = get_site().get_client_address(request)
    if _limiter.is_blocked(client):
        page = render_template("login.html", error="Too many attempts. Wait a minute.")
        return page, 429, {"Retry-After": str(FAILURE_WINDOW_SECONDS)}
    if not is_valid_credential(get_site().secret, credential):
        _limiter.record_failure(client)
        return render_template("login.html", error="The secret is wrong, or the link has expired."), 401
    session.clear()
    session["is_logged_in"] = session.permanent = True
    return redirect(url_for("overview.show_overview"), 303)


@blueprint.post("/logout")
def log_out() -> ResponseReturnValue:
    session.clear()
    return redirect(url_for("access.log_in"), 303)
