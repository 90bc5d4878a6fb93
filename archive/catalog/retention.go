package catalog

import (
	"maps"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	maxHolds    = 1024
	maxHoldName = 255
)

// Retention says when a recording's oldest segments are deleted. A zero field sets no limit.
type Retention struct {
	MaxBytes int64         `json:"max_bytes,omitempty"`
	MaxAge   time.Duration `json:"max_age_ns,omitempty"`
}

// Hold keeps every message of a recording from Position on.
type Hold struct {
	Name     string         `json:"name"`
	Position batch.Position `json:"position"`
}

// LowestHold returns the hold that keeps most, if there is one.
func (r *Recording) LowestHold() (lowest Hold, held bool) {
	for _, name := range slices.Sorted(maps.Keys(r.Holds)) {
		if !held || r.Holds[name] < lowest.Position {
			lowest, held = Hold{name, r.Holds[name]}, true
		}
	}
	return lowest, held
}

// checkUnheld refuses to drop messages below end if a hold keeps any of them.
func (r *Recording) checkUnheld(end batch.Position) error {
	if hold, held := r.LowestHold(); held && hold.Position < end {
		return fault.New(fault.Conflict, "the hold %q keeps recording %d from position %d on; release or move it first",
			hold.Name, r.ID, hold.Position).At(hold.Position)
	}
	return nil
}

func retain(r *Recording, limits Retention) error {
	if limits.MaxBytes < 0 || limits.MaxAge < 0 {
		return fault.New(fault.Invalid, "a retention limit cannot be negative; use 0 for none")
	}
	r.Retention = limits
	return nil
}

func hold(r *Recording, h Hold) error {
	_, known := r.Holds[h.Name]
	switch {
	case h.Name == "" || len(h.Name) > maxHoldName:
		return fault.New(fault.Invalid, "a hold's name must be 1 to %d bytes long", maxHoldName)
	case h.Position < r.Start:
		return fault.New(fault.Purged, "position %d cannot be held: recording %d now starts at %d", h.Position, r.ID, r.Start).At(r.Start)
	case !known && len(r.Holds) >= maxHolds:
		return fault.New(fault.Limit, "recording %d has %d holds, which is the limit; release one", r.ID, maxHolds)
	}
	holds := map[string]batch.Position{}
	maps.Copy(holds, r.Holds)
	holds[h.Name] = h.Position
	r.Holds = holds
	return nil
}

func release(r *Recording, name string) error {
	if _, known := r.Holds[name]; !known {
		return fault.New(fault.NotFound, "recording %d has no hold %q; describe it to see its holds", r.ID, name)
	}
	r.Holds = maps.Clone(r.Holds)
	if delete(r.Holds, name); len(r.Holds) == 0 {
		r.Holds = nil
	}
	return nil
}
