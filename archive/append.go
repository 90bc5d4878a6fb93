package archive

import (
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	// appendSize keeps an ordinary batch within the smallest segment.
	appendSize     = catalog.MinSegmentSize
	maxChannelSize = 1 << 10
)

// tape is one recording of an Archive.
type tape struct {
	log *store.Log

	// life is shared by each append and each read, and taken whole by a change to the recording.
	life      sync.RWMutex
	recording *catalog.Recording
	gone      error // why it can no longer be used

	writing sync.Mutex
	builder batch.Builder

	waking  sync.Mutex
	changed chan struct{} // nil while nobody waits
}

// held is the end of what is written at the recording's sync level.
func (t *tape) held() batch.Position {
	if t.recording.SyncLevel == catalog.SyncNone {
		return t.log.End()
	}
	return t.log.Synced()
}

// watch returns a channel that the next append or change closes.
func (t *tape) watch() <-chan struct{} {
	t.waking.Lock()
	defer t.waking.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

func (t *tape) wake() {
	t.waking.Lock()
	defer t.waking.Unlock()
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

func checkChannel(channel string) error {
	if len(channel) > maxChannelSize {
		return fault.New(fault.TooLarge, "a channel name of %d bytes is over the limit of %d; shorten it",
			len(channel), maxChannelSize)
	}
	if !utf8.ValidString(channel) {
		return fault.New(fault.Invalid, "the channel name %q is not UTF-8; convert it first", channel)
	}
	return nil
}

// Append copies messages to the end of an active recording, next to each other, and returns the
// position of the first once all are held at the recording's sync level. Concurrent calls share
// syncs. After fault.OutcomeUnknown some of the messages may be stored; after any other error none is.
func (a *Archive) Append(id catalog.RecordingID, messages ...[]byte) (batch.Position, error) {
	for _, message := range messages {
		if len(message) > batch.MaxMessageSize {
			return 0, fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d; split it",
				len(message), batch.MaxMessageSize)
		}
	}
	t, err := a.tape(id)
	if err != nil {
		return 0, err
	}
	t.life.RLock()
	defer t.life.RUnlock()
	switch {
	case t.gone != nil:
		return 0, t.gone
	case a.failed() != nil:
		return 0, a.failed()
	case t.recording.Stopped:
		return 0, fault.New(fault.Stopped, "recording %d is stopped; extend it or start a new one", id)
	}
	defer t.wake()
	first, end, err := t.write(messages)
	if t.recording.SyncLevel != catalog.SyncNone {
		err = errors.Join(err, t.log.Sync())
	}
	switch {
	case err == nil:
		return first, nil
	case a.failed() != nil:
		return 0, a.failed()
	case vfs.OutOfDescriptors(err):
		err = fmt.Errorf("%w: %w", fault.New(fault.Limit, "no file can be opened; close some, or raise the limit"), err)
	case vfs.OutOfSpace(err):
		err = fmt.Errorf("%w: %w", fault.New(fault.DiskFull, "the disk is full; make room, or purge segments"), err)
	}
	if end > first {
		err = fmt.Errorf("%w: %w",
			fault.New(fault.OutcomeUnknown, "only the first %d of %d messages were stored",
				end-first, len(messages)).At(end), err)
	}
	return 0, err
}

// write puts messages in the page cache, and returns the positions of those that got there.
func (t *tape) write(messages [][]byte) (first, end batch.Position, err error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	first = t.log.End()
	now := batch.Time(time.Now().UnixNano())
	for len(messages) > 0 && err == nil {
		for len(messages) > 0 && t.builder.Fits(messages[0], appendSize) {
			t.builder.Add(messages[0])
			messages = messages[1:]
		}
		built := t.builder.Finish(0, 0)
		t.log.Stamp([]batch.Batch{built}, now)
		err = t.log.Append([]batch.Batch{built})
		if cap(built) > 2*appendSize {
			built = nil // one large message must not pin its memory
		}
		t.builder.Reset(built)
	}
	return first, t.log.End(), err
}
