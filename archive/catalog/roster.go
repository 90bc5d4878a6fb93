package catalog

import (
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	maxRevocations         = 4096
	rememberedReplacements = 64
)

// Start is one start of a member's process. A directory that does not know of the start that the
// catalog names has gone back in time, or is a copy whose original has run since.
type Start struct {
	Number uint64 `json:"number"`
	// Token is random, because a restored directory counts its starts over again.
	Token string `json:"token"`
}

// KeyID is the SHA-256 of a certificate's public key, in hexadecimal. A renewal keeps the key, so
// this names a certificate and all of its renewals.
type KeyID string

// Enrolment is what a member has told the cluster about itself.
type Enrolment struct {
	Member MemberID `json:"member"`
	Start  Start    `json:"start"`
	Key    KeyID    `json:"key,omitempty"`
}

// Revocation takes a certificate back.
type Revocation struct {
	Key  KeyID  `json:"key"`
	Name string `json:"name"`
	// Removed means that it was the certificate of a member that has been removed.
	Removed bool `json:"removed,omitempty"`
}

// Replacement notes, by name, that one member has taken another's seat.
type Replacement struct {
	Newcomer string `json:"newcomer"`
	Replaced string `json:"replaced"`
}

// Revocation returns the entry that revokes a key, if there is one.
func (h *Head) Revocation(key KeyID) (Revocation, bool) {
	at := slices.IndexFunc(h.Revoked, func(r Revocation) bool { return r.Key == key })
	if at < 0 {
		return Revocation{}, false
	}
	return h.Revoked[at], true
}

func (c *Catalog) enrol(e Enrolment) error {
	if e.Start.Number < c.Members[e.Member].Start.Number {
		return fault.New(fault.Conflict, "%s has started again since start %d", e.Member.Name(), e.Start.Number)
	}
	members := map[MemberID]Enrolment{}
	maps.Copy(members, c.Members)
	members[e.Member] = e
	c.Members = members
	return nil
}

// holderOf returns the first member, by id, that uses a key.
func (c *Catalog) holderOf(key KeyID) (MemberID, bool) {
	for _, id := range slices.Sorted(maps.Keys(c.Members)) {
		if c.Members[id].Key == key {
			return id, true
		}
	}
	return "", false
}

func (c *Catalog) revoke(r Revocation) error {
	if _, revoked := c.Revocation(r.Key); revoked {
		return nil
	}
	if holder, inUse := c.holderOf(r.Key); inUse {
		return fault.New(fault.Conflict,
			"the member %s uses this certificate; give it a new one first, or remove it, which revokes it too",
			holder.Name())
	}
	// A removal must always finish, so its revocation is let past the limit.
	if len(c.Revoked) >= maxRevocations && !r.Removed {
		return fault.New(fault.Limit, "%d certificates are revoked, which is the limit; move to a new CA",
			maxRevocations)
	}
	c.Revoked = append(slices.Clip(c.Revoked), r)
	return nil
}

// endChange closes a membership change. seated lists the members that are left, or is nil in format 1.
func (c *Catalog) endChange(seated []MemberID) {
	change := c.Change
	c.Change = nil
	if seated == nil {
		return
	}
	if change != nil && change.Add != "" && change.Remove != "" {
		c.noteReplacement(Replacement{Newcomer: change.Add.Name(), Replaced: change.Remove.Name()})
	}
	c.dropPreferenceUnlessSeated(seated)
	before := c.Members
	c.Members = maps.Clone(before)
	maps.DeleteFunc(c.Members, func(id MemberID, _ Enrolment) bool { return !slices.Contains(seated, id) })
	for _, id := range slices.Sorted(maps.Keys(before)) {
		if key := before[id].Key; key != "" {
			// This is refused for a key that a remaining member uses, such as a wiped member's new self.
			_ = c.revoke(Revocation{Key: key, Name: id.Name(), Removed: true})
		}
	}
}

// noteReplacement remembers that one member has replaced another. It forgets any replacement the other
// way round, so that two names can take turns at a seat.
func (c *Catalog) noteReplacement(done Replacement) {
	if done.Newcomer == done.Replaced {
		return
	}
	opposite := Replacement{Newcomer: done.Replaced, Replaced: done.Newcomer}
	kept := slices.DeleteFunc(slices.Clone(c.Replacements), func(r Replacement) bool {
		return r == done || r == opposite
	})
	kept = kept[max(0, len(kept)-rememberedReplacements+1):]
	c.Replacements = append(kept, done)
}
