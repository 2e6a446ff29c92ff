"""Incidents, their changes, and mutes. Times are wall times in microseconds."""

STATEMENTS = (
    # Only what queries filter on, so that a scan of the whole table stays quick.
    # `id` is EVE's `flow_id`, `severity` the worst so far, and the three keys are an `IncidentScope`.
    # `logged_severity` is that of the incident's latest row in `incident_changes`.
    """CREATE TABLE incidents (
        id INTEGER PRIMARY KEY,
        signature_offset INTEGER NOT NULL,
        family TEXT NOT NULL,
        severity INTEGER NOT NULL,
        first_seen_us INTEGER NOT NULL,
        last_seen_us INTEGER NOT NULL,
        device_id TEXT,
        mac TEXT,
        domain TEXT,
        source_key TEXT NOT NULL,
        destination_key TEXT NOT NULL,
        service_key TEXT NOT NULL,
        is_acknowledged INTEGER NOT NULL DEFAULT 0,
        label TEXT,
        mute_id INTEGER,
        logged_severity INTEGER
    ) STRICT""",
    "CREATE INDEX incidents_by_time ON incidents (last_seen_us)",
    # Covers the totals and the timeline, which then need no sort.
    """CREATE INDEX incidents_by_kind
        ON incidents (severity, family, first_seen_us, last_seen_us, mute_id, is_acknowledged)""",
    "CREATE INDEX incidents_by_device ON incidents (device_id)",
    # `record` is an `IncidentSnapshot` in compressed JSON, without its `resume_state`.
    "CREATE TABLE incident_snapshots (id INTEGER PRIMARY KEY, record BLOB NOT NULL) STRICT",
    """CREATE TABLE incident_resume_states (
        id INTEGER PRIMARY KEY,
        closing_time_us INTEGER NOT NULL,
        state BLOB NOT NULL
    ) STRICT""",
    # `address` has 16 bytes, so that a network is a range.
    """CREATE TABLE incident_addresses (
        incident_id INTEGER NOT NULL,
        address BLOB NOT NULL,
        PRIMARY KEY (incident_id, address)
    ) STRICT, WITHOUT ROWID""",
    "CREATE INDEX incident_addresses_by_address ON incident_addresses (address)",
    """CREATE TRIGGER delete_incident_details AFTER DELETE ON incidents BEGIN
        DELETE FROM incident_snapshots WHERE id = old.id;
        DELETE FROM incident_resume_states WHERE id = old.id;
        DELETE FROM incident_addresses WHERE incident_id = old.id;
    END""",
    """CREATE TABLE incident_changes (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        incident_id INTEGER NOT NULL,
        kind TEXT NOT NULL,
        severity INTEGER NOT NULL,
        time_us INTEGER NOT NULL
    ) STRICT""",
    # The columns of `Mute`, in its order.
    """CREATE TABLE mutes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        signature_offset INTEGER,
        source_key TEXT NOT NULL,
        destination_key TEXT NOT NULL,
        service_key TEXT NOT NULL,
        severity_limit INTEGER NOT NULL,
        title TEXT NOT NULL,
        incident_id INTEGER NOT NULL,
        created_us INTEGER NOT NULL,
        expires_us INTEGER,
        reason TEXT NOT NULL,
        is_accepted INTEGER NOT NULL,
        hit_count INTEGER NOT NULL,
        last_hit_us INTEGER
    ) STRICT""",
    "CREATE INDEX mutes_by_endpoints ON mutes (source_key, destination_key)",
    # Late snapshots and old log lines still have the id of a merged device.
    "CREATE TABLE device_aliases (merged_id TEXT PRIMARY KEY, device_id TEXT NOT NULL) STRICT",
    """CREATE TRIGGER follow_device_merge AFTER INSERT ON device_aliases BEGIN
        UPDATE incidents SET
            device_id = new.device_id,
            source_key = iif(source_key = 'device:' || new.merged_id, 'device:' || new.device_id, source_key)
        WHERE device_id = new.merged_id;
        UPDATE incidents SET destination_key = 'device:' || new.device_id
        WHERE destination_key = 'device:' || new.merged_id;
        UPDATE mutes SET source_key = 'device:' || new.device_id
        WHERE source_key = 'device:' || new.merged_id;
        UPDATE mutes SET destination_key = 'device:' || new.device_id
        WHERE destination_key = 'device:' || new.merged_id;
    END""",
)
