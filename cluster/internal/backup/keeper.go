// Package backup keeps a cluster's history in its cold store. The leader decides what to upload, has a follower do it,
// enters the object in the catalog, writes the manifests, and deletes what nothing needs any more.
//
// Only the catalog says what is uploaded, and only the newest epoch can change the catalog. So whatever a deposed
// leader or a failed upload leaves in the store is named by nothing, and is collected.
package backup

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Keeper is a member's part in that work. Its exported fields are set before any method is called, and not changed
// afterwards. A method that takes an epoch is for the leader.
type Keeper struct {
	Self  *peer.Self
	Calls *peer.Calls
	Store *store.Store
	Plane *plane.Plane
	Clock *clock.Clock
	IDs   ids.Source
	Log   zerolog.Logger
	// Bucket is nil if the member has no cold store.
	Bucket bucket.Bucket
	Settings

	jobs    jobs
	trouble atomic.Pointer[string] // see Watch
	leading atomic.Pointer[leader]
}

// Settings are a member's settings for its cold store.
type Settings struct {
	URL string
	// Every is the time between backups, and Grace how long one is kept after the next.
	Every, Grace time.Duration
	// Rate bounds the bytes of segments that the member uploads in a second, unless it is zero.
	Rate int64
}

// leader is a Keeper's work in one epoch.
type leader struct {
	keeper *Keeper
	epoch  *epoch.Epoch
	began  time.Time
	board  board

	// unentered has the keys of the objects that have been ordered, and may yet enter the catalog.
	unentered table[string, bool]
	// shunned says until when a follower is not asked to upload.
	shunned table[catalog.MemberID, time.Time]
	// borrowed is set once the store has a marker for each cluster whose objects the catalog names.
	borrowed bool
	// A manifest may yet be written of the catalog inHand, and of the moment of a full round that is under way.
	inHand atomic.Pointer[catalog.Catalog]
	moment atomic.Pointer[moment]
	// writing is taken while a manifest is written, and guards manifests.
	writing   wait.Turn
	manifests manifests
}

// Lead is a leader's duty. It backs the cluster up until the epoch ends.
func (k *Keeper) Lead(e *epoch.Epoch) {
	if k.Bucket == nil {
		return
	}
	l := &leader{keeper: k, epoch: e, began: time.Now()}
	l.board.open()
	l.inHand.Store(k.Store.Applied())
	k.leading.Store(l)
	defer k.leading.CompareAndSwap(l, nil)

	var collector sync.WaitGroup
	collector.Go(l.keepCollecting)
	l.keepBackingUp()
	collector.Wait()
}

// Report says how this member's cold store is. It is zero if there is none.
func (k *Keeper) Report() (report api.ColdReport) {
	if k.Bucket == nil {
		return report
	}
	if l := k.leading.Load(); l != nil && !l.epoch.Ended() {
		report = l.board.report()
		report.Tried, report.Every, report.Now = time.Since(l.began), k.Every, k.Clock.Now()
	}
	report.URL = k.URL
	if trouble := k.trouble.Load(); trouble != nil {
		report.Trouble = *trouble
	}
	return report
}

func (l *leader) commit(change catalog.ColdChange) error {
	return l.epoch.Commit(l.epoch.Context(), catalog.Mutation{Cold: &change})
}

// table is a map that may be used concurrently. The zero value is empty.
type table[K comparable, V time.Time | bool] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (t *table[K, V]) set(key K, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	t.entries[key] = value
}

func (t *table[K, V]) remove(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, key)
}

func (t *table[K, V]) all() map[K]V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.entries)
}
