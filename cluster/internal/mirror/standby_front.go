package mirror

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// The stream only adds to the ends of recordings. What the source attaches or migrates in front of one is read as any
// client would read it, and attached here as an operator's files would be.

// frontWork is the recordings that may lack their front. Any goroutine may use it.
type frontWork struct {
	mu      sync.Mutex
	lacking map[catalog.RecordingID]bool
}

func (w *frontWork) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lacking = map[catalog.RecordingID]bool{}
}

func (w *frontWork) add(id catalog.RecordingID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lacking[id] = true
}

func (w *frontWork) remove(id catalog.RecordingID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.lacking, id)
}

func (w *frontWork) list() []catalog.RecordingID {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.lacking))
}

// noticeFronts finds the recordings that no longer lack their front. The day before each can then join it.
func (k *standby) noticeFronts() {
	for _, id := range k.fronts.list() {
		theirs := k.theirs.Load().Recordings.Get(id)
		if rules.LacksFront(k.ours().Recordings.Get(id), theirs) {
			continue
		}
		k.fronts.remove(id)
		k.unsettled[id] = true
		if theirs != nil && theirs.Previous != 0 {
			k.unsettled[theirs.Previous] = true
		}
	}
}

func (k *standby) keepFetchingFronts(ctx context.Context) {
	for pause := sourceAskedEvery; wait.Tick(ctx, pause); {
		problem := ""
		for _, id := range k.fronts.list() {
			if err := k.fetchFront(ctx, id); err != nil && ctx.Err() == nil {
				problem = frontProblem(id, err)
			}
		}
		k.mirror.seeSite(func(v *siteView) { v.frontProblem = problem })
		pause = sourceAskedEvery
		if problem != "" {
			pause = 10 * sourceAskedEvery // a try may have read a lot
		}
	}
}

func (k *standby) fetchFront(ctx context.Context, id catalog.RecordingID) error {
	ours, theirs := k.ours().Recordings.Get(id), k.theirs.Load().Recordings.Get(id)
	if !rules.LacksFront(ours, theirs) {
		return nil
	}
	if err := errors.Join(ours.CheckAllLocal("attach segments to"), k.ours().CheckOldestDay(ours, "gain a front")); err != nil {
		return err
	}
	replica, err := k.mirror.Plane.Replica(id)
	if err != nil {
		return err
	}
	defer replica.Release()
	fetched, err := replica.Log().Fetched()
	if err != nil {
		return err
	}
	defer fetched.Discard() //nolint:errcheck // the next fetch begins by deleting what is left

	from := theirs.CursorAt(theirs.Start)
	options := client.ReplayOptions{From: &from, Length: new(uint64(ours.Start - theirs.Start)), OneDay: true}
	reader, err := k.source.client.Replay(ctx, id, options)
	if err != nil {
		return fromSource(err)
	}
	defer reader.Close()
	for {
		_, b, err := reader.NextBatch(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fromSource(err)
		}
		if err := fetched.Add(b); err != nil {
			return err
		}
	}

	attach := catalog.Mutation{Recording: id, Copying: true}
	for unfinished := true; unfinished && err == nil; {
		if ours, err = k.epoch.Usable(ctx, id); err == nil {
			unfinished, err = k.mirror.Files.AttachTurn(ctx, k.epoch, ours, attach, &theirs.Start)
		}
	}
	return err
}
