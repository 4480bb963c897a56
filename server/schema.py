"""The tables of a station, as numbered migrations. Times are Unix seconds; see docs/architecture.md."""

MIGRATIONS = [
    """
    -- What arrived. A stream is one device's store.
    CREATE TABLE streams (
        id INTEGER PRIMARY KEY, device TEXT NOT NULL, epoch TEXT NOT NULL, UNIQUE (device, epoch)
    );
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY, stream INTEGER NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL,
        key TEXT NOT NULL, body TEXT NOT NULL, parts INTEGER NOT NULL,
        valid INTEGER NOT NULL, -- a record, and one that could be read
        data BLOB, UNIQUE (stream, seq)
    );
    CREATE INDEX entries_by_key ON entries (kind, key) WHERE valid;
    CREATE TABLE set_aside (id INTEGER PRIMARY KEY, at REAL, device TEXT, cause TEXT, sample BLOB);
    CREATE TABLE devices (
        name TEXT PRIMARY KEY, last_seen REAL, next_hello_s REAL, skew_s REAL, health TEXT,
        revoked INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE boots (device TEXT, boot TEXT, started REAL NOT NULL, PRIMARY KEY (device, boot));

    -- What goes down. An empty device means every device.
    CREATE TABLE orders (
        seq INTEGER PRIMARY KEY, device TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL,
        body TEXT NOT NULL, data BLOB, UNIQUE (kind, key, device)
    );
    CREATE TABLE alerts (
        key TEXT PRIMARY KEY, at REAL NOT NULL, body TEXT NOT NULL, sent INTEGER NOT NULL DEFAULT 0
    );

    -- The newest records, and what the catalogue makes of them. Rows from devices point at their entry.
    CREATE TABLE media (
        key TEXT PRIMARY KEY, entry INTEGER NOT NULL, device TEXT NOT NULL, camera TEXT NOT NULL,
        path TEXT NOT NULL, encounter TEXT NOT NULL, taken TEXT, boot TEXT, uptime_s REAL,
        people INTEGER NOT NULL, failure TEXT,
        placed INTEGER NOT NULL DEFAULT 0, deployment TEXT, place TEXT, time REAL, utc_offset_s INTEGER,
        time_fault TEXT
    );
    CREATE INDEX media_by_camera ON media (device, camera, time);
    CREATE INDEX media_by_path ON media (path);
    CREATE INDEX media_to_place ON media (device, camera) WHERE NOT placed;
    CREATE TABLE sightings (
        key TEXT PRIMARY KEY, entry INTEGER NOT NULL, device TEXT NOT NULL, media TEXT NOT NULL,
        encounter TEXT NOT NULL,
        live INTEGER NOT NULL DEFAULT 0, place TEXT, time REAL, utc_offset_s INTEGER, event TEXT,
        score REAL, partial INTEGER, species TEXT, individual TEXT,
        decision TEXT NOT NULL DEFAULT 'unsure', probability REAL, reviewed INTEGER NOT NULL DEFAULT 0,
        flank TEXT, evidence TEXT -- JSON: candidates, and the probability of a new animal
    );
    CREATE INDEX sightings_by_media ON sightings (media);
    CREATE INDEX sightings_by_encounter ON sightings (encounter);
    CREATE INDEX sightings_by_time ON sightings (time) WHERE live;
    CREATE INDEX sightings_by_species ON sightings (species, time) WHERE live;
    CREATE INDEX sightings_by_individual ON sightings (individual, time) WHERE live;
    CREATE TABLE descriptions (
        sighting TEXT, view INTEGER, space TEXT NOT NULL, embedding BLOB NOT NULL,
        description BLOB NOT NULL, UNIQUE (sighting, view)
    );
    CREATE TRIGGER replaced_sighting AFTER UPDATE OF entry ON sightings
        BEGIN DELETE FROM descriptions WHERE sighting = new.key; END;
    CREATE TABLE comparisons (key TEXT PRIMARY KEY, evidence BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE species (id TEXT PRIMARY KEY, name TEXT NOT NULL, named INTEGER NOT NULL);
    CREATE TABLE individuals (
        id TEXT PRIMARY KEY, species TEXT, name TEXT, details TEXT, false_new REAL,
        sightings INTEGER NOT NULL DEFAULT 0, merged_into TEXT
    );

    -- What people decided. Nothing here is ever changed or deleted.
    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, who TEXT NOT NULL, kind TEXT NOT NULL,
        subject TEXT NOT NULL, other TEXT, value TEXT
    )
    """
]
