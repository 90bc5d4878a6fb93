package check

import (
	"slices"
	"strings"
)

// Trespass is a call by someone who has no right to a round's channels, or not enough.
type Trespass struct {
	Interval
	Caller, What string
	// AboutOneSite marks a call about a site's members, which the client will not send on to the other site.
	AboutOneSite bool `json:",omitempty"`
	// Due is the refusal that it must get, or OK for a list, which must leave those channels out.
	Due     Outcome
	Outcome Outcome
	// Told is the whole answer or error, unless the caller may know of the channels or has named one itself.
	Told string `json:",omitempty"`
}

// checkTrespasses lets an outage stand in for any answer. That a refused change had no effect is for the other rules
// to find, since none of them knows of it.
func (h *History) checkTrespasses(v *verdict) {
	for _, t := range h.Trespasses {
		// An idle client may hear of a switch only during its next call.
		withheld := t.Outcome == Conflict && t.AboutOneSite && h.switchedIn(Interval{0, t.Return})
		outage := withheld || t.Outcome == Standby && h.switchedIn(t.Interval)
		if !outage && !slices.Contains([]Outcome{t.Due, Unavailable, Unknown, Abandoned}, t.Outcome) {
			v.add(Admitted, "after %v, %s got %q and not %q for %s: %.300s",
				t.Call, t.Caller, t.Outcome, t.Due, t.What, t.Told)
		}
		for channel := range h.Levels {
			if strings.Contains(t.Told, channel) {
				v.add(Disclosed, "after %v, %s was told of %s for %s: %.2000s",
					t.Call, t.Caller, channel, t.What, t.Told)
			}
		}
	}
}
