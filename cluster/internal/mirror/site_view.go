package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// setbackGrace is how long a standby may try again, as after the death of one of the source's members, before
	// that is a problem.
	setbackGrace  = 3 * time.Second
	listedDelayed = 100
)

// siteView is what the leader's job for the site has found. It is zero on other members.
type siteView struct {
	began  time.Time
	member string
	// heard is when the last turn ended. levelAt is when the source had no more than the standby has.
	heard, levelAt time.Time
	roundTrip      time.Duration // the shortest
	drained        bool
	lag            uint64
	heldUp         heldUp
	frontProblem   string
	// setback is why the last attempt failed, until another has got further.
	setback error
}

// heldUp is the recordings that the source has more of, and that can take nothing until a delayed change is followed.
type heldUp struct {
	messages uint64
	problem  string
}

func frontProblem(id catalog.RecordingID, err error) string {
	return fmt.Sprintf("the source has put messages in front of recording %d, which cannot be copied: %v", id, err)
}

func (m *Mirror) seeSite(update func(*siteView)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	update(&m.site)
}

func (v *siteView) noteSetback(err error) { v.setback, v.drained = err, false }

var errRestarting = errors.New("the stream from the source has to begin again and again")

func (v *siteView) noteRestart() {
	if !v.heard.IsZero() || time.Since(v.began) > setbackGrace {
		v.noteSetback(errRestarting)
	}
}

// noteTurn places the turn's moment on this member's clock. The echo makes that independent of the source's clock,
// and counts the time that the stream has spent in queues.
func (v *siteView) noteTurn(turn wire.TurnEnded, born, arrived time.Time, held heldUp) {
	noEarlier := born.Add(turn.Echo)
	if trip := arrived.Sub(noEarlier); v.heard.IsZero() || trip < v.roundTrip {
		v.roundTrip = max(trip, 0)
	}
	levelAt := noEarlier.Add(v.roundTrip/2 - turn.Age)
	if v.levelAt.IsZero() || levelAt.After(v.levelAt) && held.messages == 0 {
		v.levelAt = levelAt
	}
	v.heard, v.heldUp, v.setback = time.Now(), held, nil
	v.lag = turn.Behind + held.messages
}

// state says how a standby is getting on, and what keeps it back.
func (v *siteView) state() (model.StandbyState, string) {
	quietSince := v.began
	if !v.heard.IsZero() {
		quietSince = v.heard
	}
	stuck := time.Since(quietSince) > setbackGrace
	problem := cmp.Or(v.heldUp.problem, v.frontProblem)
	switch {
	case v.setback != nil && !isUnheard(v.setback) && (stuck || v.heard.IsZero()):
		return model.StandbyHeldUp, v.setback.Error()
	case v.setback != nil && stuck:
		return model.StandbySourceGone, v.setback.Error()
	case problem != "":
		return model.StandbyHeldUp, problem
	case v.drained && !stuck:
		return model.StandbyLive, ""
	}
	return model.StandbyCopying, ""
}

// judgeWithheld finds out what it costs that the source does not send some recordings.
func (k *standby) judgeWithheld(withheld []catalog.End) (held heldUp, err error) {
	ours, theirs := k.ours(), k.theirs.Load()
	for _, end := range withheld {
		r, their := ours.Recordings.Get(end.Recording), theirs.Recordings.Get(end.Recording)
		if r == nil || their == nil || !r.Delayed.HoldsUp() {
			return heldUp{}, errAskAgain // it could take them again by now
		}
		from := max(r.Delayed.Position, their.Start)
		if end.At <= from {
			continue
		}
		held.messages += uint64(end.At - from)
		if r.Delayed.InColdStore {
			continue // which has a problem of its own
		}
		held.problem = fmt.Sprintf("the source has dropped messages of recording %d and added others, which cannot be "+
			"copied until the standby follows that, at %s; \"clusterctl standby catch-up\" follows it now",
			r.ID, ours.Site.Due(r.Delayed).Std().UTC().Format(time.RFC3339))
	}
	return held, nil
}

// Site describes the cluster's part among its sites. Only the leader knows how a standby is getting on.
func (m *Mirror) Site(c *catalog.Catalog) model.Site {
	standing := c.Site.Of(m.Self.Cluster())
	site := model.Site{
		ClusterID: m.Self.Cluster(), Role: standing.Role, Generation: standing.Generation,
		Switching: c.Site.Switching, SetAsideCount: c.Site.SetAsideCount,
	}
	for _, aside := range c.Site.SetAside {
		site.SetAside = append(site.SetAside, describeSetAside(aside))
	}
	for _, s := range c.Site.Standbys {
		site.Standbys = append(site.Standbys, model.Standby{Partner: s.Partner, Heard: s.Heard.Std(), Lapses: s.Lapses.Std()})
	}
	var view siteView
	m.seeSite(func(v *siteView) { view = *v })
	partner := c.Site.Partner
	switch {
	case standing.Role == catalog.SiteStandby:
		site.Source = &partner
		describeDelays(&site, c)
		view.describe(&site)
	case standing.Role == catalog.SiteFenced:
		site.Source = &partner
	case partner.Cluster != "":
		site.FormerSource = &partner
		if view.setback != nil {
			site.Problem = view.setback.Error()
		}
	}
	return site
}

func (v *siteView) describe(site *model.Site) {
	if v.began.IsZero() {
		return
	}
	site.State, site.Problem = v.state()
	if v.setback == nil {
		site.Member = v.member
	}
	if !v.heard.IsZero() {
		site.Lag = new(v.lag)
		site.LagSeconds = new(max(time.Since(v.levelAt), 0).Round(time.Millisecond).Seconds())
	}
}

func describeDelays(site *model.Site, c *catalog.Catalog) {
	site.DelaySeconds = c.Site.Delay.Seconds()
	site.DelayedCount = c.Recordings.Count(catalog.IsDelayed)
	for r := range c.Recordings.With(catalog.IsDelayed) {
		if len(site.Delayed) == listedDelayed {
			break
		}
		change := model.DelayedChange{Recording: r.ID, Channel: r.Channel, Kind: r.Delayed.Kind, Position: r.Delayed.Position}
		if due := c.Site.Due(r.Delayed); due != catalog.Never {
			change.Due = due.Std()
		}
		site.Delayed = append(site.Delayed, change)
	}
}

func describeSetAside(aside catalog.SetAside) model.SetAside {
	folder := store.KeptFolder(aside.Recording)
	if aside.Whole {
		folder = store.RecordingFolder(aside.Recording)
	}
	return model.SetAside{
		Recording: aside.Recording, Channel: aside.Channel, First: aside.First, End: aside.End,
		Folder: folder, Time: aside.Time.Std(),
	}
}
