package catalog

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	maxStandbys      = 16
	refusalOvertaken = "another site was promoted meanwhile"
)

// SiteChange is a change to a cluster's part in its family. One of its fields is set.
type SiteChange struct {
	Follow *Follow `json:"follow,omitempty"`
	Copy   *Copy   `json:"copy,omitempty"`
	// Waive has a standby follow at once the changes that it is delaying.
	Waive   bool     `json:"waive,omitempty"`
	Switch  *Switch  `json:"switch,omitempty"`
	Promote *Promote `json:"promote,omitempty"`

	Lease *StandbyLease `json:"lease,omitempty"`
	Yield *Yield        `json:"yield,omitempty"`
	// Told is a former source that needs no more telling, and Forget is that or a standby that is gone.
	Told   ClusterID `json:"told,omitempty"`
	Forget ClusterID `json:"forget,omitempty"`
}

// Follow makes the cluster a standby, or changes its terms.
type Follow struct {
	Source Partner `json:"source"`
	// Theirs and Ours are the two clusters' standings, both complete.
	Theirs Standing      `json:"theirs"`
	Ours   Standing      `json:"ours"`
	Delay  time.Duration `json:"delay_ns"`
	// Promoted is the source's.
	Promoted Promoted `json:"promoted,omitzero"`
	// Self is this cluster.
	Self ClusterID `json:"self"`
}

// Switch begins a planned switch on a standby, or with a Refusal gives it up.
type Switch struct {
	Request RequestID `json:"request,omitempty"`
	Refusal string    `json:"refusal,omitempty"`
}

// Yield is another site's word that it is taking over, or has.
type Yield struct {
	To         Partner    `json:"to"`
	Family     ClusterID  `json:"family"`
	Generation Generation `json:"generation"`
	Stage      YieldStage `json:"stage"`
	// Delay is the one that this cluster is to have, if it becomes a standby.
	Delay time.Duration `json:"delay_ns,omitempty"`
}

// YieldStage says how far the other site is.
type YieldStage string

// The stages.
const (
	YieldSwitching YieldStage = "switching" // it will take over once it has all that this one has
	YieldSwitched  YieldStage = "switched"  // it has done that
	YieldForced    YieldStage = "forced"    // it has taken over with whatever it had
)

// IsKnown reports whether the stage is one of those above.
func (s YieldStage) IsKnown() bool {
	return s == YieldSwitching || s == YieldSwitched || s == YieldForced
}

// StandbyLease enters or renews a standby, with how far it has copied some of the chains that have limits. One that
// has lapsed already removes the standby.
type StandbyLease struct {
	Standby Partner    `json:"standby"`
	Family  ClusterID  `json:"family,omitempty"`
	Lapses  batch.Time `json:"lapses"`
	Copied  []End      `json:"copied,omitempty"`
}

// End is where a recording, or a copy of it, ends.
type End struct {
	Recording RecordingID    `json:"recording"`
	At        batch.Position `json:"at"`
}

// LeaseName is the name of a standby's leases.
func (p Partner) LeaseName() string { return "standby/" + string(p.Cluster) }

// checkRole refuses whatever would make a site that is no primary differ from the one that is.
func (c *Catalog) checkRole(m Mutation) error {
	aboutMembers := m.OpenEpoch != nil || m.StartSpans != nil || m.BeginChange != nil || m.EndChange ||
		m.RaiseFormat != 0 || m.Enrol != nil || m.Revoke != nil || m.Prefer != nil || m.ReturnLeader != ""
	aboutLosses := m.NoteLoss != nil || m.AcknowledgeLosses || m.Truncate != nil && m.Truncate.Lost
	ownAffair := aboutMembers || aboutLosses || m.Site != nil || m.Copying || m.Delivery != nil || m.Cold != nil
	if ownAffair {
		return nil
	}
	if m.Stop != nil {
		return c.CheckMayStop(m.Recording)
	}
	return c.Site.CheckTakesWrites()
}

// CheckMayStop is Site.CheckTakesWrites, except that a fenced site still stops what it was receiving from Aeron.
func (c *Catalog) CheckMayStop(id RecordingID) error {
	if c.Site.Role == SiteFenced {
		if r := c.Recordings.Get(id); r != nil && r.Has(IsEnding) {
			return nil
		}
	}
	return c.Site.CheckTakesWrites()
}

func (c *Catalog) changeSite(change SiteChange, now batch.Time) error {
	switch {
	case change.Follow != nil:
		return c.follow(*change.Follow)
	case change.Promote != nil:
		return c.promote(*change.Promote, now)
	case change.Lease != nil:
		return c.leaseToStandby(*change.Lease, now)
	case change.Yield != nil:
		return c.yield(*change.Yield)
	case change.Told != "":
		c.endTelling(change.Told)
		return nil
	case change.Forget != "":
		return c.forgetSite(change.Forget)
	case c.Site.Role != SiteStandby:
		return c.Site.CheckIsStandby()
	case change.Copy != nil:
		return c.copy(*change.Copy, now)
	case change.Waive:
		c.Site.Waived = now
		return nil
	case change.Switch != nil && change.Switch.Refusal != "":
		c.Site.Switching, c.Site.Refusal = false, change.Switch.Refusal
		return nil
	case change.Switch != nil:
		c.Site.Switching, c.Site.Refusal = true, ""
		c.Site.Promoted = Promoted{Request: change.Switch.Request, Asked: now, Delayed: c.Recordings.Count(IsDelayed)}
		return nil
	}
	return errNoOperation
}

// CheckIsStandby refuses what only a standby can do.
func (s *Site) CheckIsStandby() error {
	switch s.Role {
	case SiteStandby:
		return nil
	case SiteFenced:
		return fault.New(fault.Conflict, "this cluster has given way to cluster %s, and is no standby of it; "+
			"make it one with \"clusterctl standby start\"", s.Partner.Cluster)
	}
	return fault.New(fault.Conflict, "this cluster is a primary, not a standby; send the request to its standby")
}

// CheckCanBeSource refuses a standby at format 1, whose catalog could neither wait for it nor be fenced.
func (f Format) CheckCanBeSource() error {
	if f < Format2 {
		return fault.New(fault.Conflict,
			"a standby needs its source at cluster format 2; upgrade every member, and leave max_format unset")
	}
	return nil
}

// CheckFollow returns why a cluster cannot become that standby, or nil.
func (c *Catalog) CheckFollow(f Follow) error {
	related := f.Ours.Family == f.Theirs.Family
	switch {
	case f.Delay < 0:
		return fault.New(fault.Invalid, "the delay cannot be negative; use 0 for none")
	case !f.Theirs.TakesWrites() && f.Source.Cluster != c.Site.Partner.Cluster:
		return fault.New(fault.Conflict, "cluster %s is not a primary; name the one that takes the writes",
			f.Source.Cluster)
	case !f.Theirs.TakesWrites() && c.Site.Role != SiteStandby:
		return fault.New(fault.Conflict, "cluster %s has not taken over; promote it first", f.Source.Cluster)
	case !related && c.Recordings.Len() > 0:
		return fault.New(fault.Conflict, "this cluster has recordings of its own, and a standby must begin empty; "+
			"use a new cluster, or copy single recordings with \"clusterctl replicate\"")
	case related && f.Theirs.Generation < f.Ours.Generation:
		return fault.New(fault.Conflict, "cluster %s is of generation %d, and a site of generation %d has replaced it; "+
			"name the newest primary as the source", f.Source.Cluster, f.Theirs.Generation, f.Ours.Generation)
	}
	return nil
}

func (c *Catalog) follow(f Follow) error {
	if c.Site.Generation != f.Ours.Generation {
		return fault.New(fault.Unavailable, "the cluster's part has changed meanwhile; try again")
	}
	if err := c.CheckFollow(f); err != nil {
		return err
	}
	if c.Site.Role == SiteStandby && c.Site.Partner.Cluster == f.Source.Cluster {
		c.Site.Partner, c.Site.Delay = f.Source, f.Delay
		return nil
	}
	if f.Ours.Family != f.Theirs.Family {
		c.LastRecording, c.Undone = 0, nil // the ids are the source's from here on
	}
	was := c.Site
	c.Subscriptions = nil
	c.enterRole(Standing{f.Theirs.Family, f.Theirs.Generation, SiteStandby}, f.Source)
	c.Site.Delay = f.Delay
	if was.Switching && was.Role == SiteStandby {
		c.Site.Promoted.Request, c.Site.Refusal = was.Promoted.Request, refusalOvertaken
	}

	// What this cluster has, it had from a site. If the source replaced that very one, it says how much they share.
	hadItFrom := f.Self
	if was.Role == SiteStandby {
		hadItFrom = was.Partner.Cluster
	}
	replacedIt := f.Promoted.Former == hadItFrom && f.Theirs.Generation <= was.Generation+1 && !was.Rejoining
	tookAll := replacedIt && !f.Promoted.Forced && !was.TakesWrites()
	c.Site.Rejoining = c.Recordings.Len() > 0 && !tookAll
	if replacedIt {
		c.Site.SharedUntil = f.Promoted.SharedUntil
	}
	return nil
}

// enterRole forgets all that belonged to the former role.
func (c *Catalog) enterRole(standing Standing, partner Partner) {
	was := c.Site
	c.Site = Site{
		Standing: standing, Since: c.Index, Partner: partner,
		Delay: was.Delay, SetAside: was.SetAside, SetAsideCount: was.SetAsideCount,
	}
}

func (c *Catalog) yield(y Yield) error {
	site := c.Site
	isHandingOver := site.HandsOverTo(y.To.Cluster) && site.Generation == y.Generation
	switch {
	case y.Stage == YieldSwitching && !isHandingOver:
		return c.beginHandover(y)
	case y.Stage == YieldSwitched && isHandingOver:
		c.enterRole(Standing{y.Family, y.Generation, SiteStandby}, y.To)
		c.Site.Delay = y.Delay
	case y.Stage == YieldForced && isHandingOver:
		c.fence(y) // the successor may lack something after all, so an operator decides what comes next
	case y.Generation > site.Generation && site.Role != SiteStandby: // which finds the new primary through its source
		c.fence(y)
	}
	return nil
}

// HandsOverTo reports whether the site is fenced for a planned switch to that cluster.
func (s *Site) HandsOverTo(successor ClusterID) bool {
	return s.Role == SiteFenced && s.Switching && s.Partner.Cluster == successor
}

func (c *Catalog) beginHandover(y Yield) error {
	if isNext := c.Site.TakesWrites() && y.Generation == c.Site.Generation+1; !isNext {
		return fault.New(fault.Conflict, "it is not the primary of generation %d any more; "+
			"\"clusterctl standby status\" there says which cluster is", y.Generation-1)
	}
	c.dropStandby(y.To.Cluster)
	others := c.Site.Standbys // for which the successor's retention is to wait
	c.fence(y)
	c.Site.Switching, c.Site.Standbys = true, others
	return nil
}

func (c *Catalog) fence(y Yield) {
	for _, s := range c.Subscriptions {
		c.endSubscription(s) // an Aeron publisher cannot follow to another site
	}
	c.enterRole(Standing{y.Family, y.Generation, SiteFenced}, y.To)
}

func (c *Catalog) leaseToStandby(l StandbyLease, now batch.Time) error {
	if err := c.Site.CheckTakesWrites(); err != nil {
		return err
	}
	c.dropStandby(l.Standby.Cluster)
	if l.Lapses <= now {
		return nil
	}
	c.Site.Family = l.Family // which must outlast this cluster's id
	if len(c.Site.Standbys) >= maxStandbys {
		return fault.New(fault.Limit, "it has %d standbys, which is the limit; "+
			"drop one with \"clusterctl standby forget\"", maxStandbys)
	}
	c.Site.Standbys = append(c.Site.Standbys, Standby{Partner: l.Standby, Heard: now, Lapses: l.Lapses})
	for _, copied := range l.Copied {
		newest := c.NewestOfChain(copied.Recording)
		if newest == nil {
			continue
		}
		r, _ := c.edit(newest.ID)
		// A chain that has no room for the lease is spared whole.
		_ = c.lease(r, Lease{Name: l.Standby.LeaseName(), Position: copied.At, Lapses: l.Lapses}, now)
	}
	return nil
}

func (c *Catalog) dropStandby(cluster ClusterID) {
	c.Site.Standbys = without(c.Site.Standbys, func(s Standby) bool { return s.Cluster == cluster })
}

func (c *Catalog) endTelling(former ClusterID) {
	if c.Site.TakesWrites() && c.Site.Partner.Cluster == former {
		c.Site.Partner = Partner{}
	}
}

func (c *Catalog) forgetSite(cluster ClusterID) error {
	standby, known := c.Site.Standby(cluster)
	untold := c.Site.TakesWrites() && c.Site.Partner.Cluster == cluster
	if !known && !untold {
		return fault.New(fault.NotFound,
			"cluster %q is no standby or former source of this one; \"clusterctl standby status\" lists those", cluster)
	}
	c.endTelling(cluster)
	c.dropStandby(cluster)
	for shared := range c.Recordings.With(HasLeases) {
		if shared.hasLease(standby.LeaseName()) {
			r, _ := c.edit(shared.ID)
			r.dropLease(standby.LeaseName())
		}
	}
	return nil
}

// awaitsStandby reports whether a standby has yet to say how far it has copied a chain, and so may need all of it.
func (c *Catalog) awaitsStandby(newest *Recording) bool {
	return slices.ContainsFunc(c.Site.Standbys, func(s Standby) bool { return !newest.hasLease(s.LeaseName()) })
}
