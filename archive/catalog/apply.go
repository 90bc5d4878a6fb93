package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Apply returns the catalog after the mutation at an index of the log, which must be above c.LogIndex. A refused
// mutation advances the index and changes nothing else. It costs what the mutation touches.
func (c *Catalog) Apply(index Index, m Mutation) (*Catalog, Outcome, error) {
	unchanged := *c
	unchanged.Index = index + c.IndexOffset
	if earlier, repeated, err := c.Repeated(m); repeated || err != nil {
		return &unchanged, earlier, err
	}
	next := unchanged
	subject, err := next.mutate(m)
	if err != nil {
		return &unchanged, Outcome{}, err
	}
	next.fileDrafts()
	next.settleObjects(c)
	if next.Site.Role != SiteStandby { // whose events have their source's times
		next.timeEventsAfter(c.LastEvent, m.Time)
	}
	outcome := Outcome{Request: m.Request, Index: next.Index, Recording: subject, Digest: m.Digest, Count: next.counted}
	next.counted = 0
	if m.Request != "" {
		next.Outcomes.remember(new(outcome))
	}
	return &next, outcome, nil
}

func (c *Catalog) mutate(m Mutation) (RecordingID, error) {
	if err := c.checkRole(m); err != nil {
		return 0, err
	}
	c.SpanOffset += m.SpanJump
	switch {
	case m.RaiseFormat == 0 && m.Format() > c.Format():
		return 0, fault.New(fault.Conflict, "the mutation needs format %d, and the catalog is at %d",
			m.Format(), c.Format())
	case m.OpenEpoch != nil:
		c.forgetReturnsIfProven(m.Time)
		c.Epoch = Epoch{Number: c.Index, Leader: m.OpenEpoch.Leader, Voters: m.OpenEpoch.Voters, Opened: m.Time}
		return 0, nil
	case m.Epoch != c.Epoch.Number:
		return 0, fault.New(fault.Unavailable, "epoch %d has given way to epoch %d; try again", m.Epoch, c.Epoch.Number)
	case m.StartSpans != nil:
		return 0, c.startSpans(m.StartSpans, m.Time)
	case m.BeginChange != nil:
		c.Change = m.BeginChange
		return 0, nil
	case m.EndChange:
		c.endChange(m.Seated)
		return 0, nil
	case m.RaiseFormat != 0:
		return 0, c.raiseFormat(m.RaiseFormat)
	case m.Enrol != nil:
		return 0, c.enrol(*m.Enrol)
	case m.Revoke != nil:
		return 0, c.revoke(*m.Revoke)
	case m.Prefer != nil:
		c.prefer(m.Prefer.Name)
		return 0, nil
	case m.ReturnLeader != "":
		return 0, c.countReturn(m.ReturnLeader)
	case m.NoteLoss != nil && m.Recording == 0:
		c.noteLostEntries(m.NoteLoss.Member)
		return 0, nil
	case m.AcknowledgeLosses && m.Recording == 0:
		c.LostEntriesOn = nil
		c.Site.SetAside, c.Site.SetAsideCount = nil, 0
		return 0, nil
	case m.Site != nil:
		return 0, c.changeSite(*m.Site, m.Time)
	case m.Delivery != nil:
		return 0, c.changeDelivery(*m.Delivery, m.Time)
	case m.Consumer != nil:
		return c.changeConsumer(m)
	case m.Cold != nil:
		return 0, c.changeCold(*m.Cold, m.Time)
	case m.Aeron != nil:
		return c.changeAeron(m)
	case m.Create != nil:
		return c.create(*m.Create, m.Time)
	}
	r, err := c.edit(c.SubjectOf(m))
	if err != nil {
		return 0, err
	}
	if m.Roll != nil {
		return c.roll(r, *m.Roll, m.Time)
	}
	return r.ID, c.mutateRecording(r, m)
}

// edit returns a copy of a recording that may be changed, though its slices and maps are still shared.
// Lookups find the recording as it was until fileDrafts.
func (c *Catalog) edit(id RecordingID) (*Recording, error) {
	if own, drafted := c.drafts[id]; drafted {
		return own, nil
	}
	shared, err := c.Recording(id)
	if err != nil {
		return nil, err
	}
	own := *shared
	if shared.Aeron != nil {
		own.Aeron = new(*shared.Aeron)
	}
	c.draft(&own)
	return &own, nil
}

func (c *Catalog) draft(r *Recording) {
	if c.drafts == nil {
		c.drafts = map[RecordingID]*Recording{}
	}
	c.drafts[r.ID] = r
}

func (c *Catalog) fileDrafts() {
	for _, r := range c.drafts {
		c.Recordings.Put(r)
	}
	c.drafts = nil
}

func (c *Catalog) startSpans(starts []StartSpan, now batch.Time) error {
	for _, start := range starts {
		r, err := c.edit(start.Recording)
		if err != nil {
			return err
		}
		floor := r.Settled()
		if start.AcceptLoss {
			floor = r.LocalStart()
		}
		if r.Stopped || r.LastSpan().ID != start.After || start.First < floor {
			return fault.New(fault.Unavailable, "recording %d has changed since its span was chosen; try again", r.ID)
		}
		if start.AcceptLoss && !c.Site.CanCopyAgain(r) {
			c.noteCut(r, start.First, now, true)
			c.announce(EventLost, r, start.First, "")
		}
		c.beginSpan(r, start.First)
	}
	return nil
}

func (c *Catalog) beginSpan(r *Recording, first batch.Position) {
	next := Span{
		ID: c.NewestSpan(), Tag: r.Tag, First: first,
		Epoch: c.Epoch.Number, Leader: c.Epoch.Leader, Voters: c.Epoch.Voters,
	}
	if r.Relay != nil {
		r.Relay = new(*r.Relay)
		r.Relay.Span = next
		return
	}
	spans := slices.DeleteFunc(slices.Clone(r.Spans), func(s Span) bool { return s.First >= first })
	if len(spans) > 0 {
		last := &spans[len(spans)-1]
		last.Leader, last.Voters = "", nil
	}
	r.Spans = append(spans, next)
}

func (c *Catalog) noteCut(r *Recording, at batch.Position, now batch.Time, lost bool) {
	r.Cuts = append(slices.Clip(r.Cuts), Cut{
		Index:      c.Index,
		SpanOffset: c.SpanOffset,
		Position:   at,
		Time:       now,
		Lost:       lost,
	})
	c.releaseUncounted(r, at)
	r.ProducersAt = min(r.ProducersAt, at)
	if r.SealedAt > at {
		r.SealedAt = 0 // the messages that are written next may run across that place
	}
	if r.Aeron != nil {
		r.Aeron.cut(at, nil)
	}
}
