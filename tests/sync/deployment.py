"""A trainer's directories, a real HTTP server and a sensor's state, driven through the command line."""

import hashlib
import io
import json
import shutil
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from flowwarden import cli
from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.cli.dispatch import dispatch_command
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden_trainer import cli as trainer_cli
from flowwarden_trainer.publishing.publisher import PublishRequest, publish_repository


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_command(package, *arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = dispatch_command("program", package.__name__, package.COMMANDS, list(map(str, arguments)))
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())


def make_bundle_files(version, files=None, recall=0.9, false_positive_rate=0.01, **manifest_overrides):
    """Return the built-in flow model and encoder with a new manifest. One model loads faster than two."""
    manifest = json.loads((DEFAULT_BUNDLE / "manifest.json").read_text())
    names = [name for name in manifest["files"] if not name.startswith("conversation-")]
    files = {name: (DEFAULT_BUNDLE / name).read_bytes() for name in names} | (files or {})
    manifest |= {
        "version": version,
        "models": {"flow": manifest["models"]["flow"]},
        "metrics": {"recall": recall, "false_positive_rate": false_positive_rate},
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    return files | {"manifest.json": json.dumps(manifest | manifest_overrides).encode()}


def get_active_version(state_dir):
    return load_bundle(get_active_bundle_path(state_dir)).manifest.version


class RepositoryHandler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        self.directory = self.server.directory
        return super().translate_path(path)

    def send_head(self):
        self.server.request_headers.append(self.headers)
        if not self.server.scripted_responses:
            return super().send_head()
        status, headers = self.server.scripted_responses.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return None

    def copyfile(self, source, output):
        self.server.served_paths.append(self.path)
        content = source.read()
        with suppress(ConnectionError):
            if self.server.body_writer and self.path.endswith(self.server.intercepted_file):
                self.server.body_writer(output, content)
            else:
                output.write(content)

    def send_header(self, keyword, value):
        if keyword != "Content-Length" or self.server.sends_content_length:
            super().send_header(keyword, value)

    def log_message(self, *_):
        pass


@contextmanager
def run_server(directory, server=None):
    """If `server.body_writer` is set, it writes the response body for `server.intercepted_file`."""
    with server or ThreadingHTTPServer(("127.0.0.1", 0), RepositoryHandler) as server:
        server.directory = str(directory)
        server.served_paths = []
        server.body_writer = None
        server.sends_content_length = True
        server.intercepted_file, server.shutdown_event = "flow-classifier.tflite", threading.Event()
        server.request_headers, server.scripted_responses = [], []
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()


class Deployment:
    def __init__(self, directory, server):
        self.directory, self.server = directory, server
        self.repository = directory / "repo"
        self.key_directory = directory / "keys"
        self.state_dir = directory / "state"
        self.url = "http://{}:{}".format(*server.server_address)

    def write_bundle(self, version, **overrides):
        directory = self.directory / version
        directory.mkdir(exist_ok=True)
        for name, content in make_bundle_files(version, **overrides).items():
            (directory / name).write_bytes(content)
        return directory

    def run_publish(self, *arguments):
        return run_command(trainer_cli, "publish", *arguments, "--keys", self.key_directory)

    def publish_bundle(self, version, *options, **overrides):
        return self.run_publish(self.write_bundle(version, **overrides), self.repository, *options)

    def publish_unchecked(self, files=None, days_ago=0, **options):
        """Publish without the release checks, as a defective or a newer trainer could."""
        request = PublishRequest(
            repository_directory=self.repository,
            key_directory=self.key_directory,
            bundle_files=files,
            force=True,
            **options,
        )
        publish_repository(request, datetime.now(UTC) - timedelta(days_ago))

    def run_sync(self, *arguments):
        return run_command(cli, "sync", *arguments, "--state-dir", self.state_dir)

    def run_initial_sync(self, *options):
        return self.run_sync(self.url, "--trust", self.repository / "root.json", *options)

    def run_models(self, *arguments):
        return run_command(cli, "models", *arguments, "--state-dir", self.state_dir)

    def deploy_bundles(self, *versions):
        for version in versions:
            assert self.publish_bundle(version).status == 0
            result = self.run_sync() if self.state_dir.exists() else self.run_initial_sync()
            assert result.status == 0, result.stderr

    def copy_repository(self, name="copy"):
        return shutil.copytree(self.repository, self.directory / name)

    @property
    def active_version(self):
        return get_active_version(self.state_dir)
