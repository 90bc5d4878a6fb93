package epoch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	resurveyAfter = 100 * time.Millisecond
	surveyLimit   = 2 * time.Second
	// surveyGrace is how long recordings that could start wait for the answers that others need.
	surveyGrace = 500 * time.Millisecond
	// handedOverFor is how long a member that was handed leadership does not pass it on to a better one.
	handedOverFor = time.Minute
)

// takeOver starts a span for every fenced recording: survey, plan, copy, start. One that cannot start
// is blocked and surveyed again, and the others go on. rules.PlanTakeover makes the decisions.
func (e *Epoch) takeOver() {
	var progress map[catalog.RecordingID]rules.CopyProgress
	stuck := false
	for !e.Ended() {
		fenced := rules.Fenced(e.plane.Reconciled())
		if len(fenced) == 0 {
			close(e.started)
			return
		}
		survey := e.survey(fenced, stuck)
		site := e.store.Applied().Site
		isStandby := site.Role == catalog.SiteStandby
		plan, planned := rules.PlanTakeover(rules.Takeover{
			Fenced:         fenced,
			Quorum:         e.Quorum,
			Seats:          e.raft.Servers(),
			Survey:         survey,
			Site:           site,
			Accepted:       e.acceptedLosses(),
			ContinueOnLoss: e.owner.ContinueOnLoss || isStandby, // whose history is its source's to decide
			WasHandedOver:  e.owner.wasHandedOver(),
			Progress:       progress,
			Now:            time.Now(),
		})
		if planned {
			progress = plan.Progress
			e.setBlocked(plan.Blocked)
		}
		if better, exists := e.Voters.Find(plan.BetterLeader); exists {
			if e.HandOver(e.ctx, better) == nil {
				return
			}
		}
		stuck = !e.startSpans(plan.Starts, survey)
		if stuck {
			e.surveyNow.Wait(e.ctx, resurveyAfter)
		}
	}
}

// survey returns as soon as the answers settle every recording and nobody has to copy much, so that
// a silent member costs no time. A leader that was just deposed as sick is treated as silent unless it is
// needed. Its tail is often the longest, though not with anything committed, and could take long to copy.
//
// When the takeover is stuck, the quickest majority will not do, since one of it may be unable to take a copy.
func (e *Epoch) survey(fenced []*catalog.Recording, stuck bool) rules.Survey {
	ctx, giveUp := context.WithCancel(e.ctx)
	defer giveUp()
	survey := rules.Survey{}
	asOf := api.AsOf{Index: e.store.Applied().Index}
	sick := e.owner.deposedBefore(e.Term)
	var heldBack *peer.Reply[[]api.Holding]
	for reply := range e.calls.Survey.Poll(ctx, e.raft.Servers(), surveyLimit, asOf) {
		if reply.Err != nil {
			continue
		}
		if reply.From.ID == sick {
			heldBack = &reply
			continue
		}
		survey.Add(reply.From.ID, reply.Out)
		if !e.Quorum.Holds(survey.Answered) {
			continue
		}
		if !stuck && !slices.ContainsFunc(fenced, survey.WantsMore) {
			return survey
		}
		grace := time.AfterFunc(surveyGrace, giveUp)
		defer grace.Stop()
	}
	if heldBack != nil {
		survey.Add(sick, heldBack.Out)
	}
	return survey
}

// AnswerSurvey reports this member's tails. It first waits for the entry that fenced them, so that no
// batch of the old leader can be acknowledged after the report.
func (l *Leadership) AnswerSurvey(ctx context.Context, request api.AsOf) ([]api.Holding, error) {
	c, err := l.Plane.Await(ctx, request.Index)
	if err != nil {
		return nil, err
	}
	return l.Plane.Survey(c)
}

// startSpans gives the members a turn to copy up to each start, and starts the recordings that the
// leader and a majority then hold. It reports whether it got anywhere.
func (e *Epoch) startSpans(starts []rules.Start, survey rules.Survey) (progressed bool) {
	copies := make([]wantedCopy, len(starts))
	for i, start := range starts {
		copies[i].want, copies[i].reached = start.Want()
	}
	answered := e.Voters.Where(func(voter raftstate.Server) bool { return survey.Answered(voter.ID) })
	e.copyForOneTurn(e.ctx, answered, copies)

	var mutation catalog.Mutation
	for i, start := range starts {
		gained := func(tail rules.Tail) bool { return copies[i].reached[tail.Member] > tail.End }
		if slices.ContainsFunc(start.Tails, gained) {
			progressed = true
		}
		if e.isDone(copies[i]) {
			mutation.StartSpans = append(mutation.StartSpans, start.Span())
			mutation.Caller = cmp.Or(mutation.Caller, start.AcceptedBy)
		}
	}
	if len(mutation.StartSpans) == 0 {
		return progressed
	}
	if err := e.Commit(e.ctx, mutation); err != nil {
		e.log.Debug().Err(err).Msg("could not start spans")
		return false
	}
	isStandby := e.store.Applied().Site.Role == catalog.SiteStandby
	for _, span := range mutation.StartSpans {
		e.unblock(span.Recording)
		if span.AcceptLoss && !isStandby {
			e.log.Warn().Uint64("recording", uint64(span.Recording)).Uint64("position", uint64(span.First)).
				Msg("going on after a possible loss")
		}
	}
	return true
}

// Started is closed once every recording that was active when the epoch opened has started in it.
func (e *Epoch) Started() <-chan struct{} { return e.started }

// AwaitAllStarted returns once no recording is fenced.
func (e *Epoch) AwaitAllStarted(ctx context.Context) error {
	return e.plane.Changed.Await(ctx, func() bool { return len(rules.Fenced(e.plane.Reconciled())) == 0 })
}
