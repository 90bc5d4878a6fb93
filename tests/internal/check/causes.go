package check

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// harmed reports whether some members, and whether a majority of one site, may have lacked some of a channel's
// acknowledged messages at some time in the interval. A healthy cluster has made good all but rot.
func (h *History) harmed(channel string, during Interval) (some, most bool) {
	members, onlyTorn := map[string]map[string]bool{}, true
	for _, f := range h.Faults {
		if !h.mayShow(f, during) {
			continue
		}
		looksLikeLoss := f.Holed && f.Voters == 1 || h.hadNoRoomAfter(f, during.Return)
		onlyTorn = onlyTorn && f.Harm == LosesUnsynced && h.Levels[channel] > 0 && !looksLikeLoss
		if members[f.Site] == nil {
			members[f.Site] = map[string]bool{}
		}
		for _, member := range f.Members {
			members[f.Site][member], some = true, true
		}
		most = most || len(members[f.Site]) > cmp.Or(f.Voters, h.Members)/2
	}
	// A power loss takes nothing that was synced, but its torn tail is no proof of that beside other harm.
	return some && !onlyTorn, most && !onlyTorn
}

// hadNoRoomAfter reports whether a harmed member may have had no room to note in which recordings it is suspect. If it
// restarts before it has, it is suspect in all.
func (h *History) hadNoRoomAfter(harm Fault, until time.Duration) bool {
	isHarmed := func(member string) bool { return slices.Contains(harm.Members, member) }
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.NoRoom && f.overlaps(Interval{harm.Call, until}) && slices.ContainsFunc(f.Members, isHarmed)
	})
}

// mayShow reports whether a fault's harm may have been there at some time in the interval. What befalls a standby
// excuses nothing until that is promoted.
func (h *History) mayShow(f Fault, during Interval) bool {
	madeGood := f.Harm != Rots && slices.ContainsFunc(h.Healthy, func(status Interval) bool {
		return f.Return < status.Call && status.Return < during.Call
	})
	tookWrites := !f.OnStandby || h.switchedIn(Interval{f.Call, during.Return})
	return f.Harm != "" && f.Call <= during.Return && !madeGood && tookWrites
}

// awaitsVoterAfterTear reports whether a block only waits for a silent voter, while a member may
// have cut a torn tail. The word of such a member counts once every voter has answered.
func (h *History) awaitsVoterAfterTear(block Block) bool {
	torn := slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Harm == LosesUnsynced && h.mayShow(f, block.Interval)
	})
	return torn && strings.Contains(block.Reason, "waiting for")
}

// MayHaveLost reports whether the faults could have taken an acknowledged message of the channel
// from a majority. Nothing less may keep a recording blocked once all members are back.
func (h *History) MayHaveLost(channel string, during Interval) bool {
	_, most := h.harmed(channel, during)
	return most
}

// mayBeStandbysNote reports whether a loss repeats one that a member has found. A standby that had copied those
// messages notes the loss too, when it sets them aside.
func (h *History) mayBeStandbysNote(loss Loss) bool {
	return slices.ContainsFunc(h.Losses, func(other Loss) bool {
		return other.Found && other.Recording == loss.Recording && other.Position == loss.Position
	})
}

// lackedDescriptors reports whether a member may have had no share of open files for its clients.
func (h *History) lackedDescriptors(during Interval) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Kind == NoDescriptors && f.overlaps(during) })
}

func (h *History) checkCauses(v *verdict) {
	for _, block := range h.Blocks {
		if some, _ := h.harmed(block.Channel, block.Interval); !some && !h.awaitsVoterAfterTear(block) {
			v.add(Causeless, "%s was blocked after %v, when no member had lost anything: %s",
				block.Channel, block.Call, block.Reason)
		}
	}
	for _, loss := range h.Losses {
		switch {
		case loss.Found && !slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Harm == DropsSyncs }):
			v.add(Causeless, "a member has found a loss at %d of recording %d, but no disk had lied",
				loss.Position, loss.Recording)
		case !loss.Found && !h.MayHaveLost(loss.Channel, loss.Interval) && !h.mayBeStandbysNote(loss):
			v.add(Causeless, "recording %d notes a loss at %d, but no majority had lost anything",
				loss.Recording, loss.Position)
		}
	}
	expect := func(who string, during Interval, outcome Outcome, text string, others ...Outcome) {
		if h.switchedIn(during) {
			others = append(others, Standby)
		}
		if h.lackedDescriptors(during) {
			others = append(others, Limit)
		}
		if !slices.Contains(append(others, OK, Unavailable, Blocked, NotFound), outcome) {
			v.add(Causeless, "%s got the error %q: %s", who, outcome, text)
		}
	}
	for _, send := range h.Sends {
		expect("a publisher", send.Interval, send.Outcome, send.Error,
			Unknown, Conflict, Stopped, DiskFull, Fenced, Truncated, Lost)
	}
	for _, read := range h.Reads {
		rotten := slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Harm == Rots && f.Call <= read.Return })
		fenced := read.Outcome == Fenced && read.Consumer != ""
		if !fenced && (read.Outcome != Damaged || !rotten) {
			expect("a reader", read.Interval, read.Outcome, read.Error, Abandoned, Purged, Truncated, Lost)
		}
	}
	for _, o := range h.Operations {
		expect(string(o.Verb), o.Interval, o.Outcome, o.Error,
			Unknown, Abandoned, Conflict, Stopped, OutOfRange, DiskFull, Fenced, Truncated, Lost, Cold)
	}
	for _, step := range h.Steps {
		expect("a consumer's "+string(step.Verb), step.Interval, step.Outcome, step.Error,
			Unknown, Abandoned, OutOfRange, DiskFull, Fenced, Purged, Truncated, Lost)
	}
}
