package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// regularFile returns the size of a stream that is a plain file.
func regularFile[Stream any](stream Stream) (size int64, ok bool) {
	if file, isFile := any(stream).(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size(), true
		}
	}
	return 0, false
}

// inputProgress shows how much of a large file has been read, until finish is called.
func (a *app) inputProgress(label string, input io.Reader) (_ io.Reader, finish func()) {
	const large = 4 << 20
	total, _ := regularFile(input)
	if total < large {
		return input, func() {}
	}
	advance, finish := a.progress(label, total)
	return &countedReader{Reader: input, advance: advance}, finish
}

type countedReader struct {
	io.Reader
	read    int64
	advance func(int64)
}

func (r *countedReader) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	r.read += int64(n)
	r.advance(r.read)
	return n, err
}

// replayProgress shows how far a replay into a file has come. Any other output may end up on the same
// screen, as through a pager.
func (a *app) replayProgress(reader messageReader) (advance, finish func()) {
	_, toFile := regularFile(a.stdout)
	if !toFile || reader.End() == client.Unbounded || len(reader.Recordings()) > 1 {
		return func() {}, func() {}
	}
	start := reader.Cursor().Position
	reach, finish := a.progress("replaying", int64(reader.End()-start))
	return func() { reach(int64(reader.Cursor().Position - start)) }, finish
}

// waiting keeps a line on a terminal that says what the cluster is busy with, such as how far a member
// has caught up, until the work is done.
func (a *app) waiting(ctx context.Context, c *client.Client, work func() error) error {
	if !takesEscapes(a.stderr) {
		return work()
	}
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	asking.Go(func() {
		var doing atomic.Pointer[string]
		doing.Store(new(""))
		bars := mpb.New(mpb.WithOutput(a.stderr))
		bar := bars.AddBar(0, mpb.BarWidth(20), mpb.AppendDecorators(decor.Any(func(decor.Statistics) string {
			return *doing.Load()
		})))
		bar.SetTotal(100, false)
		for wait.Sleep(ctx, 300*time.Millisecond) {
			if status, err := c.Status(ctx); ctx.Err() == nil {
				percent, words := awaited(status, err)
				bar.SetCurrent(int64(percent))
				doing.Store(new(escape(words)))
			}
		}
		bar.Abort(true)
		bars.Wait()
	})
	defer asking.Wait()
	defer cancel()
	return work()
}

func awaited(status client.Status, err error) (percent float64, words string) {
	if err != nil {
		return 0, "waiting for a member to answer"
	}
	for _, m := range status.Members {
		if c := m.CatchUp; c != nil {
			outlook := age(time.Duration(c.SecondsLeft+1)*time.Second) + " left"
			if c.NotGaining {
				outlook = "not gaining"
			}
			return c.Percent, fmt.Sprintf("%s is catching up: %.0f%%, %s/s, %s",
				m.Name, c.Percent, size(c.BytesPerSecond), outlook)
		}
	}
	return 0, strings.Join(status.Problems, "; ")
}

// progress shows a bar on standard error, if that is a terminal, until finish is called.
func (a *app) progress(label string, total int64) (advance func(done int64), finish func()) {
	if !takesEscapes(a.stderr) {
		return func(int64) {}, func() {}
	}
	bars := mpb.New(mpb.WithOutput(a.stderr), mpb.WithWidth(60))
	bar := bars.AddBar(total, mpb.BarRemoveOnComplete(), mpb.PrependDecorators(decor.Name(label)),
		mpb.AppendDecorators(decor.Percentage()))
	return bar.SetCurrent, func() {
		bar.Abort(true)
		bars.Wait()
	}
}
