package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/credbroker/credbroker/internal/retry"
)

const (
	heartbeatEvery = time.Second
	// pingTimeout is how long a server may take over an empty query, which waits for no lock and no disk.
	pingTimeout = 3 * time.Second

	readOnlyTransaction = "25006" // PostgreSQL's error code
	stateKey            = "credbroker"
)

// A failover replaces the connections to a PostgreSQL server that is no longer the
// primary. Such a server may have become read-only, or may have gone without closing them.
type failover struct {
	config *pgx.ConnConfig
	// epoch rises when the open connections must not be used again.
	epoch atomic.Int64
	open  sync.Map // maps each open *pgconn.PgConn to its socket

	stopHeartbeat context.CancelFunc
	heartbeat     sync.WaitGroup
}

func newFailover(ctx context.Context, config *pgx.ConnConfig) *failover {
	f := &failover{config: config}
	ctx, f.stopHeartbeat = context.WithCancel(context.WithoutCancel(ctx))
	f.heartbeat.Go(func() {
		for ctx.Err() == nil {
			f.watchServer(ctx)
			retry.Sleep(ctx, heartbeatEvery)
		}
	})
	return f
}

func (f *failover) stop() {
	f.stopHeartbeat()
	f.heartbeat.Wait()
}

// pool returns a pool whose connections follow a failover.
func (f *failover) pool(connections int) *sql.DB {
	config := f.config.Copy()
	keepOpen := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		if err.Code == readOnlyTransaction {
			f.epoch.Add(1)
		}
		return keepOpen(conn, err)
	}
	db := stdlib.OpenDB(*config,
		stdlib.OptionAfterConnect(f.track), stdlib.OptionShouldPing(noteIdle), stdlib.OptionResetSession(f.checkOut))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	db.SetConnMaxLifetime(10 * time.Minute) // New connections follow a host name that has moved.
	return db
}

// connState is what the pool's hooks know of a connection.
type connState struct {
	epoch   int64
	wasIdle bool
}

func stateOf(conn *pgx.Conn) *connState { return conn.PgConn().CustomData()[stateKey].(*connState) }

func (f *failover) track(_ context.Context, conn *pgx.Conn) error {
	pg := conn.PgConn()
	pg.CustomData()[stateKey] = &connState{epoch: f.epoch.Load()}
	f.open.Store(pg, pg.Conn())
	go func() {
		<-pg.CleanupDone()
		f.open.Delete(pg)
	}()
	return nil
}

// noteIdle records that a connection needs a ping, and leaves that to checkOut. The driver's own ping
// would wait for as long as the caller's context allows.
func noteIdle(_ context.Context, p stdlib.ShouldPingParams) bool {
	stateOf(p.Conn).wasIdle = p.IdleDuration > time.Second
	return false
}

// checkOut makes the pool take another connection if this one is of no use.
func (f *failover) checkOut(ctx context.Context, conn *pgx.Conn) error {
	state := stateOf(conn)
	if state.epoch != f.epoch.Load() {
		return driver.ErrBadConn
	}
	if state.wasIdle && ping(ctx, conn.PgConn()) != nil {
		return driver.ErrBadConn
	}
	return nil
}

// watchServer pings over a connection of its own, until that fails. If the server has gone
// silent, it closes all connections, or each would have to run into a timeout of its own.
func (f *failover) watchServer(ctx context.Context) {
	conn, err := pgconn.ConnectConfig(ctx, &f.config.Config)
	if err != nil {
		return // A failure to connect says nothing about the connections that are open.
	}
	defer conn.Close(ctx)
	epoch := f.epoch.Load()
	for err == nil && epoch == f.epoch.Load() {
		if !retry.Sleep(ctx, heartbeatEvery) {
			return
		}
		err = ping(ctx, conn)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return
	}
	f.epoch.Add(1)
	for _, socket := range f.open.Range {
		_ = socket.(net.Conn).Close() // It may be closed already.
	}
}

func ping(ctx context.Context, conn *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return conn.Ping(ctx)
}
