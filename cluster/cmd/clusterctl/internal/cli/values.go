package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func parsePosition(written string) (client.Position, error) {
	position, err := parseWhole(written)
	if err != nil {
		return 0, fmt.Errorf("POS is %q: %w", written, err)
	}
	return client.Position(position), nil
}

func parseWhole(written string) (uint64, error) {
	n, err := strconv.ParseUint(written, 10, 64)
	if err != nil {
		return 0, errors.New("use a whole number from 0, in digits only")
	}
	return n, nil
}

// whole is a flag value that knows whether it was given. It is always decimal, where pflag's own
// would read 010 as eight.
type whole struct{ value *uint64 }

func (*whole) Type() string { return "N" }

func (w *whole) String() string {
	if w.value == nil {
		return ""
	}
	return strconv.FormatUint(*w.value, 10)
}

func (w *whole) Set(written string) error {
	n, err := parseWhole(written)
	w.value = &n
	return err
}

// syncFlag is a sync level that knows whether it was given.
type syncFlag struct {
	level client.SyncLevel
	given bool
}

func (*syncFlag) Type() string { return "LEVEL" }

func (s *syncFlag) String() string { return strconv.Itoa(int(s.level)) }

func (s *syncFlag) Set(written string) error {
	level, err := parseWhole(written)
	if err != nil || level > 2 {
		return errors.New("use 0 (page cache), 1 (fdatasync) or 2 (fsync)")
	}
	*s = syncFlag{client.SyncLevel(level), true}
	return nil
}
