package dropcopy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// LostSuffix ends the name of the file that gets the trades which were copied and then lost by the cluster.
const LostSuffix = ".lost"

// tradeFile has a line for each trade, from number 0 on.
type tradeFile struct {
	file   *os.File
	out    *bufio.Writer
	report func(market.Event)
	copied client.Position
	// next is the trade that the cluster is to send next. If that is below copied, its line begins at nextAt.
	next   client.Position
	nextAt int64
}

// expect says from which trade on the cluster is about to send them.
func (f *tradeFile) expect(next client.Position) error {
	if err := f.out.Flush(); err != nil {
		return err
	}
	at, err := startOfLastLines(f.file, int(f.copied-next))
	f.next, f.nextAt = next, at
	return err
}

// add takes the next trade. One that the file has already is compared, since a loss may have come between.
func (f *tradeFile) add(trade []byte) error {
	if f.next < f.copied {
		line := make([]byte, len(trade)+1)
		if _, err := f.file.ReadAt(line, f.nextAt); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Equal(line[:len(trade)], trade) && line[len(trade)] == '\n' {
			f.next++
			f.nextAt += int64(len(line))
			return nil
		}
		if err := f.setAsideRest(); err != nil {
			return err
		}
	}
	_, _ = f.out.Write(trade) // out keeps its first error for Flush
	_ = f.out.WriteByte('\n')
	f.next++
	f.copied++
	return nil
}

// setAsideRest moves the lines from the next trade on to the file of lost trades, for someone to cancel them.
func (f *tradeFile) setAsideRest() error {
	if f.next == f.copied {
		return nil
	}
	lost, err := os.OpenFile(f.file.Name()+LostSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = f.file.Seek(f.nextAt, io.SeekStart)
	if err == nil {
		_, err = io.Copy(lost, f.file)
	}
	if err := errors.Join(err, lost.Sync(), lost.Close()); err != nil {
		return err
	}
	if err := f.file.Truncate(f.nextAt); err != nil {
		return err
	}
	f.report(market.Event{
		What: market.Lost, At: uint64(f.next), Had: uint64(f.copied),
		Detail: fmt.Sprintf("the lost trades are in %s", lost.Name()),
	})
	f.copied = f.next
	return nil
}

func (f *tradeFile) sync() error { return errors.Join(f.out.Flush(), f.file.Sync()) }

// startOfLastLines returns where the last count lines of a file begin. The file ends in a whole line.
func startOfLastLines(file *os.File, count int) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	block := make([]byte, 64<<10)
	for err == nil && end > 0 {
		start := max(end-int64(len(block)), 0)
		part := block[:end-start]
		if _, err := file.ReadAt(part, start); err != nil {
			return 0, err
		}
		for at := bytes.LastIndexByte(part, '\n'); at >= 0; at = bytes.LastIndexByte(part[:at], '\n') {
			if count == 0 {
				return start + int64(at) + 1, nil
			}
			count--
		}
		end = start
	}
	return 0, err
}
