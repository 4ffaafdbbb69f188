# Shell functions that start and stop throwaway servers. Each server has its
# own folder, holding its data, its log and a file named `pid`.

set -E
PATH=$PATH:/usr/sbin

scratch_dir() {
    local dir
    dir=$(mktemp -d -t onceflow.XXXXXX)
    chmod 755 "$dir"
    echo "$dir"
}

# Below the ephemeral range, so that no client takes the port first.
free_port() {
    local port
    while :; do
        port=$((20000 + RANDOM % 10000))
        [ -z "$(ss -Htan "sport = :$port")" ] && break
    done
    echo "$port"
}

# wait_for LOG COMMAND...: up to a minute, then shows the log and fails.
wait_for() {
    local log=$1
    shift
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    tail -n 30 "$log" >&2
    return 1
}

# launch DIR COMMAND...
launch() {
    local dir=$1
    shift
    "$@" </dev/null >>"$dir/log" 2>&1 &
    echo $! >"$dir/pid"
    disown
}

# POSTGRES_BIN picks another build.
postgres_bin=${POSTGRES_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}

# PostgreSQL and PgBouncer refuse to run as root.
as_postgres=()
[ "$(id -u)" != 0 ] || as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups env -C /)

# postgres_dir DIR: makes a folder that they can write to.
postgres_dir() {
    mkdir -p "$1"
    [ "$(id -u)" != 0 ] || chown postgres "$1"
}

# start_postgres DIR PORT [OPTION...]
start_postgres() {
    local dir=$1 port=$2
    shift 2
    postgres_dir "$dir"
    [ -d "$dir/data" ] ||
        "${as_postgres[@]}" "$postgres_bin/initdb" -D "$dir/data" -U postgres -A trust -E UTF8 --locale C.UTF-8 --no-sync >"$dir/log"
    launch "$dir" "${as_postgres[@]}" "$postgres_bin/postgres" -D "$dir/data" -p "$port" -h 127.0.0.1 -k "$dir" \
        -c max_connections=300 -c shared_buffers=1GB -c max_wal_size=4GB "$@"
    wait_for "$dir/log" "$postgres_bin/pg_isready" -h 127.0.0.1 -p "$port"
}

# A primary acknowledges a commit only once its standby has it.
synchronous=(-c 'synchronous_standby_names=*' -c wal_keep_size=1GB)

# start_standby DIR PORT PRIMARY_PORT: a fresh copy of the primary, which follows it.
start_standby() {
    rm -rf "$1/data"
    postgres_dir "$1"
    "${as_postgres[@]}" "$postgres_bin/pg_basebackup" -D "$1/data" -h 127.0.0.1 -p "$3" -U postgres \
        --write-recovery-conf --checkpoint=fast --no-sync
    start_postgres "$1" "$2" "${synchronous[@]}"
}

# start_replicated_postgres DIR: a primary and its synchronous standby, each in DIR/PORT. Prints
# their ports, which DIR/roles also holds.
start_replicated_postgres() {
    local primary standby
    primary=$(free_port) && start_postgres "$1/$primary" "$primary" "${synchronous[@]}"
    standby=$(free_port) && start_standby "$1/$standby" "$standby" "$primary"
    echo "$primary $standby" | tee "$1/roles"
}

# fail_over DIR: kills the primary, promotes the standby, and gives that a standby of its own.
fail_over() {
    local old new
    read -r old new <"$1/roles"
    halt "$1/$old" QUIT
    "${as_postgres[@]}" "$postgres_bin/pg_ctl" promote --silent -D "$1/$new/data"
    start_standby "$1/$old" "$old" "$new"
    echo "$new $old" >"$1/roles"
}

# start_pgbouncer DIR PORT POSTGRES_PORT: in transaction mode, with the settings in docs/clusters.md.
start_pgbouncer() {
    postgres_dir "$1"
    printf '"%s" ""\n' postgres onceflow_test_tenant >"$1/users"
    cat >"$1/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=$3
[pgbouncer]
pool_mode = transaction
ignore_startup_parameters = extra_float_digits
listen_addr = 127.0.0.1
listen_port = $2
unix_socket_dir =
auth_type = trust
auth_file = $1/users
max_client_conn = 1000
; Hands each transaction another server connection, which shows any reliance on session state.
server_round_robin = 1
END
    launch "$1" "${as_postgres[@]}" pgbouncer "$1/pgbouncer.ini"
    wait_for "$1/log" "$postgres_bin/pg_isready" -h 127.0.0.1 -p "$2"
}

# start_mariadb DIR PORT [OPTION...]
start_mariadb() {
    local dir=$1 port=$2
    shift 2
    local own=(--no-defaults --datadir="$dir/data" --tmpdir="$dir")
    local client=(mariadb --no-defaults -h 127.0.0.1 -P "$port" -u root)
    mkdir -p "$dir"
    # Galera's state transfer does not work as root.
    if [ "$(id -u)" = 0 ]; then
        chown mysql "$dir"
        own+=(--user=mysql)
    fi
    [ -d "$dir/data" ] ||
        mariadb-install-db "${own[@]}" --auth-root-authentication-method=normal --skip-test-db >"$dir/log"
    launch "$dir" mariadbd "${own[@]}" --port="$port" --bind-address=127.0.0.1 --socket="$dir/socket" \
        --character-set-server=utf8mb4 --max-connections=300 \
        --innodb-buffer-pool-size=1G --innodb-log-file-size=512M "$@"
    wait_for "$dir/log" "${client[@]}" -e 'CREATE DATABASE IF NOT EXISTS onceflow' || exit
}

# start_redis DIR PORT [OPTION...]
start_redis() {
    local dir=$1 port=$2
    shift 2
    mkdir -p "$dir"
    launch "$dir" redis-server --port "$port" --bind 127.0.0.1 --dir "$dir" --save '' "$@"
    wait_for "$dir/log" redis-cli -p "$port" ping
}

# start_mysql DIR PORT. MYSQL_BIN holds mysqld and mysql.
start_mysql() {
    local dir=$1 port=$2 bin=${MYSQL_BIN:?set it to the folder that holds mysqld}
    local own=(--no-defaults --datadir="$dir/data" --tmpdir="$dir" --user="$(id -un)")
    mkdir -p "$dir"
    [ -d "$dir/data" ] || "$bin/mysqld" "${own[@]}" --initialize-insecure >"$dir/log" 2>&1
    launch "$dir" "$bin/mysqld" "${own[@]}" --port="$port" --bind-address=127.0.0.1 --socket="$dir/socket" \
        --mysqlx=OFF --character-set-server=utf8mb4 --max-connections=300 --innodb-buffer-pool-size=1G
    wait_for "$dir/log" "$bin/mysql" --no-defaults -h 127.0.0.1 -P "$port" -u root -e 'CREATE DATABASE IF NOT EXISTS onceflow'
}

# start_galera DIR: three MariaDB nodes in DIR/node1 to node3. Prints their ports.
start_galera() {
    local node port group peer= first=(--wsrep-new-cluster)
    for node in 1 2 3; do
        port=$(free_port) group=$(free_port)
        start_mariadb "$1/node$node" "$port" --binlog-format=ROW --innodb-autoinc-lock-mode=2 \
            --wsrep-on=ON --wsrep-provider=/usr/lib/galera/libgalera_smm.so \
            --wsrep-cluster-address="gcomm://$peer" --wsrep-node-address="127.0.0.1:$group" \
            --wsrep-sst-method=rsync --wsrep-sst-receive-address="127.0.0.1:$(free_port)" \
            --wsrep-provider-options="gmcast.listen_addr=tcp://127.0.0.1:$group;ist.recv_addr=127.0.0.1:$(free_port)" \
            --innodb-buffer-pool-size=512M --innodb-log-file-size=96M "${first[@]}"
        peer=${peer:-127.0.0.1:$group} first=()
        echo "$port"
    done
}

# halt DIR SIGNAL: signals a server, waits until it is gone, and forgets its process id.
halt() {
    local pid
    [ -f "$1/pid" ] || return 0
    pid=$(cat "$1/pid")
    rm "$1/pid"
    kill "-$2" "$pid" 2>/dev/null || return 0
    for _ in $(seq 600); do
        case $(ps -o stat= -p "$pid") in '' | Z*) return 0 ;; esac
        sleep 0.1
    done
}

# stop_all DIR: stops every server under DIR, and deletes it.
stop_all() {
    local server
    for server in "$1"/*/; do
        # Its data is about to go, so nothing needs saving.
        if [ -f "$server/data/PG_VERSION" ]; then halt "$server" QUIT; else halt "$server" KILL; fi
    done
    rm -rf "$1"
}
