package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const (
	snapshotChunkSize = 256 << 10
	// snapshotsKept includes the one before the newest, which someone may still be reading.
	snapshotsKept = 2
	// discardLimit bounds the tidying after a failure. The next save does what is left.
	discardLimit = 2 * time.Second
)

// SaveSnapshot stores a consumer's state, of any size, as of a cursor: what Reader.Cursor returned
// after the last message that the state reflects. On return a majority has synced it, and a hold
// keeps the recording from that cursor on. The name's earlier snapshots and holds are cleared away.
// id may be any day of a chain, and the cursor may lie in any other.
//
// It is ErrConflict if the name has a snapshot at a later position, or if another save of that name
// begins before this one is written. Cancelling ctx does not interrupt a read from state.
func (c *Client) SaveSnapshot(
	ctx context.Context, id RecordingID, name string, at Cursor, state io.Reader,
) (Snapshot, error) {
	ctx = PrimaryOnly(ctx) // what it sweeps away must not rest on a standby's listing
	s, err := c.shelf(ctx, id, name)
	if err != nil {
		return Snapshot{}, err
	}
	at, err = s.resolve(ctx, at)
	if err != nil {
		return Snapshot{}, err
	}
	// An outdated save should not even disturb one that is under way.
	found, err := s.contents(ctx)
	if err == nil {
		err = s.checkNewest(ctx, found, at)
	}
	if err != nil {
		return Snapshot{}, err
	}
	// The start and the tidying outlast ctx a little, so that a cancelled save leaves no recording.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	giveUp := func() { time.AfterFunc(discardLimit, cancel) }
	defer context.AfterFunc(ctx, giveUp)()
	// At level 0, a power loss in mid-save could leave a blocked recording for an operator to clear.
	own, err := c.Start(lingering, s.channel(), StreamID(rand.Int32()), StartOptions{SyncLevel: 1, Exclusive: true})
	if err != nil {
		return Snapshot{}, err
	}
	var saved Snapshot
	err = s.prepare(ctx, lingering, own.ID, at)
	if err == nil {
		saved, err = s.save(ctx, own.ID, at, state)
	}
	if err != nil && !errors.Is(err, ErrOutcomeUnknown) {
		giveUp()
		if s.discard(lingering, own.ID) == nil {
			_, _ = c.Release(lingering, s.recording, s.hold(own.ID))
		}
	}
	return saved, err
}

// resolve checks that a cursor is in the recording's history, and gives a bare position its span.
func (s shelf) resolve(ctx context.Context, at Cursor) (Cursor, error) {
	reader, err := s.client.Replay(ctx, s.recording, ReplayOptions{From: &at, Length: new(uint64(0)), AllDays: true})
	if err != nil {
		return at, err
	}
	defer reader.Close()
	return reader.Cursor(), nil
}

// orphaned reports whether the messages that a snapshot reflects have since been truncated or lost.
func (s shelf) orphaned(ctx context.Context, snapshot Snapshot) (bool, error) {
	_, err := s.resolve(ctx, snapshot.Cursor)
	if errors.Is(err, ErrTruncated) || errors.Is(err, ErrLost) {
		return true, nil
	}
	return false, err
}

func (s shelf) checkNewest(ctx context.Context, found contents, at Cursor) error {
	for _, other := range found.whole {
		if other.Cursor.Position <= at.Position {
			break
		}
		orphaned, err := s.orphaned(ctx, other)
		if err != nil {
			return err
		}
		if !orphaned {
			return fault.New(fault.Conflict,
				"the snapshot %q is at position %d already, which is after %d; load that one, or use another name",
				s.name, other.Cursor.Position, at.Position).At(other.Cursor.Position)
		}
	}
	return nil
}

// prepare comes before the first chunk. The hold is set under lingering, so that it cannot arrive
// after a cancelled save has released it.
func (s shelf) prepare(ctx, lingering context.Context, own RecordingID, at Cursor) error {
	// Sweeping first bounds the disk even if every writer dies half way.
	found, err := s.sweep(ctx, own, at)
	if err == nil {
		err = s.checkNewest(ctx, found, at)
	}
	if err == nil {
		// Without it, retention could pass the cursor while a large state is being written.
		_, err = s.client.Hold(lingering, s.recording, s.hold(own), at.Position)
	}
	return notSaved(ctx, err)
}

// notSaved is for a failure before the seal was sent. Whatever became of that step, there is no snapshot.
func notSaved(ctx context.Context, err error) error {
	switch {
	case !errors.Is(err, ErrOutcomeUnknown):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fault.New(fault.Unavailable, "the snapshot was not saved, since a step towards it got no answer; try again")
}

func (s shelf) save(ctx context.Context, own RecordingID, at Cursor, state io.Reader) (Snapshot, error) {
	var stopped Recording
	sealed, sealAt, err := s.write(ctx, own, at, state)
	if err == nil {
		// With the seal stored, the next save would make this one visible if this stop did not.
		stopped, err = s.client.Stop(ctx, own)
		if errors.Is(err, ErrNotFound) {
			err = s.overtaken()
		} else if err != nil {
			err = outcomeUnknown(err)
		} else if stopped.End <= sealAt {
			err = fault.New(fault.Lost, "the end of the snapshot %q was lost while it was being saved, "+
				"as by a forced promotion; save it again", s.name)
		}
	}
	if err != nil {
		return Snapshot{}, err
	}
	_, _ = s.sweep(ctx, own, at) // the snapshot is saved regardless, and the next save reports a sweep that still fails
	return s.describe(stopped, sealed), nil
}

func (s shelf) overtaken() error {
	return fault.New(fault.Conflict,
		"a later save or a deletion of the snapshot %q has overtaken this one; save again if its state is still wanted",
		s.name)
}

// write stores the chunks and then the seal.
func (s shelf) write(
	ctx context.Context, own RecordingID, at Cursor, state io.Reader,
) (sealed api.Seal, sealAt Position, err error) {
	publisher, err := s.client.Publisher(ctx, own, PublisherOptions{Expect: new(Position(0))})
	if err != nil {
		return sealed, 0, notSaved(ctx, s.explain(err))
	}
	defer publisher.Close(ctx)
	sealed = api.Seal{Recording: s.recording, Cursor: at}
	sum := sha256.New()
	chunk := api.ChunkHeader()
	headerSize := len(chunk)
	chunk = append(chunk, make([]byte, max(1, min(snapshotChunkSize, publisher.MaxMessageSize()-headerSize)))...)
	for ended := false; !ended; {
		// Not io.ReadFull, which would pass off a source's own ErrUnexpectedEOF as its end.
		filled := headerSize
		for filled < len(chunk) && !ended {
			n, err := state.Read(chunk[filled:])
			filled += n
			ended = err == io.EOF
			if err != nil && !ended { // a wrapped EOF is a failure
				return sealed, 0, fmt.Errorf("reading the state: %w", err)
			}
		}
		sum.Write(chunk[headerSize:filled])
		sealed.Size += int64(filled - headerSize)
		if _, err := publisher.PublishAsync(ctx, chunk[:filled]); err != nil {
			return sealed, 0, notSaved(ctx, s.explain(err))
		}
	}
	sum.Sum(sealed.Sum[:0])
	sealAt, err = publisher.Publish(ctx, sealed.Encode())
	return sealed, sealAt, s.explain(err)
}

func (s shelf) explain(publishing error) error {
	swept := errors.Is(publishing, ErrStopped) || errors.Is(publishing, ErrNotFound)
	if swept && !errors.Is(publishing, ErrOutcomeUnknown) {
		return s.overtaken()
	}
	return publishing
}

func (s shelf) hold(storedIn RecordingID) string { return api.SnapshotHold(s.name, storedIn) }

// holds lists the snapshots that have a hold.
func (s shelf) holds(ctx context.Context) (held []RecordingID, err error) {
	recording, err := s.client.NewestDay(ctx, s.recording)
	for _, name := range slices.Sorted(maps.Keys(recording.Holds)) {
		id, err := strconv.ParseUint(name[strings.LastIndexByte(name, '/')+1:], 10, 64)
		if err == nil && name == s.hold(RecordingID(id)) {
			held = append(held, RecordingID(id))
		}
	}
	return held, err
}

// sweep ends the saves that began before own, and removes what is no longer needed. Any number of
// sweeps may run at once: each drops a snapshot or a hold only after seeing a better one whole.
func (s shelf) sweep(ctx context.Context, own RecordingID, at Cursor) (contents, error) {
	// The holds first, so that one whose recording is not listed is known to be left over.
	held, err := s.holds(ctx)
	if err != nil {
		return contents{}, err
	}
	found, err := s.contents(ctx)
	for err == nil && len(found.unfinished) > 0 && found.unfinished[0] < own {
		_, err = s.client.Stop(ctx, found.unfinished[0])
		if unlessGone(err) == nil {
			found, err = s.contents(ctx)
		}
	}
	if err != nil {
		return contents{}, err
	}
	// A snapshot outranks the one just saved only if the history that it reflects still stands.
	dropped, kept := found.abandoned, []RecordingID(nil)
	replaced := slices.ContainsFunc(found.whole, func(w Snapshot) bool { return w.StoredIn == own })
	for _, snapshot := range found.whole {
		drop := len(kept) == snapshotsKept
		if !drop && replaced && snapshot.Cursor.Position > at.Position {
			drop, err = s.orphaned(ctx, snapshot)
			if err != nil {
				return contents{}, err
			}
		}
		if drop {
			dropped = append(dropped, snapshot.StoredIn)
		} else {
			kept = append(kept, snapshot.StoredIn)
		}
	}
	needsItsHold := func(id RecordingID) bool {
		newest := len(kept) > 0 && id == kept[0]
		return newest || slices.Contains(found.unfinished, id)
	}
	return found, s.remove(ctx, dropped, slices.DeleteFunc(held, needsItsHold))
}

// remove purges before it releases, so that no snapshot is ever the newest without its hold.
func (s shelf) remove(ctx context.Context, recordings, holds []RecordingID) error {
	for _, id := range recordings {
		if err := s.discard(ctx, id); err != nil {
			return err
		}
	}
	for _, id := range holds {
		if _, err := s.client.Release(ctx, s.recording, s.hold(id)); unlessGone(err) != nil {
			return err
		}
	}
	return nil
}

func (s shelf) discard(ctx context.Context, id RecordingID) error {
	_, err := s.client.Stop(ctx, id)
	if err == nil {
		err = s.client.Purge(ctx, id)
	}
	return unlessGone(err)
}

func unlessGone(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// DeleteSnapshot removes every snapshot of that name, and their hold on the recording. It is
// ErrNotFound if there is nothing to remove. After any other error, call it again to finish.
func (c *Client) DeleteSnapshot(ctx context.Context, id RecordingID, name string) error {
	ctx = PrimaryOnly(ctx)
	s, err := c.shelf(ctx, id, name)
	if err != nil {
		return err
	}
	held, err := s.holds(ctx)
	if unlessGone(err) != nil {
		return err
	}
	recordings, err := c.List(ctx, Filter{Channel: s.channel()})
	if err != nil {
		return err
	}
	if len(recordings)+len(held) == 0 {
		return s.notFound()
	}
	var ids []RecordingID
	for _, r := range recordings {
		ids = append(ids, r.ID)
	}
	return s.remove(ctx, ids, held)
}
