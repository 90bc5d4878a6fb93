package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	resurveyAfter = 100 * time.Millisecond
	// stallTime is how long a copy may get nowhere before its recording counts as blocked.
	stallTime = 3 * time.Second
	// farBehind is how many bytes a new leader would rather not copy while producers wait.
	farBehind = 64 << 20
)

// choice is where one recording will go on.
type choice struct {
	recording  *catalog.Recording
	tails      []rules.Tail
	target     batch.Position
	acceptLoss bool
	acceptedBy string
}

// copyProgress tells a slow copy from a stalled one.
type copyProgress struct {
	held  batch.Position // summed over the members
	since time.Time
}

// takeOver starts a span for every active recording: survey, choose, copy, start. One that cannot
// start is blocked and surveyed again, and the others go on.
func (e *epoch) takeOver() {
	progress := map[catalog.RecordingID]copyProgress{}
	for e.ctx.Err() == nil {
		pending := fenced(e.plane.Reconciled())
		if len(pending) == 0 {
			e.changeBell.Ring()
			return
		}
		found := e.surveyMembers(pending)
		choices := e.choose(pending, found, progress)
		if better, exists := e.betterLeader(choices, found); exists && e.handOver(e.ctx, better) == nil {
			return
		}
		if !e.startSpans(choices, found) {
			e.surveyBell.Wait(e.ctx, resurveyAfter)
		}
	}
}

// choose returns a target for each recording that has one, and notes why the others have not.
func (e *epoch) choose(pending []*catalog.Recording, found findings, progress map[catalog.RecordingID]copyProgress) (choices []choice) {
	if !found.cover(e.id(), e.quorum) {
		return nil
	}
	everyone := !slices.ContainsFunc(e.raft.Servers(), func(s raftstate.Server) bool {
		return found[s.ID] == nil && (s.Voter || slices.ContainsFunc(pending, func(r *catalog.Recording) bool { return slices.Contains(r.LastSpan().Voters, s.ID) }))
	})
	unattended := everyone && e.config.OnPossibleLoss == ContinueOnLoss
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.plane.Changed.Notify()
	for _, r := range pending {
		c := choice{recording: r, tails: found.tails(r.ID)}
		var certain bool
		c.target, certain = rules.Target(r, c.tails)
		var held batch.Position
		for _, tail := range c.tails {
			held += tail.End
		}
		if last, known := progress[r.ID]; !known || last.held != held || !certain {
			progress[r.ID] = copyProgress{held, time.Now()}
		}
		why := ""
		if !certain {
			why = explainDoubt(r, c.tails)
		} else if time.Since(progress[r.ID].since) > stallTime {
			why = fmt.Sprintf("messages up to position %d may have been acknowledged, but cannot be copied to a majority; "+
				"bring the other members back or make room on their disks, or run \"clusterctl recover --accept-loss\"", c.target)
		}
		salvage := rules.Salvage(r, c.tails, rules.Quorum{Leader: e.id(), Voters: idsOf(e.quorum)})
		operator, operatorAccepts := e.accepting[r.ID]
		policyAccepts := unattended && (!certain || salvage < c.target)
		if why != "" && (operatorAccepts || policyAccepts) {
			c.target, c.acceptLoss, c.acceptedBy = salvage, true, operator
		}
		if why != e.blocked[r.ID] && why != "" && !c.acceptLoss {
			e.log.Warn().Uint64("recording", uint64(r.ID)).Msg("blocked: " + why)
		}
		if e.blocked[r.ID] = why; why == "" || c.acceptLoss {
			delete(e.blocked, r.ID)
		}
		if certain || c.acceptLoss {
			choices = append(choices, c)
		}
	}
	return choices
}

func explainDoubt(r *catalog.Recording, tails []rules.Tail) string {
	var suspect, silent []string
	for _, voter := range rules.Unheard(r, tails) {
		if slices.ContainsFunc(tails, func(t rules.Tail) bool { return t.Member == voter }) {
			suspect = append(suspect, voter.Name())
		} else {
			silent = append(silent, voter.Name())
		}
	}
	var longest batch.Position
	for _, tail := range tails {
		longest = max(longest, tail.End)
	}
	why := fmt.Sprintf("possible loss of acknowledged messages from position %d on", longest)
	if len(suspect) > 0 {
		why += fmt.Sprintf(", since %s lost power or data", english.WordSeries(suspect, "and"))
	}
	if len(silent) > 0 {
		return fmt.Sprintf("%s; waiting for %s, or for \"clusterctl recover --accept-loss\"", why, english.WordSeries(silent, "or"))
	}
	return why + "; run \"clusterctl recover --accept-loss\" to go on from there"
}

// betterLeader names a voter that has far less to copy than this member. A member that was handed
// leadership keeps it, so that it cannot go round for ever.
func (e *epoch) betterLeader(choices []choice, found findings) (best raftstate.Server, exists bool) {
	if handed := e.handedAt.Load(); handed != nil && time.Since(*handed) < time.Minute {
		return best, false
	}
	missing := func(member catalog.MemberID) (bytes int64) {
		for _, c := range choices {
			var most int64
			for _, holdings := range found {
				most = max(most, holdings[c.recording.ID].Bytes)
			}
			bytes += most - found[member][c.recording.ID].Bytes
		}
		return bytes
	}
	// With only a majority up, the copy to this member is needed whoever leads.
	least, spare := missing(e.id())-farBehind, 0
	for _, s := range e.quorum {
		if found[s.ID] == nil || s.ID == e.id() {
			continue
		}
		if spare++; missing(s.ID) < least {
			best, least, exists = s, missing(s.ID), true
		}
	}
	return best, exists && spare >= rules.Majority(len(e.quorum))
}

// startSpans has the targets copied, and starts the recordings that this member and a majority then
// hold. It reports whether it got anywhere.
func (e *epoch) startSpans(choices []choice, found findings) bool {
	wants := make([]api.Want, len(choices))
	reached := make([]map[catalog.MemberID]batch.Position, len(choices))
	for i, c := range choices {
		wants[i], reached[i] = api.Want{Recording: c.recording.ID, End: c.target}, map[catalog.MemberID]batch.Position{}
		for _, tail := range c.tails {
			if reached[i][tail.Member] = tail.IntactEnd(c.recording); tail.End > c.recording.Start {
				wants[i].Holders = append(wants[i].Holders, tail.Member)
			}
		}
	}
	answered := slices.DeleteFunc(slices.Clone(e.quorum), func(s raftstate.Server) bool { return found[s.ID] == nil })
	met, _ := e.bringToMajority(e.ctx, answered, wants, reached)
	progressed := false
	var starts []catalog.StartSpan
	var operator string
	for i, c := range choices {
		progressed = progressed || slices.ContainsFunc(c.tails, func(t rules.Tail) bool { return reached[i][t.Member] > t.End })
		if met[i] {
			starts = append(starts, catalog.StartSpan{Recording: c.recording.ID, First: c.target, After: c.recording.LastSpan().ID, AcceptLoss: c.acceptLoss})
			operator = cmp.Or(operator, c.acceptedBy)
		}
	}
	if len(starts) == 0 {
		return progressed
	}
	if _, err := e.propose(e.ctx, catalog.Mutation{Caller: operator, StartSpans: starts}); err != nil {
		e.log.Debug().Err(err).Msg("could not start spans")
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, start := range starts {
		delete(e.blocked, start.Recording)
		if start.AcceptLoss {
			e.log.Warn().Uint64("recording", uint64(start.Recording)).Uint64("position", uint64(start.First)).Msg("going on after a possible loss")
		}
	}
	return true
}

func (m *member) awaitAllStarted(ctx context.Context) error {
	return m.plane.Changed.Await(ctx, func() bool { return len(fenced(m.plane.Reconciled())) == 0 })
}
