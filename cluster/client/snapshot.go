package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const maxSnapshotName = 200

// shelf is the snapshots of one name. Each is a recording, and is visible once that is stopped and
// ends in a seal. The newest is found by comparing seals, so there is no pointer to race for.
type shelf struct {
	client    *Client
	recording RecordingID // the chain's id, which all of its days share
	name      string
}

func (c *Client) shelf(ctx context.Context, id RecordingID, name string) (shelf, error) {
	if name == "" || len(name) > maxSnapshotName {
		return shelf{}, fault.New(fault.Invalid, "a snapshot's name must be 1 to %d bytes long", maxSnapshotName)
	}
	if err := checkText("snapshot", name); err != nil {
		return shelf{}, err
	}
	chain, err := c.chainOf(ctx, id)
	return shelf{c, chain, name}, err
}

// chainOf takes an id that is not there for a chain's, since snapshots outlast their recording's first day, and all.
func (c *Client) chainOf(ctx context.Context, id RecordingID) (RecordingID, error) {
	r, err := c.NewestDay(ctx, id)
	if err != nil {
		return id, unlessGone(err)
	}
	return r.ChainID(), nil
}

func (s shelf) channel() string { return api.SnapshotChannel(s.recording, s.name) }

func (s shelf) notFound() error {
	return fault.New(fault.NotFound, "recording %d has no snapshot named %q; list its snapshots to see what there is",
		s.recording, s.name)
}

// contents sorts a shelf's recordings by what they hold.
type contents struct {
	whole      []Snapshot // newest first
	unfinished []RecordingID
	abandoned  []RecordingID // stopped without a seal
}

func (s shelf) contents(ctx context.Context) (contents, error) {
	for {
		recordings, err := s.client.List(ctx, Filter{Channel: s.channel()})
		if err != nil {
			return contents{}, err
		}
		// If one is gone already, the listing may also lack what replaced it.
		if found, err := s.inspect(ctx, recordings); !errors.Is(err, ErrNotFound) {
			return found, err
		}
	}
}

func (s shelf) inspect(ctx context.Context, recordings []Recording) (found contents, err error) {
	for _, r := range recordings {
		// Ids and spans belong to one cluster, so here they would name another recording or history.
		if r.Replication != nil {
			return contents{}, fault.New(fault.Conflict,
				"recording %d is a copy of a snapshot from cluster %s, which says nothing of recording %d here; "+
					"rename or purge it, and carry a state over with \"snapshot load\" and \"snapshot save\"",
				r.ID, r.Replication.SourceCluster, s.recording)
		}
		if r.State != RecordingStopped {
			found.unfinished = append(found.unfinished, r.ID)
			continue
		}
		switch sealed, err := s.sealOf(ctx, r); {
		case err != nil:
			return contents{}, err
		case sealed == nil:
			found.abandoned = append(found.abandoned, r.ID)
		default:
			found.whole = append(found.whole, s.describe(r, *sealed))
		}
	}
	slices.SortFunc(found.whole, func(a, b Snapshot) int {
		return cmp.Or(cmp.Compare(b.Cursor.Position, a.Cursor.Position), cmp.Compare(b.StoredIn, a.StoredIn))
	})
	return found, nil
}

func (s shelf) describe(r Recording, sealed api.Seal) Snapshot {
	return Snapshot{
		Recording: s.recording,
		Name:      s.name,
		Cursor:    sealed.Cursor,
		Bytes:     sealed.Size,
		Saved:     r.Stopped,
		StoredIn:  r.ID,
	}
}

// sealOf returns nil for a stopped recording that was left half written.
func (s shelf) sealOf(ctx context.Context, r Recording) (*api.Seal, error) {
	if r.End == r.Start {
		return nil, nil
	}
	reader, err := s.client.Replay(ctx, r.ID, ReplayOptions{From: &Cursor{Position: r.End - 1}})
	if err != nil {
		return nil, goneIfPurged(r.ID, err)
	}
	defer reader.Close()
	last, err := reader.Next(ctx)
	if err != nil {
		return nil, goneIfPurged(r.ID, err)
	}
	_, sealed, err := api.ParseSnapshotPart(r.ID, last.Data)
	if sealed != nil && sealed.Recording != s.recording {
		return nil, fault.New(fault.Damaged,
			"recording %d is a snapshot of recording %d, not of %d; rename or purge it",
			r.ID, sealed.Recording, s.recording)
	}
	return sealed, err
}

// goneIfPurged is for a snapshot that another save may sweep away at any moment, even while its replay opens.
func goneIfPurged(storedIn RecordingID, err error) error {
	if errors.Is(err, ErrPurged) {
		return fault.New(fault.NotFound, "recording %d is gone", storedIn)
	}
	return err
}

// Snapshots lists a recording's newest snapshot of each name, in order of name. All days of a chain share them.
func (c *Client) Snapshots(ctx context.Context, id RecordingID) ([]Snapshot, error) {
	id, err := c.chainOf(ctx, id)
	if err != nil {
		return nil, err
	}
	prefix := api.SnapshotChannel(id, "")
	recordings, err := c.List(ctx, Filter{Contains: prefix})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, r := range recordings {
		if name, ours := strings.CutPrefix(r.Channel, prefix); ours {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	newest := []Snapshot{}
	for _, name := range slices.Compact(names) {
		found, err := shelf{c, id, name}.contents(ctx)
		if err != nil {
			return nil, err
		}
		newest = append(newest, found.whole[:min(len(found.whole), 1)]...)
	}
	return newest, nil
}

// SnapshotReader streams one snapshot's state. It is for one goroutine.
type SnapshotReader struct {
	Snapshot
	ctx    context.Context
	parts  *Reader
	unread []byte
	sum    hash.Hash
	err    error
}

// LoadSnapshot opens the newest whole snapshot of that name, or returns ErrNotFound. One that reflects
// messages that have since been truncated or lost is ErrTruncated or ErrLost. ctx bounds the
// reading too. Close the reader after use. A read may fail if two later snapshots are saved
// meanwhile; then load again.
func (c *Client) LoadSnapshot(ctx context.Context, id RecordingID, name string) (*SnapshotReader, error) {
	s, err := c.shelf(ctx, id, name)
	if err != nil {
		return nil, err
	}
	for {
		found, err := s.contents(ctx)
		if err != nil {
			return nil, err
		}
		if len(found.whole) == 0 {
			return nil, s.notFound()
		}
		if _, err := s.resolve(ctx, found.whole[0].Cursor); err != nil && !errors.Is(err, ErrPurged) {
			return nil, fmt.Errorf("the snapshot %q cannot be used: %w", name, err)
		}
		parts, err := c.Replay(ctx, found.whole[0].StoredIn, ReplayOptions{})
		if err == nil {
			return &SnapshotReader{Snapshot: found.whole[0], ctx: ctx, parts: parts, sum: sha256.New()}, nil
		}
		if !errors.Is(goneIfPurged(found.whole[0].StoredIn, err), ErrNotFound) {
			return nil, err
		}
	}
}

// Read returns io.EOF only once the whole state has passed its checksum, and otherwise ErrDamaged.
// Read to the end before acting on the state.
func (r *SnapshotReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		r.unread, r.err = r.next()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *SnapshotReader) next() ([]byte, error) {
	message, err := r.parts.Next(r.ctx)
	if errors.Is(err, io.EOF) {
		return nil, r.damaged()
	}
	if err != nil {
		return nil, err
	}
	state, sealed, err := api.ParseSnapshotPart(r.StoredIn, message.Data)
	if sealed == nil {
		r.sum.Write(state)
		return state, err
	}
	read := api.Seal{Recording: r.Recording, Cursor: r.Cursor, Size: r.Bytes, Sum: [sha256.Size]byte(r.sum.Sum(nil))}
	if *sealed != read {
		return nil, r.damaged()
	}
	return nil, io.EOF
}

func (r *SnapshotReader) damaged() error {
	return fault.New(fault.Damaged,
		"the snapshot %q fails its checksum; purge recording %d to fall back on the one before, or save a new one",
		r.Name, r.StoredIn)
}

// Close ends the reading.
func (r *SnapshotReader) Close() { r.parts.Close() }
