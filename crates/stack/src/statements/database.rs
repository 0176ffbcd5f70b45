//! The SQL and the client options for each kind of database.

use std::path::Path;

use corewise_host::process;

pub struct Database {
    pub name: &'static str,
    servers: &'static [&'static str],
    clients: &'static [&'static str],
    /// They make the client print each result at once as bare rows of tab-separated fields, and exit at an error.
    pub client_arguments: &'static [&'static str],
    /// A value for `sql_client`.
    pub example: &'static str,
    /// A shell line that runs the client in the server's container, with the variables of the official images.
    pub container_client: &'static str,
    /// What the server and the client need, as sentences: in a stack of processes, and in a container.
    pub requirements: &'static str,
    pub container_requirements: &'static str,
    /// It returns the reason why the server cannot collect statistics, or no row.
    pub unmet_requirement: &'static str,
    /// It returns a row for each setting that is off: the SQL that switches it on, and the SQL that restores it.
    pub switches: &'static str,
    /// It returns a row for each entry of the statistics, other than corewise's own: a key, the calls, the seconds, and
    /// the text in hexadecimal.
    pub totals: &'static str,
}

static DATABASES: [Database; 2] = [POSTGRESQL, MARIADB];

const POSTGRESQL: Database = Database {
    name: "PostgreSQL",
    servers: &["postgres", "postmaster"],
    clients: &["psql"],
    client_arguments: &[
        "--no-psqlrc",
        "--no-password",
        "--quiet",
        "--tuples-only",
        "--no-align",
        "--field-separator=\t",
        "--set=ON_ERROR_STOP=1",
    ],
    example: r#"["psql", "--host=SOCKET_FOLDER", "--username=SUPERUSER", "--dbname=postgres"]"#,
    container_client: r#"exec psql --username="${POSTGRES_USER:-${PGUSER:-postgres}}" --dbname=postgres "$@""#,
    requirements: "PostgreSQL 13 or later needs shared_preload_libraries = 'pg_stat_statements' in postgresql.conf, and \
                   sql_client must log in as a superuser without a prompt.",
    container_requirements: "Give its service the command 'postgres -c shared_preload_libraries=pg_stat_statements'. \
                             Its psql must log in as the superuser POSTGRES_USER without a password.",
    unmet_requirement: "
        SET client_min_messages = error;
        SELECT 'its user is not a superuser' WHERE current_setting('is_superuser') = 'off'
        UNION ALL SELECT 'pg_stat_statements is not loaded' WHERE current_setting('is_superuser') = 'on'
            AND NOT EXISTS (SELECT FROM pg_settings WHERE name = 'pg_stat_statements.track')
        UNION ALL SELECT name || ' is switched off on the command line, and not in postgresql.conf' FROM pg_settings
            WHERE source = 'command line'
            AND (name, setting) IN (('pg_stat_statements.track', 'none'), ('compute_query_id', 'off'));",
    switches: "
        SELECT format('ALTER SYSTEM SET %s = %L; SELECT pg_reload_conf();', name, wanted),
            CASE WHEN sourcefile LIKE '%postgresql.auto.conf' THEN format('ALTER SYSTEM SET %s = %L;', name, setting)
            ELSE format('ALTER SYSTEM RESET %s;', name) END || ' SELECT pg_reload_conf();'
        FROM pg_settings JOIN (VALUES
            ('compute_query_id', 'on'), ('pg_stat_statements.track', 'top'), ('pg_stat_statements.track_planning', 'on')
        ) AS needed (name, wanted) USING (name)
        WHERE setting IN ('none', 'off');
        SET pg_stat_statements.track = 'none';",
    // The rollback leaves the database without the extension, if it had none. Nested statements, which a server
    // with `track = all` lists, are part of their callers' time.
    totals: "
        BEGIN;
        CREATE EXTENSION IF NOT EXISTS pg_stat_statements;
        SELECT concat_ws('/', userid, dbid, queryid), calls, (total_plan_time + total_exec_time) / 1000,
            encode(convert_to(left(query, 8000), 'UTF8'), 'hex')
        FROM pg_stat_statements AS entry
        WHERE query IS NOT NULL AND to_jsonb(entry) ->> 'toplevel' IS DISTINCT FROM 'false';
        ROLLBACK;",
};

const MARIADB: Database = Database {
    name: "MariaDB or MySQL",
    servers: &["mariadbd", "mysqld"],
    clients: &["mariadb", "mysql"],
    client_arguments: &["--batch", "--skip-column-names", "--unbuffered"],
    example: r#"["mariadb", "--no-defaults", "--socket=SOCKET", "--user=root"]"#,
    container_client: r#"export MYSQL_PWD="${MARIADB_ROOT_PASSWORD:-$MYSQL_ROOT_PASSWORD}"
        exec "$(command -v mariadb || command -v mysql)" --user=root "$@""#,
    requirements: "The server must start with --performance-schema=ON, and sql_client must log in without a prompt as \
                   a user who may read and update performance_schema.",
    container_requirements: "Add --performance-schema=ON to its service's command. Its client must log in as root \
                             with MARIADB_ROOT_PASSWORD or MYSQL_ROOT_PASSWORD.",
    unmet_requirement: "SELECT 'performance_schema is off' FROM DUAL WHERE NOT @@performance_schema;",
    switches: "
        SELECT CONCAT('UPDATE performance_schema.setup_consumers SET ENABLED = ''YES'' WHERE NAME = ''', NAME, ''';'),
            CONCAT('UPDATE performance_schema.setup_consumers SET ENABLED = ''NO'' WHERE NAME = ''', NAME, ''';')
        FROM performance_schema.setup_consumers
        WHERE NAME IN ('global_instrumentation', 'thread_instrumentation', 'statements_digest') AND ENABLED = 'NO';
        UPDATE performance_schema.threads SET INSTRUMENTED = 'NO' WHERE PROCESSLIST_ID = CONNECTION_ID();",
    // Timers count picoseconds. The row without a digest holds what did not fit in the table. MariaDB makes no digest
    // for the execution of a prepared statement.
    totals: "
        SELECT CONCAT_WS('/', HEX(SCHEMA_NAME), DIGEST), COUNT_STAR, SUM_TIMER_WAIT / 1e12,
            HEX(IFNULL(DIGEST_TEXT, '(other statements)'))
        FROM performance_schema.events_statements_summary_by_digest
        UNION ALL SELECT EVENT_NAME, COUNT_STAR, SUM_TIMER_WAIT / 1e12, HEX('(prepared statements)')
        FROM performance_schema.events_statements_summary_global_by_event_name
        WHERE EVENT_NAME = 'statement/com/Execute' AND VERSION() LIKE '%MariaDB%';",
};

impl Database {
    /// The database whose server is among these processes.
    pub fn running_in(pids: &[i32]) -> Option<&'static Self> {
        let mut names = pids.iter().filter_map(|&pid| process::name(pid));
        names.find_map(|name| DATABASES.iter().find(|database| database.servers.contains(&name.as_str())))
    }

    /// The database whose client a command runs, directly or through another program such as `setpriv`.
    pub fn by_client(command: &[String]) -> Option<&'static Self> {
        let mut names = command.iter().filter_map(|word| Path::new(word).file_name()?.to_str());
        names.find_map(|name| DATABASES.iter().find(|database| database.clients.contains(&name)))
    }
}
