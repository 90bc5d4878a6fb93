package consensus

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/rs/zerolog"
)

const repeatAfter = 10 * time.Second

// logger writes from its own goroutine and drops what does not fit its queue, so that a blocked
// output never holds up Raft. To Raft it is an hclog.Logger whose every line is at debug level.
type logger struct {
	hclog.Logger // discards, for the methods that Raft does not use
	out          zerolog.Logger
	lines        chan func()

	mu       sync.Mutex
	lastSaid map[string]time.Time // by message, of which there is a fixed set
}

func newLogger(out zerolog.Logger) *logger {
	return &logger{
		Logger: hclog.NewNullLogger(), out: out, lines: make(chan func(), 256), lastSaid: map[string]time.Time{},
	}
}

func (l *logger) run(ctx context.Context) {
	for {
		select {
		case write := <-l.lines:
			write()
		case <-ctx.Done():
			return
		}
	}
}

// say takes pairs of a name and a value.
func (l *logger) say(level zerolog.Level, message string, pairs ...any) {
	if level < l.out.GetLevel() {
		return
	}
	event := l.out.WithLevel(level)
	if !event.Enabled() {
		return
	}
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		value := pairs[1]
		if format, ok := value.(hclog.Format); ok && len(format) > 0 {
			value = fmt.Sprintf(fmt.Sprint(format[0]), format[1:]...)
		}
		event.Str(fmt.Sprint(pairs[0]), fmt.Sprint(value))
	}
	select {
	case l.lines <- func() { event.Msg(message) }:
	default:
	}
}

// saySeldom is for what a dead peer would repeat many times a second.
func (l *logger) saySeldom(level zerolog.Level, message string, pairs ...any) {
	l.mu.Lock()
	due := time.Since(l.lastSaid[message]) >= repeatAfter
	if due {
		l.lastSaid[message] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.say(level, message, pairs...)
	}
}

func (l *logger) Debug(message string, pairs ...any) {
	l.saySeldom(zerolog.DebugLevel, "raft: "+message, pairs...)
}

func (l *logger) Info(message string, pairs ...any) {
	l.say(zerolog.DebugLevel, "raft: "+message, pairs...)
}

func (l *logger) Warn(message string, pairs ...any) { l.Debug(message, pairs...) }

func (l *logger) Error(message string, pairs ...any) { l.Debug(message, pairs...) }

func (l *logger) With(...any) hclog.Logger { return l }
