"""Devices, their profiles, the sensor's other state, commands for the daemon, and coverage."""

STATEMENTS = (
    # `record` is a `Device` in JSON, without the times. Those change often, so they have a compact table.
    "CREATE TABLE devices (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID",
    """CREATE TABLE device_times (
        id TEXT PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
        first_seen_us INTEGER NOT NULL,
        last_seen_us INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID""",
    # `record` is a `DeviceProfile` in compressed MessagePack. It is large, so it is written less often
    # than the next two tables, which hold its fastest-changing fields.
    """CREATE TABLE device_profiles (
        device_id TEXT PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
        record BLOB NOT NULL
    ) STRICT""",
    """CREATE TABLE device_learning (
        device_id TEXT PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
        remaining_us INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID""",
    # Ordered by time, so that the current hour of all devices shares a few pages.
    """CREATE TABLE device_traffic (
        start_us INTEGER NOT NULL,
        device_id TEXT NOT NULL,
        sent_bytes INTEGER NOT NULL,
        received_bytes INTEGER NOT NULL,
        PRIMARY KEY (start_us, device_id)
    ) STRICT, WITHOUT ROWID""",
    "CREATE TABLE domain_cache (id INTEGER PRIMARY KEY CHECK (id = 1), state BLOB NOT NULL) STRICT",
    "CREATE TABLE detector_state (name TEXT PRIMARY KEY, state BLOB NOT NULL) STRICT",
    """CREATE TABLE device_commands (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        action TEXT NOT NULL,
        device_id TEXT NOT NULL,
        argument TEXT
    ) STRICT""",
    # `failure` is NULL while the sensor was watching. It was stopped between the intervals.
    # `is_live` is false for a saved capture.
    """CREATE TABLE coverage (
        id INTEGER PRIMARY KEY,
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        failure TEXT,
        is_live INTEGER NOT NULL
    ) STRICT""",
    # The captures that `--save` has stored.
    "CREATE TABLE saved_captures (digest BLOB PRIMARY KEY) STRICT, WITHOUT ROWID",
)
