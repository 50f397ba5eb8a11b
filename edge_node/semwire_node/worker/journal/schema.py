"""The journal's tables."""

FORMAT_VERSION = 2
SNAPSHOT_COLUMNS = "(run TEXT, field TEXT, part TEXT, data BLOB NOT NULL, PRIMARY KEY (run, field, part))"
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS meta (identity TEXT NOT NULL, applied INTEGER NOT NULL, model TEXT NOT NULL)",
    # Every write until its state is stored, and input for as long as it is kept. Only input has a run and a field.
    """CREATE TABLE IF NOT EXISTS log (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT, field TEXT, type TEXT NOT NULL, frame BLOB NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS log_by_field ON log (run, field)",
    # The positions that each row of the log covers, if it is kept by position.
    """CREATE TABLE IF NOT EXISTS spans (
        run TEXT, field TEXT, type TEXT, stop INTEGER, id INTEGER, start INTEGER NOT NULL,
        PRIMARY KEY (run, field, type, stop, id)
    ) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS runs (run TEXT PRIMARY KEY, state BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS fields (run TEXT, field TEXT, record BLOB NOT NULL, PRIMARY KEY (run, field))",
    f"CREATE TABLE IF NOT EXISTS snapshots {SNAPSHOT_COLUMNS}",
    "CREATE TABLE IF NOT EXISTS writers (client TEXT PRIMARY KEY, state BLOB NOT NULL)",
    # The replies that said more than a bare Ack. Those that do not last go once the client's window has passed them.
    """CREATE TABLE IF NOT EXISTS replies (
        client TEXT, seq INTEGER, lasts INTEGER NOT NULL, reply BLOB NOT NULL, PRIMARY KEY (client, seq)
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS passing_replies ON replies (client, seq) WHERE NOT lasts",
)
