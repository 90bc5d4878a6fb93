package tests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// snapshots is the snapshots of one name, on a recording of 300 messages in several segments.
type snapshots struct {
	*testing.T
	*client.Client
	id client.RecordingID
}

func newSnapshots(t *testing.T, c *harness.Cluster) snapshots {
	s := snapshots{t, c.Client(), 0}
	recording, err := s.Start(t.Context(), t.Name(), 1, client.StartOptions{SegmentSize: 64 << 10})
	harness.Must(t, err)
	s.id = recording.ID
	s.publish(s.id, 300, make([]byte, 1000))
	return s
}

func (s snapshots) publish(id client.RecordingID, count int, message []byte) {
	s.Helper()
	publisher, err := s.Publisher(s.Context(), id, client.PublisherOptions{})
	harness.Must(s, err)
	for range count {
		_, err := publisher.PublishAsync(s.Context(), message)
		harness.Must(s, err)
	}
	harness.Must(s, publisher.Close(s.Context()))
}

func (s snapshots) save(at client.Position, state io.Reader) error {
	_, err := s.SaveSnapshot(s.Context(), s.id, "state", client.Cursor{Position: at}, state)
	return err
}

func (s snapshots) mustSave(at client.Position, state string) {
	s.Helper()
	harness.Must(s, s.save(at, strings.NewReader(state)))
}

func (s snapshots) load() (client.Snapshot, string, error) {
	reader, err := s.LoadSnapshot(s.Context(), s.id, "state")
	if err != nil {
		return client.Snapshot{}, "", err
	}
	defer reader.Close()
	state, err := io.ReadAll(reader)
	return reader.Snapshot, string(state), err
}

// newest checks the newest snapshot, that its hold is the only one, and that old ones are gone.
func (s snapshots) newest(at client.Position, want string, mostStored int) client.Snapshot {
	s.Helper()
	snapshot, state, err := s.load()
	if err != nil || state != want || snapshot.Cursor.Position != at || snapshot.Bytes != int64(len(want)) {
		s.Fatalf("loaded %.20q as %+v, %v; want %.20q at %d", state, snapshot, err, want, at)
	}
	recording, err := s.Describe(s.Context(), s.id)
	harness.Must(s, err)
	stored, err := s.List(s.Context(), client.Filter{Channel: s.channel()})
	if err != nil || len(stored) > mostStored {
		s.Fatalf("stored are %+v, %v", stored, err)
	}
	// The newest has a hold, and so has each save that is under way.
	holds := 1 + len(slices.DeleteFunc(stored, func(r client.Recording) bool { return r.State == client.RecordingStopped }))
	if held, ok := recording.Holds[fmt.Sprintf("snapshot/state/%d", snapshot.StoredIn)]; !ok || held != at || len(recording.Holds) != holds {
		s.Fatalf("the holds are %v", recording.Holds)
	}
	return snapshot
}

func (s snapshots) channel() string { return fmt.Sprintf("tapedeck.snapshot/%d/state", s.id) }

// stall begins a save and leaves it half written. finish lets it go on.
func (s snapshots) stall(at client.Position, state string) (finish func() error) {
	s.Helper()
	reader, writer := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := s.save(at, reader)
		reader.CloseWithError(err)
		done <- err
	}()
	_, err := io.WriteString(writer, state[:len(state)/2])
	harness.Must(s, err)
	return func() error {
		_, _ = io.WriteString(writer, state[len(state)/2:]) // the save's own error follows
		writer.Close()
		return <-done
	}
}

func (s snapshots) refused(err error, kind fault.Code) {
	s.Helper()
	if !errors.Is(err, kind) {
		s.Fatalf("got %v, want %s", err, kind)
	}
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--max-message-size", "100KiB"}})
	random := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	large := string(random)

	t.Run("an older one never replaces a newer, and only the newest holds the recording", func(t *testing.T) {
		s := newSnapshots(t, c)
		_, _, err := s.load()
		s.refused(err, client.ErrNotFound)
		s.mustSave(0, "")
		s.newest(0, "", 1)
		s.mustSave(100, "first")
		s.mustSave(200, "second")
		s.mustSave(200, "again")
		s.refused(s.save(199, strings.NewReader("older")), client.ErrConflict)
		s.refused(s.save(301, strings.NewReader("future")), client.ErrOutOfRange)
		snapshot := s.newest(200, "again", 2)

		_, err = s.SetRetention(t.Context(), s.id, client.Retention{MaxBytes: 64 << 10})
		harness.Must(t, err)
		harness.WaitFor(t, "retention", func() bool {
			recording, err := s.Describe(t.Context(), s.id)
			return err == nil && recording.Start > 100
		})
		rest, err := s.Replay(t.Context(), s.id, client.ReplayOptions{From: &snapshot.Cursor})
		harness.Must(t, err)
		defer rest.Close()
		if message, err := rest.Next(t.Context()); err != nil || message.Position != 200 {
			t.Fatalf("after the snapshot comes %d, %v", message.Position, err)
		}
	})

	t.Run("a half-written one is never returned or mixed with another", func(t *testing.T) {
		s := newSnapshots(t, c)
		s.mustSave(10, "whole")
		s.refused(s.save(20, io.MultiReader(strings.NewReader(large), iotest.ErrReader(errors.Join(io.ErrUnexpectedEOF, client.ErrInvalid)))), client.ErrInvalid)
		s.newest(10, "whole", 1)
		first, second := s.stall(30, large), s.stall(40, large)
		s.newest(10, "whole", 2)
		s.mustSave(20, "later")
		for _, finish := range []func() error{first, second} {
			if err := finish(); !errors.Is(err, client.ErrConflict) && !errors.Is(err, client.ErrOutcomeUnknown) {
				t.Fatalf("an overtaken save ended with %v", err)
			}
		}
		s.newest(20, "later", 2)
	})

	t.Run("racing writers leave the best that succeeded", func(t *testing.T) {
		s := newSnapshots(t, c)
		s.mustSave(0, "0")
		var racing sync.WaitGroup
		saved := make([]bool, 13)
		for writer := range 3 {
			racing.Go(func() {
				for at := 1 + writer; at < len(saved); at += 3 {
					err := s.save(client.Position(at), strings.NewReader(fmt.Sprint(at)))
					if saved[at] = err == nil; err != nil && !errors.Is(err, client.ErrConflict) && !errors.Is(err, client.ErrOutcomeUnknown) {
						t.Errorf("saving at %d: %v", at, err)
					}
				}
			})
		}
		racing.Wait()
		snapshot, state, err := s.load()
		harness.Must(t, err)
		for at, ok := range saved {
			if ok && client.Position(at) > snapshot.Cursor.Position || state != fmt.Sprint(snapshot.Cursor.Position) {
				t.Fatalf("the newest is %q at %d, after %v", state, snapshot.Cursor.Position, saved)
			}
		}
		s.mustSave(50, "calm")
		s.newest(50, "calm", 2)
	})

	t.Run("one whose history is gone gives way", func(t *testing.T) {
		s := newSnapshots(t, c)
		s.mustSave(200, "cut off")
		orphan := s.newest(200, "cut off", 1)
		_, err := s.Release(t.Context(), s.id, fmt.Sprintf("snapshot/state/%d", orphan.StoredIn))
		harness.Must(t, err)
		_, err = s.Stop(t.Context(), s.id)
		harness.Must(t, err)
		_, err = s.Truncate(t.Context(), s.id, 100)
		harness.Must(t, err)
		_, err = s.SaveSnapshot(t.Context(), s.id, "state", orphan.Cursor, strings.NewReader("stale"))
		s.refused(err, client.ErrTruncated)
		s.mustSave(50, "rebuilt")
		s.newest(50, "rebuilt", 1)
	})

	t.Run("a changed one fails its checksum, and a later format is left alone", func(t *testing.T) {
		s := newSnapshots(t, c)
		s.mustSave(10, "good")
		parts, err := s.Replay(t.Context(), s.newest(10, "good", 1).StoredIn, client.ReplayOptions{})
		harness.Must(t, err)
		defer parts.Close()
		var changed [][]byte
		for part, err := range parts.Messages(t.Context()) {
			harness.Must(t, err)
			changed = append(changed, bytes.Replace(part.Data, []byte("good"), []byte("evil"), 1))
		}
		store := func(messages ...[]byte) {
			recording, err := s.Start(t.Context(), s.channel(), 1, client.StartOptions{})
			harness.Must(t, err)
			for _, message := range messages {
				s.publish(recording.ID, 1, message)
			}
			_, err = s.Stop(t.Context(), recording.ID)
			harness.Must(t, err)
		}
		store(changed...)
		_, _, err = s.load()
		s.refused(err, client.ErrDamaged)
		store([]byte("TDSN\x02S"))
		s.refused(s.save(20, strings.NewReader("new")), fault.NewerFormat)
		if stored, err := s.List(t.Context(), client.Filter{Channel: s.channel()}); err != nil || len(stored) != 3 {
			t.Fatalf("stored are %+v, %v", stored, err)
		}
	})

	t.Run("one larger than a message rides out a failover", func(t *testing.T) {
		s := newSnapshots(t, c)
		finish := s.stall(300, large)
		c.Leader().Kill()
		harness.Must(t, finish())
		s.newest(300, large, 1)
	})
}
