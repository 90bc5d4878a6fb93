package rules_test

import (
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// gather asks every member for its report. Some answer from an old catalog.
func (w *world) gather(leader *member) rules.Members {
	found := rules.Reports{}
	for _, seat := range w.seats {
		m := w.member(seat.ID)
		if !leader.reaches(m) {
			continue
		}
		if !w.mishap(4) {
			w.apply(m)
		}
		report := api.Report{}
		report.Index = m.known.Index
		report.Following = m.known.Epoch.Number == leader.epoch.number
		for r := range m.known.Recordings.All() {
			h := m.holding(r)
			report.Bytes += h.Bytes
			if !r.Stopped || !h.Current || h.Suspect {
				report.Holdings = append(report.Holdings, h)
			}
		}
		found[m.id] = report
	}
	return rules.Members{Catalog: leader.known, Seats: w.seats, Reports: found, Blocked: leader.epoch.blocked}
}

// askForChange is an operator, or a new member, with a request that may well be a foolish one.
func (w *world) askForChange() {
	leader, acting := w.actingLeader()
	if !acting {
		return
	}
	change, err := w.judgeAnyRequest(w.gather(leader))
	if err != nil {
		w.note("a change is refused: %v", err)
		w.reach("change refused")
	}
	if change == nil {
		return
	}
	if leader.known.Change != nil {
		w.reach("change superseded")
	}
	if change.Add.Name() == change.Remove.Name() {
		w.reach("own seat retaken")
	}
	if change.Add != "" && !w.seats.Has(change.Add) {
		w.addMember(change.Add)
	}
	w.propose(leader, "a change: "+rules.DescribeChange(change), catalog.Mutation{BeginChange: change})
}

func (w *world) judgeAnyRequest(members rules.Members) (*catalog.Change, error) {
	join := func(name, replace string) (*catalog.Change, error) {
		id := w.newID(name)
		return rules.JudgeJoin(members, api.Join{Member: id, Address: string(id), Replace: replace})
	}
	subject, voters := w.anyMember(), len(w.voters())
	switch {
	case subject.gone && w.oneIn(2):
		return join(subject.id.Name(), "")
	case w.oneIn(2):
		return join("", subject.id.Name())
	case voters < 5 && w.oneIn(voters): // the smaller the cluster, the likelier it grows
		return join("", "")
	case w.oneIn(3):
		return rules.JudgeReplacement(members, subject.id, w.anyMember().id.Name())
	}
	return rules.JudgeRemoval(members, subject.id)
}

func (w *world) stepChange(leader *member) {
	members := w.gather(leader)
	change := *leader.known.Change
	step := rules.NextChange(members, rules.ChangeProgress{
		Quorum:         leader.epoch.quorum,
		NewcomerSteady: rules.NewcomerCurrent(leader.known, members.Reports),
		AnyFenced:      len(rules.Fenced(leader.known)) > 0,
	})
	w.note("%s takes the step: %s %s%s", leader.id, step.Action, step.Member.ID, step.WaitingFor)
	w.reach(string(step.Action))

	switch step.Action {
	case rules.Wait:
		if strings.Contains(step.WaitingFor, "to hold recording") {
			w.reach("change waits for a copy")
		}
		return
	case rules.Reopen:
		leader.epoch = nil
		return
	case rules.HandOver:
		w.handOverToBest(leader, members)
		return
	case rules.Add:
		w.seats = append(w.seats, step.Member)
	case rules.Promote, rules.Demote:
		if newcomer, seated := w.seats.Find(change.Add); seated && !newcomer.Voter && step.Action == rules.Demote {
			w.reach("dead member goes first")
		}
		w.seats[slices.Index(w.seats, step.Member)].Voter = step.Action == rules.Promote
		// The leader may be slow to end its epoch, and must then be told to.
		if !w.mishap(3) {
			leader.epoch = nil
		}
	case rules.Remove:
		w.unseat(step.Member)
	case rules.Finish:
		w.propose(leader, "the end of the change", catalog.Mutation{EndChange: true})
		w.checkFinished(change)
	}
	w.checkStep(step, members.Reports)
}

func (w *world) unseat(seat raftstate.Server) {
	w.seats = w.seats.Without(seat.ID)
	m := w.member(seat.ID)
	w.halt(m)
	m.gone = true
}

func (w *world) handOverToBest(leader *member, members rules.Members) {
	heirs := rules.Reports{}
	for _, heir := range rules.Heirs(w.seats.Voters(), leader.id, leader.known.Change) {
		if members.Reports.Up(heir.ID) {
			heirs[heir.ID] = members.Reports[heir.ID]
		}
	}
	if best, _ := rules.Successor(heirs); best != "" {
		w.handOver(leader, w.member(best))
	}
}
