"""Assemble the Flask application."""

import hashlib
from datetime import timedelta

from flask import Flask, render_template, request
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from jinja2 import FileSystemLoader
from werkzeug.exceptions import HTTPException

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.families import SEVERITY_NAMES
from flowwarden.storage.errors import StoreError, StoreMissingError
from flowwarden.triage.devices import UnknownDeviceError
from flowwarden.triage.incidents import IncidentNotFoundError
from flowwarden.triage.report import TEMPLATE_DIRECTORY, TEMPLATE_FILTERS
from flowwarden.web import access, device_views, incident_views, overview
from flowwarden.web.context import WebSite, get_site
from flowwarden.web.paging import get_page_links

MAX_REQUEST_BYTES = 16 * 1024
_SESSION_LIFETIME = timedelta(days=30)


class _SessionInterface(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """The loopback port has no TLS."""
        return get_site().is_public_host(request.host)


def create_app(site: WebSite) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(
        SITE=site,
        SECRET_KEY=site.secret,
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
        PERMANENT_SESSION_LIFETIME=_SESSION_LIFETIME,
        # Cookies ignore the port, and one machine may serve several state directories.
        SESSION_COOKIE_NAME=f"flowwarden_{hashlib.sha256(site.secret.encode()).hexdigest()[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
    )
    app.session_interface = _SessionInterface()
    app.jinja_loader = FileSystemLoader([f"{app.root_path}/templates", TEMPLATE_DIRECTORY])
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= TEMPLATE_FILTERS
    app.jinja_env.globals["severities"] = SEVERITY_NAMES
    app.add_template_global(get_page_links)
    for module in (access, overview, incident_views, device_views):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(FlowwardenError, _show_error)
    app.register_error_handler(HTTPException, _show_http_error)
    return app


def _show_error(error: FlowwardenError) -> ResponseReturnValue:
    if isinstance(error, StoreMissingError):
        return render_template("empty.html")
    if isinstance(error, IncidentNotFoundError | UnknownDeviceError):
        title, status = "Not found", 404
    else:
        title, status = (
            ("The store is not available", 503) if isinstance(error, StoreError) else ("Not done", 400)
        )
    return render_template("error.html", title=title, message=str(error)), status


def _show_http_error(error: HTTPException) -> ResponseReturnValue:
    return render_template("error.html", title=error.name, message=error.description), error.code or 500
