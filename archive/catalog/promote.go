package catalog

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Promote makes a standby, or by force a fenced site, the primary.
type Promote struct {
	// Request and Lag come with Forced, for Promoted.
	Forced  bool      `json:"forced,omitempty"`
	Request RequestID `json:"request,omitempty"`
	Lag     *uint64   `json:"lag,omitempty"`
	// Source is the source's last head, unless the promotion is forced.
	Source *SharedHead `json:"source,omitempty"`
	// SpanJump is random, since two standbys of one source would otherwise begin spans with the same id.
	SpanJump batch.SpanID `json:"span_jump"`
	// Since is the Site.Since that the leader saw.
	Since Index `json:"since"`
	// Ends has the committed end of every active recording. A majority has synced those that StopsAtPromotion.
	Ends []End `json:"ends,omitempty"`
	// Family, if set, is a new one, so that the source is a stranger from then on.
	Family ClusterID `json:"family,omitempty"`
	// Lapses is when retention stops waiting for the former source, after a planned switch.
	Lapses batch.Time `json:"lapses,omitempty"`
}

// StopsAtPromotion reports whether an active recording cannot go on in a promoted site: the source had stopped it,
// or its writer was an Aeron publisher, which cannot follow.
func (c *Catalog) StopsAtPromotion(r *Recording) bool {
	hadStopped := r.Relay != nil && r.Relay.Stopped
	hasAeronWriter := r.TakesFrames() && !r.Replicating()
	return hadStopped || hasAeronWriter || !r.TakesFrames() && c.Active(r.Channel, r.Stream).ID != r.ID
}

func (c *Catalog) promote(p Promote, now batch.Time) error {
	was := c.Site
	mayTakeOver := was.Role == SiteStandby || was.Role == SiteFenced && p.Forced
	if !mayTakeOver || p.Forced != (p.Source == nil) || was.Since != p.Since || len(p.Ends) != c.Recordings.Count(IsActive) {
		return fault.New(fault.Unavailable, "the standby has changed meanwhile; try again")
	}
	var sharedUntil batch.Time
	if last := c.Events.Get(uint64(c.LastEvent)); last != nil && was.Role == SiteStandby && !was.Rejoining {
		sharedUntil = last.Time // a standby takes events only once it has all the messages
	}
	if p.Forced {
		c.skipWhatTheSourceMayHaveUsed()
	} else {
		c.followHead(*p.Source)
	}
	c.SpanOffset += p.SpanJump
	c.enterRole(Standing{was.Family, was.Generation + 1, SitePrimary}, was.Partner)
	c.Site.Promoted = was.Promoted
	if p.Forced {
		c.Site.Promoted = Promoted{
			Request: p.Request, Asked: now, Forced: true, Delayed: c.Recordings.Count(IsDelayed), Lag: p.Lag,
		}
	}
	c.Site.Promoted.Former, c.Site.Promoted.SharedUntil = was.Partner.Cluster, sharedUntil
	c.Site.Promoted.Span = c.NewestSpan()
	switch {
	case p.Family != "":
		c.Site.Standing, c.Site.Partner = Standing{Family: p.Family, Role: SitePrimary}, Partner{}
	case !p.Forced:
		c.Site.Standbys = append(slices.Clip(p.Source.Standbys), Standby{Partner: was.Partner, Heard: now, Lapses: p.Lapses})
	}
	c.announce(EventPromoted, &Recording{}, 0, fmt.Sprintf("in place of cluster %s", was.Partner.Cluster))

	for _, end := range p.Ends {
		if err := c.takeOverRecording(end, p.Forced, now); err != nil {
			return err
		}
	}
	for shared := range c.Recordings.With(IsDelayed) {
		if (shared.Delayed.HoldsUp() || shared.Delayed.Interrupted) && !shared.Rolled() {
			r, _ := c.edit(shared.ID)
			c.beginSpan(r, r.Stop) // so that it is among the PromotedEnds
		}
	}
	c.forgetDelays()
	if !p.Forced {
		return nil
	}
	// The source may have extended any of these since it was last heard.
	for shared := range c.Recordings.With(IsStoppedLastDay) {
		r, _ := c.edit(shared.ID)
		c.noteCut(r, r.Stop, now, true)
	}
	return nil
}

// forgetDelays is for a standby that keeps what it has.
func (c *Catalog) forgetDelays() {
	for shared := range c.Recordings.With(IsDelayed) {
		r, _ := c.edit(shared.ID)
		r.Delayed = Delayed{}
	}
}

// skipWhatTheSourceMayHaveUsed keeps the two histories that grow from here from sharing any new id or number.
func (c *Catalog) skipWhatTheSourceMayHaveUsed() {
	const spanGap = 1 << 40 // which is more than the jumps of 256 epochs
	c.raiseIndex(c.Index + forcedIndexGap)
	c.SpanOffset += spanGap
	c.skipRecordingIDs()
	c.LastEvent += forcedRecordingGap
	c.Events = Table[*Event]{} // so that every subscriber is told that it has missed some
}

// skipRecordingIDs passes over those that another history may have given out.
func (h *Head) skipRecordingIDs() {
	h.Undone = append(slices.Clip(h.Undone), IDRange{h.LastRecording + 1, h.LastRecording + forcedRecordingGap})
	h.LastRecording += forcedRecordingGap
}

func (c *Catalog) takeOverRecording(end End, forced bool, now batch.Time) error {
	r, err := c.edit(end.Recording)
	if err != nil {
		return err
	}
	if !c.Running(r) || end.At < r.Settled() {
		return changedMeanwhile(r)
	}
	stops := c.StopsAtPromotion(r)
	r.Relay = nil
	if forced {
		r.cutShortAt(end.At)
		c.noteCut(r, end.At, now, true)
		c.announce(EventLost, r, end.At, "the standby was promoted by force")
	}
	c.beginSpan(r, end.At)
	if !stops {
		return nil
	}
	return c.stop(r, Stop{Span: r.LastSpan().ID, At: end.At}, nil, now)
}

// PromotedEnds returns where each recording that was active ended when the cluster was promoted. It knows that for
// as long as the recordings keep their spans from then.
func (c *Catalog) PromotedEnds() (ends []End) {
	for r := range c.Recordings.All() {
		at := slices.IndexFunc(r.Spans, func(s Span) bool { return s.ID == c.Site.Promoted.Span })
		if at >= 0 && r.Spans[at].First >= r.Start {
			ends = append(ends, End{r.ID, r.Spans[at].First})
		}
	}
	return ends
}
