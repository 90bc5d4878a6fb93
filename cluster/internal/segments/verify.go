package segments

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// verifyStep is about how many bytes one request checks, so that a client sees progress.
	verifyStep  = 128 << 20
	verifyLimit = 20 * time.Second
)

// Verify has every member check one stretch of a recording, and compares what they have read.
func (f *Files) Verify(ctx context.Context, id catalog.RecordingID, request api.Verify) (api.Verified, error) {
	out, err := f.VerifyMany(ctx, []api.Stretch{{Recording: id, From: request.From, Until: request.Until}})
	if err != nil {
		return api.Verified{}, err
	}
	if out[0].Purged {
		_, err := f.Store.Applied().Recording(id)
		return api.Verified{}, err
	}
	return out[0], nil
}

// VerifyMany is Verify for one step's worth of the stretches, with one call to each member. It answers for the
// first so many, and fails unless it has got on with at least one.
func (f *Files) VerifyMany(ctx context.Context, stretches []api.Stretch) ([]api.Verified, error) {
	if len(stretches) == 0 || len(stretches) > api.MaxStretches {
		return nil, fault.New(fault.Invalid, "give from 1 to %d stretches, not %d", api.MaxStretches, len(stretches))
	}
	checkers, err := f.findCheckers(ctx)
	if err != nil {
		return nil, err
	}
	if !checkers.takeMany {
		stretches = stretches[:1]
	}
	plan, err := f.planStep(stretches)
	if err == nil && len(plan.out) == 0 { // the first stretch begins in the cold part
		first := stretches[0]
		out, err := f.verifyCold(ctx, plan.catalog, plan.catalog.Recordings.Get(first.Recording), first)
		return []api.Verified{out}, err
	}
	if err != nil || len(plan.ask.Stretches) == 0 {
		return plan.out, err
	}

	replies := f.askForDigests(ctx, checkers, plan.ask)
	if len(replies) < len(checkers.up) {
		first := plan.ask.Stretches[0]
		return nil, fault.New(fault.Unavailable,
			"not every member finished checking positions %d to %d in time", first.From, first.Until)
	}
	if err := f.Self.CutShort(ctx); err != nil {
		return nil, err
	}
	progressed := false
	for i, step := range plan.ask.Stretches {
		out := &plan.out[plan.places[i]]
		if addFindings(out, step, findingsAt(replies, i)) {
			out.Problems = slices.Concat(checkers.absences, out.Problems)
			progressed = true
		}
	}
	if !progressed {
		return nil, fault.New(fault.Unavailable, "segments were purged during the check")
	}
	return plan.out, nil
}

// checkers is the members that take part in a step.
type checkers struct {
	up raftstate.Servers
	// absences has a problem for each of the others.
	absences []string
	// takeMany is false if a member is of a release that digests only one stretch at a time.
	takeMany bool
}

func (f *Files) findCheckers(ctx context.Context) (checkers, error) {
	seats := f.Raft.Servers()
	found, err := f.Calls.GatherReports(ctx, seats, 0)
	c := checkers{takeMany: true}
	for _, seat := range seats {
		if !found.Reports.Up(seat.ID) {
			c.absences = append(c.absences, seat.ID.Name()+" is down, and was not checked")
			continue
		}
		c.up = append(c.up, seat)
		if found.Reports[seat.ID].MaxFormat == 0 {
			c.takeMany = false
		}
	}
	return c, err
}

// stepPlan is what one request has the members read.
type stepPlan struct {
	catalog *catalog.Catalog
	ask     api.AskDigests
	// out is the answer so far, and places says where in it each of the stretches in ask belongs.
	out    []api.Verified
	places []int
}

// planStep takes stretches until it has about verifyStep bytes, or meets one that begins in a cold part.
func (f *Files) planStep(stretches []api.Stretch) (plan stepPlan, err error) {
	c := f.Plane.Reconciled()
	plan.catalog, plan.ask.Index = c, c.Index
	budget := int64(verifyStep)
	for _, stretch := range stretches {
		if budget <= 0 || startsCold(c.Recordings.Get(stretch.Recording), stretch) {
			break
		}
		step, bytes, err := f.narrow(c, stretch, budget)
		switch {
		case err != nil && f.Store.Applied().Deleted(stretch.Recording):
			plan.out = append(plan.out, api.Verified{Next: stretch.Until, Purged: true})
		case err != nil:
			return stepPlan{}, err
		case step.From >= step.Until:
			plan.out = append(plan.out, api.Verified{Next: stretch.Until})
		default:
			plan.ask.Stretches = append(plan.ask.Stretches, step)
			plan.places = append(plan.places, len(plan.out))
			plan.out = append(plan.out, api.Verified{Next: stretch.From})
			budget -= bytes
		}
	}
	return plan, nil
}

// narrow cuts a stretch down to what is committed, and to about so many bytes.
func (f *Files) narrow(c *catalog.Catalog, step api.Stretch, budget int64) (_ api.Stretch, bytes int64, _ error) {
	recording := c.Recordings.Get(step.Recording)
	stopped := recording != nil && recording.Stopped
	rest, resting := f.Plane.Resting(step.Recording)
	if stopped && resting && rest.Bytes <= budget {
		return narrowUnseen(recording, step, rest.Bytes, budget), rest.Bytes, nil
	}
	replica, err := f.Plane.Replica(step.Recording)
	if err != nil && stopped && !f.Store.Applied().Deleted(step.Recording) {
		// The others can still be checked, and this member's own digest will name the problem.
		return narrowUnseen(recording, step, rest.Bytes, budget), budget, nil
	}
	if err != nil {
		return step, 0, err
	}
	defer replica.Release()
	view := replica.View()
	step.From = max(step.From, view.Recording.Start)
	step.Until = min(step.Until, view.Commit)
	for _, segment := range replica.Log().Segments() {
		if bytes >= budget {
			step.Until = min(step.Until, segment.First)
			break
		}
		if segment.First >= step.From {
			bytes += segment.Size
		}
	}
	return step, bytes, nil
}

// narrowUnseen is narrow for a stopped recording of a size, without a look at its segments. It takes the
// messages to be all alike.
func narrowUnseen(r *catalog.Recording, step api.Stretch, size, budget int64) api.Stretch {
	step.From = max(step.From, r.Start)
	step.Until = min(step.Until, r.Stop)
	if size > budget {
		steps := batch.Position(size/budget + 1)
		step.Until = min(step.Until, step.From+(r.Stop-r.LocalStart())/steps+1)
	}
	return step
}

type digestsReply = peer.Reply[[]api.Digested]

func (f *Files) askForDigests(ctx context.Context, c checkers, ask api.AskDigests) (replies []digestsReply) {
	if c.takeMany {
		return slices.Collect(f.Calls.Digests.Poll(ctx, c.up, verifyLimit, ask))
	}
	one := api.AskDigest{AsOf: ask.AsOf, Stretch: ask.Stretches[0]}
	for reply := range f.Calls.Digest.Poll(ctx, c.up, verifyLimit, one) {
		replies = append(replies, digestsReply{From: reply.From, Out: []api.Digested{digested(reply.Out, reply.Err)}})
	}
	return replies
}

// finding is what one member says of one stretch.
type finding struct {
	name string
	api.Digested
	// unread means that the member's turn ended before it got there.
	unread bool
}

func findingsAt(replies []digestsReply, at int) (findings []finding) {
	for _, reply := range replies {
		found := finding{name: reply.From.ID.Name()}
		switch {
		case reply.Err != nil:
			found.Digested = digested(api.Digest{}, reply.Err)
		case at < len(reply.Out):
			found.Digested = reply.Out[at]
		default:
			found.unread = true
		}
		findings = append(findings, found)
	}
	return findings
}

// inconclusive reports whether the stretch must be asked for again.
func (f finding) inconclusive() bool {
	if f.Problem == nil {
		return f.unread
	}
	return errors.Is(f.Problem, fault.Purged) || errors.Is(f.Problem, fault.NotFound)
}

// addFindings notes each member's repairs. If all have had their say, it also notes their failures and which
// of them disagree, and reports that the step is done.
func addFindings(out *api.Verified, step api.Stretch, findings []finding) (done bool) {
	for _, found := range findings {
		for _, position := range found.Repaired {
			out.Repaired = append(out.Repaired, fmt.Sprintf("%s at position %d", found.name, position))
		}
	}
	if slices.ContainsFunc(findings, finding.inconclusive) {
		return false
	}
	out.Next = step.Until
	namesBySum := map[string][]string{}
	for _, found := range findings {
		if found.Problem != nil {
			out.Problems = append(out.Problems, fmt.Sprintf("%s: %v", found.name, found.Problem))
			continue
		}
		namesBySum[found.Sum] = append(namesBySum[found.Sum], found.name)
		out.Bytes = found.Bytes
	}
	if len(namesBySum) <= 1 {
		return true
	}
	var groups []string
	for _, names := range namesBySum {
		slices.Sort(names)
		groups = append(groups, strings.Join(names, " and "))
	}
	slices.Sort(groups)
	out.Problems = append(out.Problems, fmt.Sprintf("the members differ between positions %d and %d: %s",
		step.From, step.Until, strings.Join(groups, " against ")))
	return true
}
