package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// A planned switch has four steps, and each is an entry in one site's catalog, so any leader can take the next:
//
//  1. The standby notes that it is switching.
//  2. The source is fenced.
//  3. The standby takes over, once a turn has said that it has all and that no more will come.
//  4. The source becomes its standby.

// fenceWithin keeps a switch that could not begin from surprising everyone hours later.
const fenceWithin = time.Minute

// CheckReadyToSwitch refuses a planned switch that would leave both sites without writes for long.
func (m *Mirror) CheckReadyToSwitch(c *catalog.Catalog) error {
	site := m.Site(c)
	switch {
	case site.State == model.StandbySourceGone:
		return fault.New(fault.Conflict, "%s; if it is gone for good, promote with --force", site.Problem)
	case site.Switching || site.State == model.StandbyLive:
		return nil
	case site.State == model.StandbyHeldUp:
		return fault.New(fault.Conflict, "the standby is held up: %s", site.Problem)
	}
	return fault.New(fault.Unavailable, "the standby has not caught up with its source yet")
}

// goOnSwitching follows a turn that has left the standby with all that the source had.
func (k *standby) goOnSwitching(ctx context.Context, final bool, held heldUp) error {
	site, theirs := k.ours().Site, k.theirs.Load().Site
	if !final && (!site.Switching || !theirs.TakesWrites()) {
		return nil
	}
	lacking := k.fronts.list()
	switch {
	case final && (len(lacking) > 0 || k.awaited != 0):
		return nil
	case final:
		return k.whileWriting(ctx, func() error { return k.takeOver(ctx) })
	case k.mirror.Clock.Now()-site.Promoted.Asked > batch.Time(fenceWithin):
		return k.giveUpSwitch(ctx, fmt.Sprintf("the source could not be fenced within %v; try again", fenceWithin))
	case held.problem != "":
		return k.giveUpSwitch(ctx, held.problem)
	case len(lacking) > 0:
		return nil
	}
	return k.fenceSource(ctx, site)
}

func (k *standby) fenceSource(ctx context.Context, site catalog.Site) error {
	if k.fenced {
		return nil // the stream has yet to show it
	}
	_, err := wire.SourceOf(k.source.client).Yield(ctx, catalog.Yield{
		To: k.mirror.asPartner(), Family: site.Family, Generation: site.Generation + 1, Stage: catalog.YieldSwitching,
	})
	k.fenced = err == nil
	if err = unheard(err); err == nil || isUnheard(err) {
		return nil // the next turn tries again
	}
	return k.giveUpSwitch(ctx, err.Error())
}

func (k *standby) giveUpSwitch(ctx context.Context, why string) error {
	refusal := &catalog.Switch{Refusal: fmt.Sprintf("%.1000s", why)}
	return k.epoch.Commit(ctx, catalog.Mutation{Site: &catalog.SiteChange{Switch: refusal}})
}

// checkHasAll compares the copies with the ends that a fenced source's catalog gives. The stream has said that all is
// here, and nothing would tell later if that were wrong.
func (k *standby) checkHasAll() error {
	ours, theirs := k.ours(), k.theirs.Load()
	lacks := func(id catalog.RecordingID) error {
		return fault.New(fault.Conflict, "recording %d differs from the source's, although all was sent", id)
	}
	for their := range theirs.Recordings.Active() {
		if r := ours.Recordings.Get(their.ID); r == nil || r.Stopped || k.endOf(r) != their.Settled() {
			return lacks(their.ID)
		}
	}
	for r := range ours.Recordings.Active() {
		if their := theirs.Recordings.Get(r.ID); their == nil || their.Stopped {
			return lacks(r.ID)
		}
	}
	if ours.Recordings.Len() != theirs.Recordings.Len() {
		return fault.New(fault.Conflict, "the standby has %d recordings and the source %d, although all was sent",
			ours.Recordings.Len(), theirs.Recordings.Len())
	}
	return nil
}

func (k *standby) takeOver(ctx context.Context) error {
	if err := k.checkHasAll(); err != nil {
		return err
	}
	lapses := k.mirror.Clock.Now() + batch.Time(k.mirror.ReplicationLease)
	promote := catalog.Promote{Source: new(k.theirs.Load().SharedHead()), Lapses: lapses}
	if err := k.mirror.promote(ctx, k.epoch, catalog.Mutation{}, promote); err != nil {
		return err
	}
	return errJobOver
}

// PromoteByForce makes the cluster a primary with what it has. If it is to be alone, it leaves its family.
func (m *Mirror) PromoteByForce(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, alone bool) error {
	if err := awaitTakeover(ctx, e); err != nil {
		return err
	}
	if !m.writing.Take(ctx) {
		return m.Self.CutShort(ctx)
	}
	defer m.writing.Release()
	c := m.Plane.Reconciled()
	if c.Site.Role == catalog.SiteFenced && e.Number < c.Site.Since {
		return epoch.ErrEnded // it is about to, and producers may be at work until then
	}
	promote := catalog.Promote{Forced: true, Request: mutation.Request, Lag: m.Site(c).Lag}
	if alone {
		promote.Family = m.IDs.Cluster()
	}
	return m.promote(ctx, e, mutation, promote)
}

// promote needs m.writing.
func (m *Mirror) promote(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, promote catalog.Promote) error {
	c := m.Plane.Reconciled()
	promote.Since, promote.SpanJump = c.Site.Since, m.IDs.SpanJump()
	var toSync []catalog.End
	for r := range c.Recordings.Active() {
		replica := m.Plane.Opened(r.ID)
		if replica == nil {
			return epoch.ErrEnded
		}
		end := catalog.End{Recording: r.ID, At: replica.Log().End()}
		if err := awaitCommit(ctx, replica, end.At); err != nil {
			return err
		}
		promote.Ends = append(promote.Ends, end)
		if c.StopsAtPromotion(r) {
			toSync = append(toSync, end)
		}
	}
	if err := e.SyncAllOnMajority(ctx, toSync); err != nil {
		return err
	}
	mutation.Site = &catalog.SiteChange{Promote: &promote}
	// The turn is kept until the outcome is known, even if the caller has given up.
	return e.Commit(e.Context(), mutation)
}

// Yield is the source's part: it gives way to a site that is taking over, or has.
func (m *Mirror) Yield(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, yield catalog.Yield) error {
	site := m.Store.Applied().Site
	if site.Of(m.Self.Cluster()).Family != yield.Family {
		return nil // the caller sees that in the answer
	}
	if yield.Stage == catalog.YieldSwitching && site.TakesWrites() {
		if err := m.checkCouldFollow(ctx, e, yield.To); err != nil {
			return err
		}
	}
	mutation.Site = &catalog.SiteChange{Yield: &yield}
	return e.Commit(ctx, mutation)
}

// checkCouldFollow refuses a planned switch that would get stuck, or would leave the new primary without a standby.
func (m *Mirror) checkCouldFollow(ctx context.Context, e *epoch.Epoch, successor catalog.Partner) error {
	if err := awaitTakeover(ctx, e); errors.Is(err, fault.Blocked) {
		return fault.New(fault.Conflict, "%v", err)
	}
	// This is shorter than the standby's patience, so that it hears why.
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout/2)
	defer cancel()
	s, err := m.dialPartner(ctx, successor)
	if err == nil {
		defer s.close()
		_, err = wire.SourceOf(s.client).Standing(ctx)
	}
	if err != nil && e.Ended() {
		return epoch.ErrEnded // which says nothing about the standby, so it asks the next leader
	}
	if err != nil {
		return fault.New(fault.Conflict, "it could not follow the standby after the switch (%v); its members must reach "+
			"the standby's, with the role admin in their source_ settings", err)
	}
	return nil
}

// tellFormerSource is the job of a promoted site whose source has not heard of that.
func (m *Mirror) tellFormerSource(ctx context.Context, e *epoch.Epoch) {
	defer m.seeSite(func(v *siteView) { *v = siteView{} })
	site := m.Plane.Reconciled().Site
	log := m.Log.With().Str("source", string(site.Partner.Cluster)).Logger()
	keepTrying(ctx, log, "cannot tell the former source that this cluster has taken over",
		func() error { return m.tell(ctx, e, site) },
		func(err error) { m.seeSite(func(v *siteView) { v.noteSetback(err) }) })
}

func (m *Mirror) tell(ctx context.Context, e *epoch.Epoch, site catalog.Site) error {
	s, err := m.dialPartner(ctx, site.Partner)
	if err != nil {
		return markUnheard(err)
	}
	defer s.close()
	yield := catalog.Yield{
		To: m.asPartner(), Family: site.Family, Generation: site.Generation, Stage: catalog.YieldSwitched, Delay: site.Delay,
	}
	if site.Promoted.Forced {
		yield.Stage = catalog.YieldForced
	}
	theirs, err := wire.SourceOf(s.client).Yield(ctx, yield)
	if err != nil {
		return unheard(err)
	}
	change := catalog.SiteChange{Told: site.Partner.Cluster}
	successor := theirs.Partner
	if theirs.TakesWrites() {
		successor = s.partner()
	}
	switch {
	case theirs.Family != site.Family:
	case theirs.Generation > site.Generation && successor.Cluster != m.Self.Cluster():
		// This site has been replaced in its turn.
		change = catalog.SiteChange{Yield: &catalog.Yield{
			To: successor, Family: site.Family, Generation: theirs.Generation, Stage: catalog.YieldForced,
		}}
	case theirs.Generation == site.Generation && successor.Cluster != m.Self.Cluster():
		return fault.New(fault.Conflict, "cluster %s was promoted too, and both take writes; "+
			"make one the other's standby with \"clusterctl standby start\"", successor.Cluster)
	}
	return e.Commit(ctx, catalog.Mutation{Site: &change})
}
