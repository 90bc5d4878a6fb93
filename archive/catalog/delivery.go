package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Delivery is a replay that one client asked for, and that whoever opens a subscription receives.
type Delivery struct {
	ID           Index       `json:"id"` // the entry that added it
	Subscription string      `json:"subscription"`
	Recording    RecordingID `json:"recording"`
	Added        batch.Time  `json:"added"`

	// The range, as it was worked out in the catalog of entry AsOf.
	From         Cursor         `json:"from"`
	Until        batch.Position `json:"until"`
	AsOf         Index          `json:"as_of"`
	Follow       bool           `json:"follow,omitempty"`
	ThroughStops bool           `json:"through_stops,omitempty"`
	// OneDay ends it at a roll. Tag finds its chain once its own day has expired. Format 2 adds both.
	OneDay bool      `json:"one_day,omitempty"`
	Tag    batch.Tag `json:"tag,omitempty"`
	// ByName fails it at a stop, once its channel goes on in another recording. Format 2 adds it.
	ByName bool `json:"by_name,omitempty"`
	// What only messages still to come can turn into positions.
	Since  *batch.Time `json:"since,omitempty"`
	Before *batch.Time `json:"before,omitempty"`
	Length *uint64     `json:"length,omitempty"`

	// Bound is where the replay waits until it is raised, or Unbounded.
	Bound batch.Position `json:"bound"`
	// Taken is the entry that gave it to its present receiver, or 0.
	Taken Index `json:"taken,omitempty"`
}

// reads reports whether a delivery may have messages of a day to send.
func (c *Catalog) reads(d Delivery, day *Recording) bool {
	if d.Recording == day.ID {
		return true
	}
	if d.OneDay || d.Recording > day.ID || day.Chain == 0 {
		return false
	}
	newest, err := c.CarriedOn(d.Recording, d.Tag)
	return err == nil && newest.Chain == day.Chain
}

// DeliveryChange adds a delivery, or does one of three things to the one with that ID.
type DeliveryChange struct {
	Add *Delivery `json:"add,omitempty"`
	// Limit is the proposer's limit on deliveries.
	Limit int `json:"limit,omitempty"`

	ID    Index           `json:"id,omitempty"`
	Take  bool            `json:"take,omitempty"`
	Bound *batch.Position `json:"bound,omitempty"`
	End   bool            `json:"end,omitempty"`
	// Taken, if set, refuses the change unless that receiver still has the delivery.
	Taken Index `json:"taken,omitempty"`
}

// Delivery returns a delivery that has not ended. If taken is set, that receiver must still have it.
func (c *Catalog) Delivery(id, taken Index) (Delivery, error) {
	at := slices.IndexFunc(c.Deliveries, func(d Delivery) bool { return d.ID == id })
	switch {
	case at < 0:
		return Delivery{}, fault.New(fault.Stopped, "replay %d has finished or was stopped", id)
	case taken != 0 && c.Deliveries[at].Taken != taken:
		return Delivery{}, fault.New(fault.Fenced, "another receiver of %q has taken over replay %d",
			c.Deliveries[at].Subscription, id)
	}
	return c.Deliveries[at], nil
}

func (c *Catalog) changeDelivery(change DeliveryChange, now batch.Time) error {
	if change.Add != nil {
		if len(c.Deliveries) >= change.Limit {
			return fault.New(fault.Limit,
				"%d replays to subscriptions are unfinished, which is the limit; stop one or raise max_replays",
				len(c.Deliveries))
		}
		added := *change.Add
		r, err := c.Recording(added.Recording)
		if c.Format() >= Format2 && err == nil && added.From.Position < r.Start {
			return changedMeanwhile(r) // retention has overtaken the range since it was worked out
		}
		added.ID, added.Added = c.Index, now
		c.Deliveries = append(slices.Clip(c.Deliveries), added)
		return nil
	}
	d, err := c.Delivery(change.ID, change.Taken)
	if err != nil {
		return err
	}
	at := slices.Index(c.Deliveries, d)
	c.Deliveries = slices.Clone(c.Deliveries)
	switch {
	case change.End:
		c.Deliveries = slices.Delete(c.Deliveries, at, at+1)
	case change.Take:
		c.Deliveries[at].Taken = c.Index
	case change.Bound == nil:
		return errNoOperation
	case d.Bound == Unbounded:
		return fault.New(fault.Conflict, "replay %d has no bound; give it one when asking for it", d.ID)
	case *change.Bound < d.Bound:
		return fault.New(fault.OutOfRange,
			"replay %d may already have been sent up to position %d; a bound can only be raised",
			d.ID, d.Bound).At(d.Bound)
	default:
		c.Deliveries[at].Bound = *change.Bound
	}
	return nil
}
