// Package cursors is a member's part in consumers. On the leader it gathers their commits into few catalog
// entries and knows which are running. On any member it says how far behind they are.
package cursors

import (
	"maps"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// runningFor is how long a consumer counts as running after its process was last heard.
const runningFor = 4 * api.ConsumerBeat

// Keeper serves a member that has started. Its exported fields are set before any method is called, and not
// changed afterwards. It does nothing unless it is asked.
type Keeper struct {
	Plane *plane.Plane
	Clock *clock.Clock

	proposing wait.Turn
	nextEntry time.Time // the earliest for another entry of commits; it belongs to whoever is proposing
	dating    wait.Turn

	mu        sync.Mutex // guards the rest, and is held over nothing else
	gathering *round
	memos     map[catalog.Index]memo
}

// memo is what this member remembers of a consumer beside the catalog.
type memo struct {
	// The process of that generation last called from that address, at that time.
	generation catalog.Index
	address    string
	heard      time.Time

	// The message at that place was recorded at that time.
	dated   place
	stamped batch.Time
}

// place is one message for good: a message that is later written at its position has another span.
type place struct {
	day      catalog.RecordingID
	position batch.Position
	span     batch.SpanID
}

// Hear notes that a consumer's process has called.
func (p *Keeper) Hear(k *catalog.Consumer, address string) {
	p.remember(k.ID, func(m *memo) { m.generation, m.address, m.heard = k.Generation, address, time.Now() })
}

// HearLast notes that it has finished.
func (p *Keeper) HearLast(k *catalog.Consumer) {
	p.remember(k.ID, func(m *memo) { m.heard = time.Time{} })
}

func (m memo) isRunning(k *catalog.Consumer) bool {
	return m.generation == k.Generation && time.Since(m.heard) < runningFor
}

func (p *Keeper) recall(id catalog.Index) memo {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.memos[id]
}

// remember also forgets deleted consumers, once they are as many as the others.
func (p *Keeper) remember(id catalog.Index, change func(*memo)) {
	const few = 64
	c := p.Plane.Reconciled()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.memos == nil {
		p.memos = map[catalog.Index]memo{}
	}
	if c != nil && len(p.memos) > 2*c.Consumers.Len()+few {
		maps.DeleteFunc(p.memos, func(id catalog.Index, _ memo) bool { return c.Consumers.Get(uint64(id)) == nil })
	}
	m := p.memos[id]
	change(&m)
	p.memos[id] = m
}
