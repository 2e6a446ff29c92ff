"""Benign clients that send many similar requests: uploads, galleries and long HTTP connections."""

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import PASSWORD, RUN_DIRECTORY, SERVER_NAME, USERNAME
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.servers import ssh_ftp
from flowwarden_trainer.lab.servers.web import DOCUMENT_ROOT, VALID_AUTHORIZATION, start_website
from flowwarden_trainer.lab.workloads.web import HttpClient

UPLOAD_DIRECTORY = RUN_DIRECTORY / "upload"
THUMBNAIL_COUNT = 300


def upload_backup(context: ScenarioContext) -> None:
    """Upload large archives at a limited rate, by HTTP PUT or scp."""
    rng, archive_path = context.rng, RUN_DIRECTORY / "archive"
    archive_path.write_bytes(rng.randbytes(rng.draw_log_int(100_000, 3_000_000)))
    kilobytes_per_second = rng.draw_log_int(30, 5000)
    if rng.draw_bool(0.65):
        url = start_website(context, tls_probability=0.5).url
        command = (
            f"curl -fksS -o /dev/null --limit-rate {kilobytes_per_second}k -T {archive_path} {url}/upload"
        )
    else:
        config_path = ssh_ftp.write_ssh_client_config(rng, ssh_ftp.start_openssh(context), password=None)
        command = f"scp -q -F {config_path} -l {8 * kilobytes_per_second} {archive_path} {SERVER_NAME}:"
    for _ in context.generate_ticks(rng.draw_log_uniform(0.05, 3)):
        run_command(command)


def upload_files(context: ScenarioContext) -> None:
    """Upload many small files or equal chunks by HTTP PUT or POST."""
    rng, keep_alive = context.rng, context.rng.draw_bool(0.5)
    site = start_website(context, tls_probability=0.5, is_persistent=keep_alive)
    median_size, size_sigma = rng.draw_log_uniform(200, 20_000), rng.draw_choice(0, 0.1, 0.5, 1.1)
    method, interval = rng.draw_choice("PUT", "POST"), rng.draw_log_uniform(0.01, 2)

    def send_files(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site, keep_alive)
        client.headers.update(headers)
        for _ in worker.generate_ticks(interval):
            body = bytes(1 + int(median_size * worker.rng.lognormvariate(0, size_sigma)))
            client.send_request(f"/upload?{worker.rng.draw_string(5, 40)}", body, method=method)
        client.close()

    headers = HttpClient(context, site, keep_alive).headers
    context.run_workers(rng.draw_choice(1, 1, 2, 4, 8), send_files)


def sync_directory(context: ScenarioContext) -> None:
    """Copy a directory of small files to the server, by lftp or by scp over SFTP."""
    rng = context.rng
    ssh_ftp.write_random_files(rng, UPLOAD_DIRECTORY, rng.draw_log_int(40, 200))
    if rng.draw_bool(0.5):
        target = f"-p {ssh_ftp.start_ftp_server(context)} -u {USERNAME},{PASSWORD} {SERVER_NAME}"
        mirror = (
            f"mirror -R --transfer-all --no-perms -P {rng.draw_choice(1, 1, 2, 4)} {UPLOAD_DIRECTORY} copy"
        )
        command = f"lftp -e '{mirror}; quit' {target}"
    else:
        config_path = ssh_ftp.write_ssh_client_config(rng, ssh_ftp.start_openssh(context), password=None)
        command = f"scp -qr -F {config_path} {UPLOAD_DIRECTORY} {SERVER_NAME}:"
    for _ in context.generate_ticks(rng.draw_log_uniform(1, 15)):
        run_command(command)


def view_gallery(context: ScenarioContext, keep_alive: bool) -> None:
    """Load pages of thumbnails of similar size, all of which exist."""
    rng = context.rng
    site = start_website(context, tls_probability=0.4, embedded_probability=0.15, is_persistent=keep_alive)
    median_size, size_sigma = rng.draw_log_uniform(600, 12_000), rng.draw_choice(0.05, 0.2, 0.4)
    (DOCUMENT_ROOT / "thumbnails").mkdir()
    for index in range(THUMBNAIL_COUNT):
        size = int(median_size * rng.lognormvariate(0, size_sigma))
        (DOCUMENT_ROOT / "thumbnails" / str(index)).write_bytes(bytes(size))
    user_agent, worker_count = rng.draw_string(60, 900), rng.draw_choice(1, 2, 6, 6, 8)
    page_size = rng.draw_log_int(40, THUMBNAIL_COUNT)

    def fetch_thumbnails(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site, keep_alive)
        client.headers["User-Agent"] = user_agent
        for index in worker.rng.sample(range(THUMBNAIL_COUNT), page_size // worker_count):
            client.send_request(f"/thumbnails/{index}")
        client.close()

    for _ in context.generate_ticks(rng.draw_log_uniform(1, 10)):
        context.run_workers(worker_count, fetch_thumbnails)


def hold_http_connection(context: ScenarioContext) -> None:
    """Send authenticated API requests in one connection: with an argument of fixed or varied length."""
    rng, site = context.rng, start_website(context, is_persistent=True)
    client = HttpClient(context, site)
    client.headers["Authorization"] = VALID_AUTHORIZATION
    path, uses_post = rng.draw_choice("/api", "/private"), rng.draw_bool(0.4)
    min_length = rng.draw_log_int(1, 200)
    max_length = min_length * rng.draw_choice(1, 1, 10)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.02, 3)):
        argument = rng.draw_string(min_length, max_length)
        client.send_request(
            path if uses_post else f"{path}?{argument}", argument.encode() if uses_post else None
        )
    client.close()
