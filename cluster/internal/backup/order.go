package backup

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// stallLimit is how long an upload may stand still before the leader gives it up.
	stallLimit = 2 * time.Minute
	// shunFor is how long a follower is left alone after another member has uploaded what it could not.
	shunFor = time.Minute
)

// uploadNext uploads a recording's next object and enters it in the catalog. It reports whether one was due.
func (l *leader) uploadNext(ctx context.Context, id catalog.RecordingID, goal batch.Position) (due bool, err error) {
	replica, view, err := l.epoch.Whole(ctx, id)
	if err != nil {
		return true, err
	}
	defer replica.Release()
	c := l.keeper.Store.Applied()
	r, err := c.Recording(id)
	if err != nil {
		return true, err
	}
	if r.LastSpan().ID != view.Recording.LastSpan().ID || r.Stop != view.Recording.Stop || !c.ColdStore.InUse() {
		return true, errOvertaken
	}
	files := replica.Log().Segments()
	files = files[max(store.SegmentAt(files, r.Uploaded())-1, 0):]
	end := view.Commit
	if l.moment.Load() != nil { // a full round takes nothing that was committed after its moment
		end = min(end, max(goal, r.Uploaded()))
	}
	segments := plane.CommittedSegments(files, end)
	next, due := rules.NextUpload(rules.Uploads{Recording: r, Objects: &c.Objects, Segments: segments, Goal: goal})
	switch {
	case !due && r.Uploaded() < min(goal, view.Commit):
		return true, fault.New(fault.Unavailable, "%s has no file with position %d", l.keeper.Self.Name, r.Uploaded())
	case !due:
		return false, nil
	}
	order := api.OrderUpload{AsOf: api.AsOf{Index: c.Index}, Marker: c.ColdStore.Marker}
	order.Object = catalog.Object{
		Cluster: l.keeper.Self.Cluster(), Recording: id,
		First: next.First, End: next.End, Span: r.CursorAt(next.End).Span,
		Epoch: l.epoch.Number,
	}
	var endByte *catalog.BytePosition
	if r.Aeron != nil && next.End >= r.Aeron.Floor.Position {
		at, err := replica.ByteAt(next.End)
		if err != nil {
			return true, err
		}
		endByte = &at
	}
	return true, l.haveUploaded(ctx, order, endByte)
}

// errOvertaken is for work that a change of the catalog has made void. It is no failure of the backup.
var errOvertaken = fault.New(fault.Unavailable, "the recording has changed meanwhile")

// haveUploaded tries one member after another until the object is in the store, and then enters it.
func (l *leader) haveUploaded(ctx context.Context, order api.OrderUpload, endByte *catalog.BytePosition) (err error) {
	var failed []catalog.MemberID
	for _, member := range l.uploaders() {
		order.Object.Nonce = l.keeper.IDs.Nonce()
		key := order.Object.Key()
		l.unentered.set(key, true)
		defer l.unentered.remove(key)

		var upload catalog.Upload
		if upload, err = l.follow(ctx, member, order); err == nil {
			upload.EndByte = endByte
			l.moment.Load().enter(upload)
		}
		switch {
		case l.isVoid(order):
			return errOvertaken
		case ctx.Err() != nil:
			return epoch.ErrEnded
		case err != nil:
			failed = append(failed, member.ID)
			continue
		}
		for _, id := range failed {
			l.shunned.set(id, time.Now().Add(shunFor))
		}
		if err = l.commit(catalog.ColdChange{Upload: &upload}); err == nil {
			l.moment.Load().noteEntry()
		} else if l.isVoid(order) {
			return errOvertaken
		}
		return err
	}
	return err
}

// isVoid reports whether the ordered messages have been purged or cut since.
func (l *leader) isVoid(order api.OrderUpload) bool {
	o := order.Object
	r := l.keeper.Store.Applied().Recordings.Get(o.Recording)
	return r == nil || o.First < r.LocalStart() || r.CursorAt(o.End).Span != o.Span
}

// uploaders lists the members in the order in which they are asked. The same follower comes first each time, since a
// commit needs only the faster ones, and the leader comes last.
func (l *leader) uploaders() (members raftstate.Servers) {
	shunned := l.shunned.all()
	for _, follower := range l.epoch.Voters.Without(l.keeper.Self.ID()) {
		if !time.Now().Before(shunned[follower.ID]) {
			members = append(members, follower)
		}
	}
	return append(members, raftstate.Server{ID: l.keeper.Self.ID(), Address: l.keeper.Self.Address})
}

// follow gives a member the order, and waits for as long as it gets on.
func (l *leader) follow(ctx context.Context, member raftstate.Server, order api.OrderUpload) (catalog.Upload, error) {
	var last api.Uploading
	for moved := time.Now(); time.Since(moved) < stallLimit; {
		asking, cancel := context.WithTimeout(ctx, 2*turn+peer.Timeout)
		now, err := l.keeper.Calls.Upload.Ask(asking, member, order)
		cancel()
		switch {
		case err != nil:
			return catalog.Upload{}, err
		case now.Done != nil && member.ID == l.keeper.Self.ID():
			return *now.Done, nil
		case now.Done != nil:
			// A copy of the store has the marker too, so only the object itself shows that the two share one.
			return *now.Done, l.keeper.aboutStore(l.keeper.find(ctx, now.Done.Object.Key(), now.Done.Object.Size-1))
		case now.Work != last.Work:
			last, moved = now, time.Now()
			l.board.noteSent(order.Object.Recording, now.Reached)
		}
	}
	return catalog.Upload{}, fault.New(fault.Unavailable, "an upload to %s has stood still for %v",
		l.keeper.URL, stallLimit)
}
