package catalog

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// provenAfter is how long an epoch of the preferred member must last to show that it can lead.
const provenAfter = 5 * time.Minute

// Preference says which member should lead. The zero value prefers nobody.
type Preference struct {
	// Name outlives the member's disk, as an id would not.
	Name string `json:"name,omitempty"`
	// Returns counts the tries to return leadership there since it last led for long. The count is in the
	// catalog because each try may be made by another leader.
	Returns int `json:"returns,omitempty"`
}

// Names reports whether a member is the preferred one.
func (p Preference) Names(id MemberID) bool { return p.Name != "" && p.Name == id.Name() }

// Prefer sets the preferred leader, or clears it if Name is empty. Either way the count of returns starts afresh.
type Prefer struct {
	Name string `json:"name"`
}

func (c *Catalog) prefer(name string) {
	before := c.Preferred.Name
	c.Preferred = Preference{Name: name}
	noRecording := &Recording{}
	switch name {
	case before:
	case "":
		c.announce(EventPreferenceCleared, noRecording, 0, before)
	default:
		c.announce(EventLeaderPreferred, noRecording, 0, name)
	}
}

// countReturn refuses a try that an operator's change of mind has overtaken.
func (c *Catalog) countReturn(name string) error {
	if name != c.Preferred.Name {
		return fault.New(fault.Conflict, "%s is no longer the preferred leader", name)
	}
	c.Preferred.Returns++
	return nil
}

// forgetReturnsIfProven looks at the epoch that is about to give way to the next.
func (c *Catalog) forgetReturnsIfProven(now batch.Time) {
	lasted := now.Std().Sub(c.Epoch.Opened.Std())
	if c.Preferred.Names(c.Epoch.Leader) && lasted >= provenAfter {
		c.Preferred.Returns = 0
	}
}

// dropPreferenceUnlessSeated lets the preference leave with its member. A replacement under another
// name does not inherit it, since nothing says that the newcomer stands in the same place.
func (c *Catalog) dropPreferenceUnlessSeated(seated []MemberID) {
	if !slices.ContainsFunc(seated, c.Preferred.Names) {
		c.prefer("")
	}
}
