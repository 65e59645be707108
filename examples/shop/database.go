package main

import (
	"cmp"
	"context"
	"database/sql"
	"os"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

const schema = `
CREATE TABLE IF NOT EXISTS customers (name TEXT PRIMARY KEY, events BIGINT NOT NULL DEFAULT 0, spent BIGINT NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, item TEXT NOT NULL, count BIGINT NOT NULL, status TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS payments (id BIGSERIAL PRIMARY KEY, customer TEXT NOT NULL, order_id TEXT NOT NULL, accepted BOOLEAN NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (id BIGSERIAL PRIMARY KEY, subject TEXT NOT NULL, msg_id TEXT NOT NULL, trace TEXT NOT NULL, data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS inbox (msg_id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS totals (customer TEXT, status TEXT, orders BIGINT NOT NULL, cents BIGINT NOT NULL, PRIMARY KEY (customer, status));
CREATE TABLE IF NOT EXISTS checkpoints (name TEXT PRIMARY KEY, data TEXT NOT NULL);
`

func usesPostgres() bool { return os.Getenv("DATABASE_URL") != "" }

func openDatabase() (*sql.DB, error) {
	driver, source := "pgx", os.Getenv("DATABASE_URL")
	if !usesPostgres() {
		driver = "sqlite"
		source = cmp.Or(os.Getenv("SQLITE_FILE"), "shop.db") + "?_txlock=immediate&_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db, nil
}

func (s *shop) createTables(ctx context.Context) error {
	statements := schema
	if !usesPostgres() {
		statements = strings.ReplaceAll(schema, "BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
	}
	_, err := s.db.ExecContext(ctx, statements)
	return err
}

// inTx commits if f succeeds.
func (s *shop) inTx(ctx context.Context, f func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // which fails after a commit
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// inCustomerTx is inTx that first locks a customer, whose events so enter the outbox in the order of their commits.
func (s *shop) inCustomerTx(ctx context.Context, customer string, f func(*sql.Tx) error) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO customers (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = $1`, customer)
		if err != nil {
			return err
		}
		return f(tx)
	})
}

// changes runs a statement, and reports whether it has changed a row.
func changes(ctx context.Context, tx *sql.Tx, statement string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
