package catalog

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"
	"sort"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// A released name loses its numbering. Were it claimed again it would count from 0, and a resend under it
// would pass for new. So a recording remembers every name that it has released, and refuses it for good.

const (
	// MaxClaims is how many producer names a recording has at a time.
	MaxClaims = 1024
	// maxReleased bounds the size of a recording's entry.
	maxReleased = 100_000
	// fingerprintSize makes one new name in ten million pass for a released one, when there are maxReleased.
	fingerprintSize = 5
)

// Claim is the present holder of a producer name.
type Claim struct {
	Producer   batch.ProducerID `json:"producer"`
	Generation Index            `json:"generation"`
}

// Released is the set of a recording's released names.
type Released struct {
	// Fingerprints has the first bytes of each name's SHA-256, in order.
	Fingerprints []byte `json:"fingerprints"`
	// At is the entry of the newest release.
	At Index `json:"at"`
}

func fingerprint(name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return sum[:fingerprintSize]
}

// Len is the number of names.
func (s Released) Len() int { return len(s.Fingerprints) / fingerprintSize }

func (s Released) find(wanted []byte) (at int, found bool) {
	return sort.Find(s.Len(), func(i int) int {
		return bytes.Compare(wanted, s.Fingerprints[i*fingerprintSize:][:fingerprintSize])
	})
}

func (s Released) with(name string, entry Index) Released {
	at, _ := s.find(fingerprint(name))
	before, after := s.Fingerprints[:at*fingerprintSize], s.Fingerprints[at*fingerprintSize:]
	return Released{Fingerprints: slices.Concat(before, fingerprint(name), after), At: entry}
}

// Lacks returns those of another recording's fingerprints that are not in the set.
func (s Released) Lacks(fingerprints []byte) (lacking []byte) {
	for one := range slices.Chunk(fingerprints, fingerprintSize) {
		if _, found := s.find(one); !found {
			lacking = append(lacking, one...)
		}
	}
	return lacking
}

// HasReleased reports whether a producer name was released, and so cannot be claimed.
func (r *Recording) HasReleased(name string) bool {
	if _, claimed := r.Claims[name]; claimed {
		return false
	}
	_, found := r.Released.find(fingerprint(name))
	return found
}

// CheckNotReleased refuses a producer whose name was released.
func (r *Recording) CheckNotReleased(name string) error {
	if !r.HasReleased(name) {
		return nil
	}
	return fault.New(fault.Fenced,
		"recording %d has released the producer name %q, and can no longer tell a resend under it from new "+
			"messages; send only what is new, under another name", r.ID, name)
}

// ReleasedProducers returns a test for the ids of released names. An id that is newer than the last release
// passes for claimed, since a member can have a producer's batches before it has the claim.
func (r *Recording) ReleasedProducers() func(batch.ProducerID) bool {
	claimed := make(map[batch.ProducerID]bool, len(r.Claims))
	for _, claim := range r.Claims {
		claimed[claim.Producer] = true
	}
	return func(id batch.ProducerID) bool { return id.Named() && Index(id) < r.Released.At && !claimed[id] }
}

// claim gives a name to a new holder. If the recording is full, the first of the spare claims that still
// stands makes room.
func (c *Catalog) claim(r *Recording, name string, spare []Index) error {
	if r.Stopped {
		return errStopped(r)
	}
	if err := r.CheckNotReleased(name); err != nil {
		return err
	}
	// An import marks a recording with a name as it starts it, and a replication claims those of its source.
	if name != AeronProducer && r.CreatedBy != c.Index && !r.Replicating() {
		if err := r.CheckTakesMessages(); err != nil {
			return err
		}
	}
	if r.Has(IsEnding) {
		return errStopped(r)
	}
	claim, known := r.Claims[name]
	if !known {
		if err := c.makeRoomForName(r, spare); err != nil {
			return err
		}
		claim.Producer = batch.ProducerID(c.Index)
	}
	claim.Generation = c.Index
	claims := make(map[string]Claim, len(r.Claims)+1)
	maps.Copy(claims, r.Claims)
	claims[name] = claim
	r.Claims = claims
	return nil
}

func errStopped(r *Recording) error {
	return fault.New(fault.Stopped, "recording %d is stopped; extend it or start a new one", r.ID)
}

func (c *Catalog) makeRoomForName(r *Recording, spare []Index) error {
	if len(r.Claims) < MaxClaims {
		return nil
	}
	for _, generation := range spare {
		// A generation is a catalog entry, so only one name can have it.
		for name, claim := range r.Claims {
			if claim.Generation == generation {
				return c.releaseName(r, name)
			}
		}
	}
	return fault.New(fault.Limit,
		"recording %d has %d producer names, which is the limit; reuse one, or release one that is finished",
		r.ID, MaxClaims)
}

// releaseName is refused on a stopped recording, where a retry compares its input with the name's messages.
func (c *Catalog) releaseName(r *Recording, name string) error {
	_, claimed := r.Claims[name]
	switch {
	case r.HasReleased(name):
		return nil
	case !claimed:
		return fault.New(fault.NotFound, "recording %d has no producer name %q; list its names", r.ID, name)
	case r.Stopped:
		return fault.New(fault.Stopped, "recording %d is stopped, and keeps its names until it is extended", r.ID)
	case r.HasFrames() && name == AeronProducer:
		return fault.New(fault.Conflict,
			"recording %d could take no more Aeron frames without the name %q; stop the recording instead", r.ID, name)
	case r.Released.Len() >= maxReleased:
		return fault.New(fault.Limit,
			"recording %d has released %d producer names, which is the limit; reuse a name that it still has, "+
				"or stop it and start a new one", r.ID, maxReleased)
	}
	c.dropName(r, name)
	return nil
}

func (c *Catalog) dropName(r *Recording, name string) {
	r.Released = r.Released.with(name, c.Index)
	r.Claims = maps.Clone(r.Claims)
	delete(r.Claims, name)
	if len(r.Claims) == 0 {
		r.Claims = nil
	}
}

// releaseAsSourceDid gives a copy the fingerprints of names that its source has released. Their messages come
// without a name from then on, so any numbering that the copy has for one of them would fall behind.
func (c *Catalog) releaseAsSourceDid(r *Recording, fingerprints []byte) error {
	if len(fingerprints)%fingerprintSize != 0 {
		return fault.New(fault.Invalid, "the source's list of released producer names is malformed")
	}
	all := slices.Collect(slices.Chunk(slices.Concat(r.Released.Fingerprints, fingerprints), fingerprintSize))
	slices.SortFunc(all, bytes.Compare)
	all = slices.CompactFunc(all, bytes.Equal)
	// There is room for as many of the source's as of the recording's own.
	if len(all) > 2*maxReleased {
		return fault.New(fault.Limit,
			"recording %d and its source have released too many producer names; replicate with --new", r.ID)
	}
	r.Released = Released{Fingerprints: slices.Concat(all...), At: c.Index}
	r.Claims = maps.Clone(r.Claims)
	maps.DeleteFunc(r.Claims, func(name string, _ Claim) bool {
		_, released := r.Released.find(fingerprint(name))
		return released
	})
	if len(r.Claims) == 0 {
		r.Claims = nil
	}
	return nil
}

// releaseUncounted comes with a cut into attached segments. The producer state reaches only so far back
// into those, and a name that went on from a guess would skip messages that are no longer stored.
func (c *Catalog) releaseUncounted(r *Recording, cutAt batch.Position) {
	if c.Format() < Format2 || cutAt >= r.ProducersAt {
		return
	}
	table, _ := producers.Decode(r.Producers) // no log opens with a malformed one
	for name, claim := range r.Claims {
		// Aeron's frames go on from a byte position, so their writer's numbering does not matter.
		writesFrames := r.HasFrames() && name == AeronProducer
		if !writesFrames && !table.ReachesBackTo(claim.Producer, cutAt) {
			c.dropName(r, name)
		}
	}
}
