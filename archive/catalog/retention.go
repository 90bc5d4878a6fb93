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
	maxLeases   = 256
)

// Retention says when a recording's oldest segments are deleted. A zero field sets no limit.
type Retention struct {
	MaxBytes int64         `json:"max_bytes,omitempty"`
	MaxAge   time.Duration `json:"max_age_ns,omitempty"`
	// LocalBytes and LocalAge say when the members leave segments to the cold store, where they can still be read.
	// A zero field takes the members' default. Format 2 adds them.
	LocalBytes int64         `json:"local_bytes,omitempty"`
	LocalAge   time.Duration `json:"local_age_ns,omitempty"`
}

// Hold keeps every message of a recording from Position on.
type Hold struct {
	Name     string         `json:"name"`
	Position batch.Position `json:"position"`
}

// Lease keeps retention from deleting the messages from Position on, which a replication has yet to copy.
// The leader removes it once it has lapsed. Unlike a hold, it does not prevent an operator's purge.
type Lease struct {
	Name     string         `json:"name"`
	Position batch.Position `json:"position"`
	// Lapses is when it ends unless it is renewed. A lease that has lapsed already removes the one of its name.
	Lapses batch.Time `json:"lapses"`
}

// Authority is how much a caller may do to the holds of others.
type Authority string

// The authorities. The empty one, where there are no credentials, may do all and protects nothing.
const (
	AsWriter Authority = "write"
	AsAdmin  Authority = "admin"
)

// NeededFrom returns the position from which retention must spare a recording, for a hold, a lease or a consumer
// of its chain, or a replay to a subscription. It is Unbounded if nothing needs any of it.
func (c *Catalog) NeededFrom(r *Recording) batch.Position {
	return min(c.KeptFrom(r), c.neededForUpload(r))
}

// KeptFrom is NeededFrom as it will be once all is uploaded.
func (c *Catalog) KeptFrom(r *Recording) batch.Position {
	needed := c.consumedFrom(r)
	newest := c.NewestDay(r)
	if c.awaitsStandby(newest) {
		return c.OldestDay(r).Start
	}
	for _, held := range newest.Holds {
		needed = min(needed, held)
	}
	for _, l := range newest.Leases {
		needed = min(needed, l.Position)
	}
	for _, d := range c.Deliveries {
		from := d.From.Position
		if d.Follow && d.Taken != 0 {
			// A replay that follows never finishes, so keeping its whole range would fill the disk. Once it
			// has a receiver, only what lies past the bound at which it pauses is kept.
			from = d.Bound
		}
		// One that a purge has overtaken can only fail, and needs nothing.
		if c.reads(d, r) && from >= c.OldestDay(r).Start {
			needed = min(needed, from)
		}
	}
	return needed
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
	if limits.MaxBytes < 0 || limits.MaxAge < 0 || limits.LocalBytes < 0 || limits.LocalAge < 0 {
		return fault.New(fault.Invalid, "a retention limit cannot be negative; use 0 for none")
	}
	r.Retention = limits
	return nil
}

// checkMayChange keeps a writer from moving or releasing an admin's hold.
func (r *Recording) checkMayChange(hold string, by Authority) error {
	if by == AsWriter && slices.Contains(r.AdminHolds, hold) {
		return fault.New(fault.Forbidden,
			"an admin has set the hold %q, so changing it needs the role admin; use another credential", hold)
	}
	return nil
}

func (c *Catalog) hold(r *Recording, h Hold, by Authority) error {
	if err := r.checkMayChange(h.Name, by); err != nil {
		return err
	}
	_, known := r.Holds[h.Name]
	oldest := c.OldestDay(r)
	switch {
	case h.Name == "" || len(h.Name) > maxHoldName:
		return fault.New(fault.Invalid, "a hold's name must be 1 to %d bytes long", maxHoldName)
	case h.Position < oldest.Start:
		return fault.New(fault.Purged, "position %d cannot be held: recording %d now starts at %d",
			h.Position, oldest.ID, oldest.Start).At(oldest.Start)
	case !known && len(r.Holds) >= maxHolds:
		return fault.New(fault.Limit, "recording %d has %d holds, which is the limit; release one", r.ID, maxHolds)
	}
	holds := map[string]batch.Position{}
	maps.Copy(holds, r.Holds)
	holds[h.Name] = h.Position
	r.Holds = holds
	if by == AsAdmin && !slices.Contains(r.AdminHolds, h.Name) {
		r.AdminHolds = append(slices.Clip(r.AdminHolds), h.Name)
	}
	return nil
}

// release removes a hold, or else a lease.
func release(r *Recording, name string, by Authority) error {
	_, held := r.Holds[name]
	leased := r.hasLease(name)
	switch {
	case !held && !leased:
		return fault.New(fault.NotFound, "recording %d has no hold %q; describe it to see its holds", r.ID, name)
	case !held && by == AsWriter:
		return fault.New(fault.Forbidden,
			"%q is a replication's, so releasing it needs the role admin; use another credential", name)
	case !held:
		r.dropLease(name)
		return nil
	}
	if err := r.checkMayChange(name, by); err != nil {
		return err
	}
	r.AdminHolds = without(r.AdminHolds, func(hold string) bool { return hold == name })
	r.Holds = maps.Clone(r.Holds)
	delete(r.Holds, name)
	if len(r.Holds) == 0 {
		r.Holds = nil
	}
	return nil
}

// lease sets, renews or removes a lease. A position below the recording's start counts as the start,
// since the reader wants whatever is left.
func (c *Catalog) lease(r *Recording, l Lease, now batch.Time) error {
	r.dropLease(l.Name)
	if l.Lapses <= now {
		return nil
	}
	if len(r.Leases) >= maxLeases {
		return fault.New(fault.Limit, "%d replications hold recording %d, which is the limit; release one",
			maxLeases, r.ID)
	}
	l.Position = max(l.Position, c.OldestDay(r).Start)
	r.Leases = append(r.Leases, l)
	return nil
}

func (r *Recording) hasLease(name string) bool {
	return slices.ContainsFunc(r.Leases, func(l Lease) bool { return l.Name == name })
}

func (r *Recording) dropLease(name string) {
	r.Leases = without(r.Leases, func(l Lease) bool { return l.Name == name })
}

// without returns a copy of a shared list, less the unwanted entries. It is nil if none is left.
func without[T string | Lease | Move | Loss | Subscription | Mark | Standby | IDRange | Revocation](
	list []T, unwanted func(T) bool,
) (kept []T) {
	for _, entry := range list {
		if !unwanted(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}
