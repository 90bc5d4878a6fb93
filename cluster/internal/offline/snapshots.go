package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// A snapshot is a recording of its own, so a backup may have one that is cut short, or that reflects messages which
// the backup lacks. Such a one would hide the snapshot before it. A restore purges it, and holds the one before again.

// shelf is the snapshots of one name.
type shelf struct {
	subject *catalog.Recording // the newest day of what they are snapshots of
	name    string
	stored  []*catalog.Recording
}

func (s shelf) hold(storedIn catalog.RecordingID) string { return api.SnapshotHold(s.name, storedIn) }

func (b *Backup) shelves() (shelves []shelf) {
	byChannel := map[string][]*catalog.Recording{}
	for r := range b.Catalog.Recordings.All() {
		if rules.IsSnapshot(r) && r.Replication == nil && r.Chain == 0 {
			byChannel[r.Channel] = append(byChannel[r.Channel], r)
		}
	}
	for _, channel := range slices.Sorted(maps.Keys(byChannel)) {
		id, name, _ := api.ParseSnapshotChannel(channel)
		if subject, err := b.Catalog.CarriedOn(id, 0); err == nil {
			shelves = append(shelves, shelf{subject: subject, name: name, stored: byChannel[channel]})
		}
	}
	return shelves
}

// isWhole reports whether a recording had stopped, and the backup has all of it.
func (b *Backup) isWhole(r *catalog.Recording) bool {
	written := b.written.Recordings.Get(r.ID)
	return written.Stopped && !written.Rolled() && written.Stop == r.Settled()
}

// snapshotRepairs returns the mutations that leave only snapshots which can be used.
func (b *Backup) snapshotRepairs(ctx context.Context) (repairs []catalog.Mutation, err error) {
	for _, s := range b.shelves() {
		cutShort := func(r *catalog.Recording) bool { return !b.isWhole(r) }
		if b.isWhole(s.subject) && !slices.ContainsFunc(s.stored, cutShort) {
			continue
		}
		more, err := b.repairShelf(ctx, s)
		if err != nil {
			return nil, fmt.Errorf("the snapshot %q: %w", s.name, err)
		}
		repairs = append(repairs, more...)
	}
	return repairs, nil
}

func (b *Backup) repairShelf(ctx context.Context, s shelf) (repairs []catalog.Mutation, err error) {
	var newest *catalog.Hold
	var lostOne bool // that the original could have loaded
	for _, r := range s.stored {
		position, sealed, err := b.sealedAt(ctx, r)
		switch {
		case errors.Is(err, fault.Damaged):
			continue // whoever loads it is told, and it must not stand in the way of all the rest
		case err != nil:
			return nil, err
		case sealed && position <= s.subject.Settled():
			if newest == nil || position >= newest.Position {
				newest = &catalog.Hold{Name: s.hold(r.ID), Position: position}
			}
			continue
		case !sealed && b.isWhole(r):
			continue // it is something else, and was so in the original too
		}
		if _, held := s.subject.Holds[s.hold(r.ID)]; held {
			repairs = append(repairs, catalog.Mutation{Recording: s.subject.ID, Release: s.hold(r.ID)})
		}
		repairs = append(repairs, catalog.Mutation{Recording: r.ID, Purge: true})
		lostOne = lostOne || b.written.Recordings.Get(r.ID).Stopped
	}
	if repairs != nil && newest != nil {
		repairs = append(repairs, catalog.Mutation{Recording: s.subject.ID, Hold: newest})
	}
	if stranded := lostOne && newest == nil && b.Catalog.OldestDay(s.subject).Start > 0; stranded && !b.chosen {
		return nil, fault.New(fault.Conflict,
			"the newest point was written while uploads were behind, so it has neither that snapshot nor the first "+
				"messages of recording %d; give --at an earlier point of \"backup list\", or --at %s to do without",
			s.subject.ID, rules.FormatTime(b.Point.Time))
	}
	return repairs, nil
}

// sealedAt returns the position that a whole snapshot reflects.
func (b *Backup) sealedAt(ctx context.Context, r *catalog.Recording) (at batch.Position, sealed bool, err error) {
	if !b.isWhole(r) {
		return 0, false, nil
	}
	reader, err := b.replay(ctx, api.ReplayQuery{Recording: r.ID, Last: new(uint64(1))})
	if err != nil {
		return 0, false, err
	}
	defer reader.Close()
	last, err := reader.Next(ctx)
	if errors.Is(err, io.EOF) {
		return 0, false, nil
	}
	_, seal, _ := api.ParseSnapshotPart(r.ID, last.Data) // what is no seal has no position
	if err != nil || seal == nil {
		return 0, false, err
	}
	return seal.Cursor.Position, true, nil
}
