// Package dropcopy keeps a file with each of a market's trades exactly once, however often it is killed.
//
// It is a consumer, and commits only what it has synced. So after a crash the cluster sends some trades again,
// and it compares those with the lines that it has.
package dropcopy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// commitEvery bounds the syncs, and how much is sent again after a crash.
const commitEvery = 100 * time.Millisecond

// Config describes a drop copy.
type Config struct {
	Market market.Name
	// Name is the consumer's.
	Name string
	// File gets a line for each trade.
	File   string
	Report func(market.Event)
}

// Run returns nil once the trades are stopped and the file has them all. It waits out an outage of any length.
// Trades that the cluster loses are moved from the file to one whose name ends in LostSuffix.
func Run(ctx context.Context, c *client.Client, config Config) error {
	opened, copied, err := open(config.File)
	if err != nil {
		return err
	}
	defer opened.Close()
	file := &tradeFile{file: opened, out: bufio.NewWriter(opened), report: config.Report, copied: copied}
	if _, err := config.Market.Trades(ctx, c); err != nil {
		return err
	}
	for {
		err := consume(ctx, c, config, file)
		from, lost := market.LostFrom(err)
		if !lost {
			return err
		}
		from = min(from, file.copied)
		if err := file.expect(from); err != nil {
			return err
		}
		if err := errors.Join(file.setAsideRest(), file.sync()); err != nil {
			return err
		}
		if _, err := c.SetConsumer(ctx, config.Market.TradesChannel(), config.Name, from); err != nil {
			return err
		}
	}
}

// consume copies trades from the consumer's cursor on.
func consume(ctx context.Context, c *client.Client, config Config, file *tradeFile) error {
	trades, err := c.Consume(ctx, config.Market.TradesChannel(), config.Name, client.ConsumeOptions{Follow: true})
	if err != nil {
		return err
	}
	defer trades.Close()
	committed := trades.Cursor().Position
	if committed > file.copied {
		return fmt.Errorf("%s has %d trades, but %q has committed %d; give it its own file, or move it back with "+
			"\"clusterctl consumer set\"", config.File, file.copied, config.Name, committed)
	}
	if err := file.expect(committed); err != nil {
		return err
	}
	config.Report(market.Event{What: market.Started, At: uint64(committed)})

	for {
		err := copyFor(ctx, trades, file)
		closed := errors.Is(err, io.EOF)
		if err != nil && !closed && !market.Outage(err) {
			return err
		}
		for trades.Cursor().Position > committed {
			if err := file.sync(); err != nil {
				return err
			}
			if err := trades.Commit(ctx); market.Outage(err) {
				config.Report(market.Event{What: market.Warning, Detail: err.Error()})
				continue
			} else if err != nil {
				return err
			}
			committed = trades.Cursor().Position
		}
		if closed {
			if err := errors.Join(file.setAsideRest(), file.sync()); err != nil {
				return err
			}
			config.Report(market.Event{What: market.Finished, At: uint64(file.copied)})
			return nil
		}
	}
}

// copyFor writes trades until the next commit is due. It waits for the first one without a limit, since ending that
// wait would also end a slow move to another member or site.
func copyFor(ctx context.Context, trades *client.Consumer, file *tradeFile) error {
	first, err := trades.Next(ctx)
	if err != nil {
		return err
	}
	if err := file.add(first.Data); err != nil {
		return err
	}
	due, cancel := context.WithTimeout(ctx, commitEvery)
	defer cancel()
	for due.Err() == nil {
		trade, err := trades.Next(due)
		if err == nil {
			err = file.add(trade.Data)
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return ctx.Err()
}

// open locks the file, cuts off a line that a crash has left unfinished, and says how many trades are left.
func open(path string) (_ *os.File, copied client.Position, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, 0, errors.Join(fmt.Errorf("another process has %s; stop it first: %w", path, err), file.Close())
	}
	copied, whole, err := lastTrade(file)
	if err == nil {
		err = file.Truncate(whole)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, copied, nil
}

// lastTrade returns the number after that of the last whole line, and where that line ends.
func lastTrade(file *os.File) (next client.Position, end int64, err error) {
	const twoLines = 1024
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, 0, err
	}
	from := max(size-twoLines, 0)
	tail := make([]byte, size-from)
	if _, err := file.ReadAt(tail, from); err != nil {
		return 0, 0, err
	}
	lines := tail[:bytes.LastIndexByte(tail, '\n')+1]
	if len(lines) == 0 && from == 0 && (size == 0 || tail[0] == '0') {
		return 0, 0, nil // at most a part of trade 0
	}
	last := lines[bytes.LastIndexByte(bytes.TrimSuffix(lines, []byte("\n")), '\n')+1:]
	written, _, _ := bytes.Cut(last, []byte(","))
	number, err := strconv.ParseUint(string(written), 10, 63)
	if err != nil {
		return 0, 0, fmt.Errorf("%s does not end in a trade; give a drop copy's file, or a new one", file.Name())
	}
	return client.Position(number) + 1, from + int64(len(lines)), nil
}
