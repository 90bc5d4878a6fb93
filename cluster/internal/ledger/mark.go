package ledger

import (
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Mark is one recording's place in the mark file. That is a shared mapping, so setting it takes no
// system call and survives the death of the process. Each method takes the mark's own lock.
type Mark struct{ slots *markSlots }

type markSlots struct {
	mu sync.Mutex // keeps a write from being lost while the file is made again
	// Between writes, committed is never past held.
	held, committed *slot
}

// Set must come before the acknowledgement that it allows, and before a cut that the catalog orders.
func (m Mark) Set(end batch.Position) { m.SetCommitted(end, 0) }

// SetCommitted is Set that also notes a commit position. That falls again only with the end.
func (m Mark) SetCommitted(end, commit batch.Position) {
	s := m.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	known := max(uint64(commit), s.committed.end.Load())
	s.committed.end.Store(min(known, uint64(end)))
	s.held.end.Store(uint64(end))
}

// Committed returns how much of what the member holds is known to be committed.
func (m Mark) Committed() batch.Position {
	s := m.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	return batch.Position(s.committed.end.Load())
}

// moveTo carries the mark over to another table, in which two slots must be reserved.
func (m Mark) moveTo(table *slotTable) {
	s := m.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = table.copyOf(s.held)
	s.committed = table.copyOf(s.committed)
}
