package rules_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// epoch is what a leader keeps in memory.
type epoch struct {
	number       catalog.Index
	quorum       rules.Quorum
	acknowledged map[catalog.RecordingID]rules.Reached
	committed    map[catalog.RecordingID]batch.Position

	jobs     []*job
	progress map[catalog.RecordingID]rules.CopyProgress
	blocked  map[catalog.RecordingID]string
	accepted map[catalog.RecordingID]string
}

// job is a start, stop or extension: a copy to the leader and a majority, and then a catalog entry.
type job struct {
	what     string
	want     api.Want
	reached  rules.Reached
	mutation catalog.Mutation
	// proposed means that the entry is on its way, and its outcome is not known yet.
	proposed bool
}

// lateEntry is in Raft's log, and commits when the world gets round to it.
type lateEntry struct {
	proposer *member
	job      *job
}

func (m *member) leadsIn(number catalog.Index) bool {
	return m.epoch != nil && m.epoch.number == number
}

func (e *epoch) isStopping(r *catalog.Recording) bool {
	return slices.ContainsFunc(e.jobs, func(j *job) bool { return j.want.Recording == r.ID && j.mutation.Stop != nil })
}

func (e *epoch) drop(done *job) {
	e.jobs = slices.DeleteFunc(e.jobs, func(j *job) bool { return j == done })
}

// elect replaces a leader that has lost its majority, and now and then one that has not.
func (w *world) elect() {
	if w.elected != nil && w.reachesMajority(w.elected) && !w.mishap(20) {
		return
	}
	candidate := w.member(pick(w, w.voters()))
	if w.reachesMajority(candidate) {
		w.makeLeader(candidate, false)
	}
}

// makeLeader does not tell the former leader, which goes on with its epoch until it hears of the next.
func (w *world) makeLeader(m *member, handedOver bool) {
	w.note("%s is elected", m.id)
	w.elected = m
	m.epoch = nil
	m.handedOver = handedOver
}

func (w *world) handOver(from, to *member) {
	from.epoch = nil
	w.makeLeader(to, true)
}

// actingLeader returns the leader, if it has an epoch and can commit.
func (w *world) actingLeader() (*member, bool) {
	m := w.elected
	return m, m != nil && m.epoch != nil && w.reachesMajority(m)
}

func (w *world) openEpoch(m *member) {
	opening := catalog.OpenEpoch{Leader: m.id, Voters: w.voters()}
	w.commit(fmt.Sprint("an epoch of ", m.id, " with ", opening.Voters), catalog.Mutation{OpenEpoch: &opening})
	m.epoch = &epoch{
		number:       w.catalog.Epoch.Number,
		quorum:       rules.Quorum{Leader: m.id, Voters: opening.Voters},
		acknowledged: map[catalog.RecordingID]rules.Reached{},
		committed:    map[catalog.RecordingID]batch.Position{},
		accepted:     map[catalog.RecordingID]string{},
	}
	w.apply(m)
}

// commit is the only way in which the catalog changes. It reports whether the catalog took the mutation.
func (w *world) commit(what string, mutation catalog.Mutation) bool {
	next, _, err := w.catalog.Apply(w.catalog.Index+1, mutation)
	w.catalog = next
	if err != nil {
		w.note("entry %d, %s, is refused: %v", next.Index, what, err)
		return false
	}
	w.note("entry %d is %s", next.Index, what)
	w.checkEntry(mutation)
	return true
}

func (w *world) propose(leader *member, what string, mutation catalog.Mutation) {
	mutation.Epoch = leader.epoch.number
	if !w.commit(what, mutation) {
		w.violate("the catalog refuses %s from the leader of its newest epoch", what)
	}
	w.apply(leader)
}

func (w *world) deliverLateEntry() {
	if len(w.late) == 0 {
		return
	}
	entry := w.late[0]
	w.late = w.late[1:]
	if w.commit(entry.job.what, entry.job.mutation) {
		w.reach("late entry taken")
	} else {
		w.reach("late entry refused")
	}
	if m := entry.proposer; m.leadsIn(entry.job.mutation.Epoch) {
		m.epoch.drop(entry.job)
		w.apply(m)
	}
}

// lead has the leader take one step of one of its duties.
func (w *world) lead() {
	m := w.elected
	switch {
	case m == nil || !w.reachesMajority(m):
	case m.epoch == nil:
		w.openEpoch(m)
	case m.known.Change != nil && w.oneIn(3):
		w.stepChange(m)
	case len(m.epoch.jobs) > 0:
		w.stepJob(m, pick(w, m.epoch.jobs))
	case len(rules.Fenced(m.known)) > 0:
		w.planTakeover(m)
	}
}

// survey asks the members in any order, until it has heard enough. Some answers come too late.
func (w *world) survey(leader *member, fenced []*catalog.Recording) rules.Survey {
	survey := rules.Survey{}
	for _, i := range w.random.Perm(len(w.seats)) {
		m := w.member(w.seats[i].ID)
		if !leader.reaches(m) || w.mishap(8) {
			continue
		}
		w.apply(m)
		var holdings []api.Holding
		for _, r := range fenced {
			h := m.holding(r)
			w.note("%s reports recording %d up to %d, suspect: %t", m.id, r.ID, h.Held, h.Suspect)
			holdings = append(holdings, h)
		}
		survey.Add(m.id, holdings)
		if leader.epoch.quorum.Holds(survey.Answered) && !slices.ContainsFunc(fenced, survey.WantsMore) {
			break
		}
	}
	return survey
}

func (w *world) planTakeover(leader *member) {
	e, fenced := leader.epoch, rules.Fenced(leader.known)
	plan, planned := rules.PlanTakeover(rules.Takeover{
		Fenced:         fenced,
		Quorum:         e.quorum,
		Seats:          w.seats,
		Survey:         w.survey(leader, fenced),
		Accepted:       e.accepted,
		ContinueOnLoss: w.continueOnLoss,
		WasHandedOver:  leader.handedOver,
		Progress:       e.progress,
		Now:            time.Time{}.Add(time.Duration(w.step) * stepTime),
	})
	if !planned {
		return
	}
	e.progress = plan.Progress
	e.blocked = plan.Blocked
	w.noteBlocked(fenced, plan)
	if plan.BetterLeader != "" {
		w.reach("better leader")
		w.handOver(leader, w.member(plan.BetterLeader))
		return
	}
	for _, start := range plan.Starts {
		w.checkStart(start)
		want, reached := start.Want()
		what := fmt.Sprintf("a span of recording %d at %d", want.Recording, start.At)
		if start.PossibleLoss {
			what += ", with a possible loss"
		}
		e.jobs = append(e.jobs, &job{
			what:     what,
			want:     want,
			reached:  reached,
			mutation: catalog.Mutation{StartSpans: []catalog.StartSpan{start.Span()}},
		})
	}
}

func (w *world) noteBlocked(fenced []*catalog.Recording, plan rules.TakeoverPlan) {
	for _, r := range fenced {
		why, blocked := plan.Blocked[r.ID]
		if !blocked {
			continue
		}
		w.note("recording %d is blocked: %s", r.ID, why)
		if slices.ContainsFunc(plan.Starts, func(s rules.Start) bool { return s.Recording == r }) {
			w.reach("blocked by a stall")
		} else {
			w.reach("blocked in doubt")
		}
	}
}

// acceptLoss is an operator. Once the faults are over it helps only at level 0: the other recording
// must start by itself.
func (w *world) acceptLoss() {
	leader, acting := w.actingLeader()
	r := pick(w, w.recordings())
	if !acting || leader.epoch.blocked[r.ID] == "" || w.healing && r.SyncLevel != catalog.SyncNone {
		return
	}
	w.note("an operator accepts a loss in recording %d", r.ID)
	leader.epoch.accepted[r.ID] = "an operator"
}

func (w *world) stopOrExtend() {
	leader, acting := w.actingLeader()
	if !acting {
		return
	}
	r := leader.recording(w.anyRecording())
	busy := slices.ContainsFunc(leader.epoch.jobs, func(j *job) bool { return j.want.Recording == r.ID })
	if busy || rules.IsFenced(leader.known, r) {
		return
	}
	j := &job{reached: rules.Reached{}, mutation: catalog.Mutation{Recording: r.ID}}
	j.want = api.Want{Recording: r.ID, Synced: true, Holders: w.seats.IDs()}
	if r.Stopped {
		j.want.End = r.Stop
		j.mutation.Extend = &catalog.Extend{From: r.Stop, After: r.LastSpan().ID}
		j.what = fmt.Sprintf("an extension of recording %d from %d", r.ID, r.Stop)
	} else {
		j.want.End = leader.copyOf(r.ID).end()
		j.mutation.Stop = &catalog.Stop{Span: r.LastSpan().ID, At: j.want.End}
		j.what = fmt.Sprintf("a stop of recording %d at %d", r.ID, j.want.End)
	}
	w.note("%s prepares %s", leader.id, j.what)
	leader.epoch.jobs = append(leader.epoch.jobs, j)
}

// stepJob gives the voters a turn at a job's copy, or proposes its entry if the copy is done.
func (w *world) stepJob(leader *member, j *job) {
	e := leader.epoch
	switch {
	case j.proposed:
	case e.quorum.HoldsUpTo(j.reached, j.want.End):
		w.proposeJob(leader, j)
	case w.copyTurn(leader, j):
	case j.mutation.Stop != nil:
		w.note("%s cannot finish %s, and ends its epoch", leader.id, j.what)
		leader.epoch = nil // a span never resumes once appending has ceased
	default:
		w.note("%s gives up %s", leader.id, j.what)
		e.drop(j)
	}
}

// copyTurn reports whether anybody got further.
func (w *world) copyTurn(leader *member, j *job) (progressed bool) {
	id := j.want.Recording
	for _, voter := range leader.epoch.quorum.Voters {
		m := w.member(voter)
		if !leader.reaches(m) || w.mishap(4) {
			continue
		}
		w.apply(m)
		for _, holder := range j.want.Holders {
			w.fetch(m, w.member(holder), id, j.want.End)
		}
		own := m.copyOf(id)
		if j.want.Synced {
			own.synced = own.end()
		}
		before, known := j.reached[voter]
		progressed = progressed || !known || own.end() > before
		j.reached[voter] = own.end()
	}
	return progressed
}

func (w *world) proposeJob(leader *member, j *job) {
	j.mutation.Epoch = leader.epoch.number
	delete(leader.epoch.blocked, j.want.Recording)
	if w.mishap(4) {
		w.note("%s proposes %s, which is slow to commit", leader.id, j.what)
		j.proposed = true
		w.late = append(w.late, lateEntry{proposer: leader, job: j})
		return
	}
	leader.epoch.drop(j)
	w.propose(leader, j.what, j.mutation)
}
