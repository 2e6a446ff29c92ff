"""Path scans, SQL injection, HTTP floods and slow HTTP attacks against the website."""

import math
import signal
import time

from flowwarden_trainer.lab.attacks.brute_force import write_wordlist
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import RUN_DIRECTORY
from flowwarden_trainer.lab.processes import run_command, start_process
from flowwarden_trainer.lab.servers.web import DOCUMENT_ROOT, FILE_COUNT, draw_user_agent, start_website


def scan_paths(context: ScenarioContext, tool: str) -> None:
    rng, url = context.rng, start_website(context).url
    wordlist = write_wordlist(rng, tuple(f"files/{n}" for n in range(rng.draw_log_int(1, FILE_COUNT))))
    thread_count, user_agent = rng.draw_log_int(1, 50), draw_user_agent(rng)
    close_option = rng.draw_optional(0.55, "-H 'Connection: close'")
    delay_ms = rng.draw_log_int(10, 1500) if rng.draw_bool(0.35) else 0
    commands = {
        "dirb": f"dirb {url}/ {wordlist} -S -r -w -a {user_agent} {f'-z {delay_ms}' if delay_ms else ''}",
        "gobuster": f"gobuster dir -q -z -k -u {url} -w {wordlist} -t {thread_count} -a {user_agent} "
        f"--delay {delay_ms}ms",
        "ffuf": f"ffuf -s -u {url}/FUZZ -w {wordlist} -t {thread_count} -H 'User-Agent: {user_agent}' "
        f"-p {delay_ms / 1000}",
    }
    run_command(f"{commands[tool]} {close_option}")


def run_sqlmap(context: ScenarioContext) -> None:
    rng, url = context.rng, start_website(context).url
    target = rng.draw_choice(f"-u {url}/api?id=1", f"-u {url}/api --data id=1")
    rate_options = f"--delay {rng.draw_choice(0, 0, 0.1, 0.5)} {rng.draw_optional(0.2, '--keep-alive')}"
    batch_options = f"--batch --ignore-stdin -v 0 --output-dir {RUN_DIRECTORY}/sqlmap"
    run_command(f"sqlmap {target} {batch_options} --level 3 -A {draw_user_agent(rng)} {rate_options}")


def send_http_flood(context: ScenarioContext, tool: str, is_persistent: bool = False) -> None:
    """With `is_persistent`, all requests use the same few connections."""
    rng = context.rng
    site = start_website(context, tls_probability=0.15, embedded_probability=0, is_persistent=is_persistent)
    url = site.url + rng.draw_choice("/", "/", "/health")
    header_option, keep_alive = (
        f"-H 'User-Agent: {draw_user_agent(rng)}'",
        rng.draw_bool(0.3) or is_persistent,
    )
    # Use enough concurrent connections to reach the request rate at this link's RTT.
    rate, latency = rng.draw_log_uniform(400, 2000), context.link.rtt_seconds * (6 if site.has_tls else 3)
    concurrency = min(400, max(rng.draw_log_int(8, 100), math.ceil(rate * latency)))
    if is_persistent:
        rate = rng.draw_log_uniform(250, 800)
        concurrency = max(rng.draw_log_int(2, 50), math.ceil(1.5 * rate * context.link.rtt_seconds))
    close_option = "" if keep_alive else "-H 'Connection: close'"
    commands = {
        "ab": f"ab -q -r -t 30 -c {concurrency} {'-k' if keep_alive else ''} {header_option} {url}",
        "wrk": f"wrk -t 1 -d 30 -c {concurrency} {header_option} {close_option} {url}",
        "hey": f"hey -z 30s -c {concurrency} -q {rate / concurrency:.2f} "
        f"-disable-keepalive={not keep_alive} {url}",
    }
    run_command(commands[tool])


def run_slowhttptest(context: ScenarioContext, mode: str) -> None:
    rng, url = context.rng, start_website(context, tls_probability=0.25, embedded_probability=0.2).url
    (DOCUMENT_ROOT / "large").write_bytes(bytes(2_000_000))
    slow_send_options = f"-i {rng.draw_log_int(4, 15)} -x {rng.draw_log_int(4, 64)}"
    window_size = rng.draw_log_int(16, 1024)
    options = {
        "headers": f"-H {slow_send_options} -u {url}/",
        "body": f"-B {slow_send_options} -s {rng.draw_log_int(4096, 100_000)} -u {url}/login",
        "read": f"-X -w {window_size} -y {2 * window_size} -n {rng.draw_log_int(2, 10)} "
        f"-z {rng.draw_log_int(8, 128)} -u {url}/large",
    }
    connection_count, rate = rng.draw_log_int(50, 400), rng.draw_log_int(10, 200)
    process = start_process(
        f"stdbuf -oL slowhttptest -c {connection_count} -r {rate} -l {rng.randint(50, 110)} {options[mode]}"
    )
    time.sleep(2 + connection_count / rate)
    # Once connected, slowhttptest busy-waits. Throttle it, or it would use a whole core.
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.09)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.003)
