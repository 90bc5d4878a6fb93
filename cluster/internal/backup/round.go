package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// lookEvery is how soon a sealed segment is noticed.
	lookEvery = time.Second
	// A round takes a wave of recordings at a time, uploads one object of each, and so many of those at once.
	waveSize = 64
	atOnce   = 3
	// A round leaves a recording to the next after so many failures in a row, and pauses between them.
	mostFailures = 3
	retryPause   = 100 * time.Millisecond
)

// keepBackingUp runs one round after another. A full round is due every period and on request. In between, lesser
// ones upload the segments that are sealed and the recordings that have stopped.
func (l *leader) keepBackingUp() {
	ctx := l.epoch.Context()
	log := l.keeper.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	var todo backlog
	var due time.Time
	var pause time.Duration // after a failure
	var written int64
	for ctx.Err() == nil {
		full := l.board.hasRequest() || !time.Now().Before(due)
		r := &round{keeper: l.keeper, leader: l, backlog: &todo, next: due, full: full}
		var err error
		switch {
		case r.full:
			due = time.Now().Add(l.keeper.Every)
			err = r.backUp(ctx)
			l.board.noteRound(err, r.failed)
		case pause == 0 && (written != l.keeper.Plane.Written() || todo.seen != l.keeper.Store.Applied()):
			written = l.keeper.Plane.Written()
			err = r.upload(ctx)
		}
		switch {
		case err != nil && ctx.Err() == nil:
			log.Warn().Err(err).Msg("cannot back up")
			pause = min(max(2*pause, lookEvery), l.keeper.Every)
			due = time.Now().Add(pause)
		case r.full:
			pause = 0
		}
		l.board.requested.Wait(ctx, grid.Until(min(lookEvery, l.keeper.Every)))
	}
}

// backlog is the recordings that may have something to upload. Keeping it costs what changes in the catalog.
type backlog struct {
	seen *catalog.Catalog
	ids  map[catalog.RecordingID]bool
}

// follow also calls changed for each recording that it has looked at again, and kept.
func (b *backlog) follow(c *catalog.Catalog, changed func(*catalog.Recording)) {
	if b.ids == nil {
		b.ids = map[catalog.RecordingID]bool{}
	}
	before := b.seen
	b.seen = c
	for id := range c.ChangedSince(before) {
		delete(b.ids, id)
		if r := c.Recordings.Get(id); r != nil && rules.MayNeedUpload(r, &c.Objects) {
			b.ids[id] = true
			changed(r)
		}
	}
}

// round is one pass over the backlog.
type round struct {
	keeper  *Keeper
	leader  *leader
	backlog *backlog
	// full means that the round uploads all that was committed when it began. Any other gives way to a request, and
	// to the next full one.
	full bool
	next time.Time

	began catalog.Index
	queue []*task
	tasks map[catalog.RecordingID]*task // all that there have been
	// failed has the recordings that the round has given up.
	failed map[catalog.RecordingID]error
}

// task is a round's work on one recording.
type task struct {
	id       catalog.RecordingID
	goal     batch.Position
	queued   bool
	failures int
}

// backUp is a full round, which ends with a manifest.
func (r *round) backUp(ctx context.Context) error {
	tickets, covers := r.leader.board.beginRound(), r.keeper.Clock.Now()
	if _, err := r.leader.epoch.Confirm(ctx); err != nil {
		return err
	}
	if err := r.leader.adopt(ctx); err != nil {
		return err
	}
	r.leader.board.noteStoreFound()
	defer r.leader.moment.Store(nil)
	point, err := r.uploadMoment(ctx)
	if err != nil {
		// One recording's trouble must not cost the others their backup.
		if len(r.failed) > 0 {
			point := r.leader.moment.Load().point(r.backlog.seen)
			_ = r.leader.writeManifest(ctx, point, 0) // the first failure says more
		}
		return err
	}
	noted := *point
	noted.ColdStore.Backup.Covers = max(covers, point.ColdStore.Backup.Covers) // for those who read without a cluster
	if err := r.leader.writeManifest(ctx, &noted, covers); err != nil {
		return err
	}
	r.leader.board.noteBackup(tickets, covers)
	return nil
}

// uploadMoment returns the catalog of one moment, once all of that is in the store.
func (r *round) uploadMoment(ctx context.Context) (*catalog.Catalog, error) {
	var overtaken []*catalog.Recording
	for range momentsTried {
		if err := r.upload(ctx); err != nil {
			return nil, err
		}
		m := r.leader.moment.Load()
		if overtaken = m.overtaken(); overtaken == nil {
			return m.point(r.backlog.seen), nil
		}
	}
	if at := slices.IndexFunc(overtaken, rules.IsSnapshot); at >= 0 {
		r.failed[overtaken[at].ID] = errors.New(
			"it is a snapshot, and later ones replace each before the store has it; " +
				"save them less often")
		return nil, r.failure()
	}
	// Someone keeps deleting what is not yet uploaded. The newest catalog has all that is left.
	return r.backlog.seen, nil
}

// upload works through the backlog. After a full round's success, the backlog's catalog has all of its goals.
func (r *round) upload(ctx context.Context) error {
	r.tasks, r.failed = map[catalog.RecordingID]*task{}, map[catalog.RecordingID]error{}
	c := r.look(func(*catalog.Recording) {})
	r.began = c.Index
	for _, id := range slices.Sorted(maps.Keys(r.backlog.ids)) {
		r.enqueue(ctx, c.Recordings.Get(id))
	}
	if r.full {
		r.fixMoment(ctx)
	}
	r.snapshotsFirst()
	for saved := time.Now(); len(r.queue) > 0; {
		if !r.full && (r.leader.board.hasRequest() || time.Now().After(r.next)) {
			return nil
		}
		if err := r.wave(ctx); err != nil {
			r.failed = nil // it is not about any recording
			return err
		}
		r.look(func(changed *catalog.Recording) { r.reconsider(ctx, changed) })
		// A round that takes hours leaves points to restore to on its way.
		if r.full && time.Since(saved) > max(r.keeper.Every, time.Minute) && !r.hasGap() {
			_ = r.leader.writeManifest(ctx, r.backlog.seen, 0) // the last one reports what is wrong
			saved = time.Now()
		}
	}
	return r.failure()
}

// look brings the backlog up to date.
func (r *round) look(changed func(*catalog.Recording)) *catalog.Catalog {
	// The turn keeps the collector from looking between the two steps.
	if r.leader.writing.Take(r.leader.epoch.Context()) {
		r.leader.inHand.Store(r.keeper.Store.Applied())
		r.leader.writing.Release()
	}
	r.backlog.follow(r.leader.inHand.Load(), changed)
	return r.backlog.seen
}

func (r *round) failure() error {
	if len(r.failed) == 0 {
		return nil
	}
	id := slices.Min(slices.Collect(maps.Keys(r.failed)))
	return fmt.Errorf("recording %d is not uploaded: %w", id, r.failed[id])
}

// enqueue sets a recording's goal in a full round at what is committed now.
func (r *round) enqueue(ctx context.Context, recording *catalog.Recording) {
	t := cmp.Or(r.tasks[recording.ID], &task{id: recording.ID})
	r.tasks[t.id] = t
	if r.full {
		var err error
		if t.goal, err = r.committed(ctx, recording); err != nil {
			r.failed[t.id] = err
			return
		}
		r.leader.board.expect(t.id, recording.Uploaded(), t.goal)
	}
	if !t.queued {
		t.queued = true
		r.queue = append(r.queue, t)
	}
}

func (r *round) committed(ctx context.Context, recording *catalog.Recording) (batch.Position, error) {
	if recording.Stopped {
		return recording.Stop, nil
	}
	replica, view, err := r.leader.epoch.Whole(ctx, recording.ID)
	if err != nil {
		return 0, err
	}
	replica.Release()
	return view.Commit, nil
}

// reconsider takes up a recording again that has got older messages since the round began, or has lost an object.
func (r *round) reconsider(ctx context.Context, changed *catalog.Recording) {
	t := r.tasks[changed.ID]
	movedIn := func(m catalog.Move) bool {
		return m.Index > r.began && changed.Uploaded() < min(m.End, changed.Settled())
	}
	migrated := slices.ContainsFunc(changed.Moves, movedIn)
	wentBack := t != nil && !t.queued && changed.Uploaded() < t.goal
	incomplete := t == nil && changed.FirstEntry() <= r.began && changed.Uploaded() < changed.Settled()
	lacks := migrated || wentBack || incomplete || r.backlog.seen.Objects.HasGap(changed)
	if r.full && lacks && r.failed[changed.ID] == nil {
		r.enqueue(ctx, changed)
	}
}

func (r *round) hasGap() bool {
	c := r.backlog.seen
	return slices.ContainsFunc(r.queue, func(t *task) bool {
		recording := c.Recordings.Get(t.id)
		return recording != nil && c.Objects.HasGap(recording)
	})
}

// outcome is what has come of one try at a task.
type outcome struct {
	due bool
	err error
}

// wave makes one try at each of the first tasks, and puts those that are not finished at the back of the queue.
func (r *round) wave(ctx context.Context) error {
	tasks := r.queue[:min(len(r.queue), waveSize)]
	r.queue = r.queue[len(tasks):]
	outcomes := make([]outcome, len(tasks))
	var workers errgroup.Group
	workers.SetLimit(atOnce)
	for i, t := range tasks {
		workers.Go(func() error {
			outcomes[i].due, outcomes[i].err = r.leader.uploadNext(ctx, t.id, t.goal)
			return nil
		})
	}
	_ = workers.Wait() // the outcomes have the errors

	stuck := true
	for i, t := range tasks {
		stuck = stuck && outcomes[i].err != nil
		if t.queued = r.goesOn(t, outcomes[i]); t.queued {
			r.queue = append(r.queue, t)
		}
	}
	switch {
	case stuck && !wait.Sleep(ctx, retryPause), ctx.Err() != nil:
		return epoch.ErrEnded
	case stuck:
		return r.leader.adopt(ctx) // if the store itself is gone, the rest of a long queue is not worth trying
	}
	return nil
}

// goesOn takes note of an outcome, and reports whether the task needs another try.
func (r *round) goesOn(t *task, o outcome) bool {
	c := r.keeper.Store.Applied()
	recording := c.Recordings.Get(t.id)
	switch {
	case recording == nil:
		return false
	case errors.Is(o.err, errOvertaken) && c.ColdStore.InUse():
		return true
	case o.err != nil:
		t.failures++
		if t.failures == mostFailures {
			r.failed[t.id] = o.err
		}
		return t.failures < mostFailures
	case !o.due:
		t.goal = min(t.goal, recording.Uploaded()) // a truncation may have taken the rest
		return false
	}
	t.failures = 0
	r.leader.board.noteEntered(t.id, recording.Uploaded())
	// A full round leaves what has been committed since to the next, or a fast producer would never let it end.
	return !r.full || recording.Uploaded() < t.goal || c.Objects.HasGap(recording)
}
