package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// stageLimit is how long one turn may take. A member finishes the segment that it has begun.
const stageLimit = 20 * time.Second

// stageRequest asks a member to get segments ready for an attach, for one turn.
type stageRequest struct {
	asOf
	Recording catalog.RecordingID `json:"recording"`
	// To is the position to get down to. Without it the member only says what it has.
	To *batch.Position `json:"to,omitempty"`
	// Holder has staged the segments that begin at Held.
	Holder  catalog.MemberID `json:"holder,omitempty"`
	Held    []batch.Position `json:"held,omitempty"`
	Discard bool             `json:"discard,omitempty"`
}

type stageReport struct {
	Staged  []batch.Position `json:"staged,omitempty"`
	Reached batch.Position   `json:"reached"`
	Lowest  batch.Position   `json:"lowest"`
	Problem *fault.Error     `json:"problem,omitempty"`
}

func (m *member) logAsOf(ctx context.Context, index catalog.Index, id catalog.RecordingID) (*store.Log, error) {
	if _, err := m.plane.Await(ctx, index); err != nil {
		return nil, err
	}
	s, err := m.plane.Replica(id)
	if err != nil {
		return nil, err
	}
	return s.Log(), nil
}

func (m *member) stage(ctx context.Context, request stageRequest) (out stageReport, err error) {
	log, err := m.logAsOf(ctx, request.Index, request.Recording)
	if err != nil {
		return out, err
	}
	if request.Discard {
		if m.store.Applied().Epoch.Number > request.Index { // a later leader may be counting on what is staged
			return out, errEpochEnded
		}
		return out, log.Unstage()
	}
	staging, err := log.Staging()
	if err != nil {
		return out, err
	}
	for began := time.Now(); request.To != nil && staging.Reached() > *request.To && time.Since(began) < holdTurn && out.Problem == nil; {
		err := staging.AddLocal()
		if first, held := find(request.Held, func(p batch.Position) bool { return p < staging.Reached() }); err != nil && held {
			if err = m.fetchStaged(ctx, request, first, staging); err != nil {
				err = fault.New(fault.Unavailable, "copy a segment from %s: %v", request.Holder.Name(), err)
			}
		}
		if err != nil {
			out.Problem = fault.From(fmt.Errorf("%s: %w", m.config.Name, err), fault.Unavailable)
		}
	}
	out.Staged, out.Reached, out.Lowest = staging.Staged(), staging.Reached(), staging.Lowest()
	return out, nil
}

func (m *member) fetchStaged(ctx context.Context, request stageRequest, first batch.Position, into *store.Staging) error {
	holder, known := m.server(request.Holder)
	if !known {
		return errors.New("it has left the cluster")
	}
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s?first=%d", api.For(api.StagedPath, request.Recording), first), nil)
	if err != nil {
		return err
	}
	answer, err := m.dialer.Do(m.target(holder), get)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return errors.New(answer.Status)
	}
	return into.Add(first, answer.Body)
}

func (m *member) serveStaged(w http.ResponseWriter, r *http.Request) {
	id, _ := recordingID(r)
	first, _ := strconv.ParseUint(r.URL.Query().Get("first"), 10, 64)
	log, err := m.logAsOf(r.Context(), 0, id)
	if err != nil {
		transport.WriteError(w, err)
		return
	}
	file, err := log.OpenStaged(batch.Position(first))
	if err != nil {
		transport.WriteError(w, fault.From(err, fault.NotFound))
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, io.NewSectionReader(file, 0, 1<<62)) // the receiver checks what it gets
}

// stageReports holds the answer of each member that gave one.
type stageReports map[catalog.MemberID]stageReport

func (e *epoch) askToStage(ctx context.Context, members []raftstate.Server, limit time.Duration, request stageRequest) (stageReports, []raftstate.Server) {
	found := stageReports{}
	var answered []raftstate.Server
	for a := range poll(ctx, e.member, members, limit, api.StagePath, e.stage, request) {
		if a.err == nil {
			found[a.from.ID], answered = a.out, append(answered, a.from)
		}
	}
	return found, answered
}

// withMajority reports whether this member and a majority of the voters meet a condition.
func (e *epoch) withMajority(meets func(catalog.MemberID) bool) bool {
	met := slices.DeleteFunc(idsOf(e.quorum), func(id catalog.MemberID) bool { return !meets(id) })
	return meets(e.id()) && len(met) >= rules.Majority(len(e.quorum))
}

// attachSegments does one turn of an attach, so that a client sees progress however much there is.
func (e *epoch) attachSegments(r *http.Request, request api.At) (out api.Attaching, err error) {
	e.moving.Lock()
	defer e.moving.Unlock()
	out.Recording, err = e.operate(r, request.Once, func(recording *catalog.Recording, mutation catalog.Mutation) (err error) {
		out.Unfinished, err = e.attachTurn(r.Context(), recording, mutation, request.Position)
		return err
	})
	return out, err
}

func (e *epoch) attachTurn(ctx context.Context, r *catalog.Recording, mutation catalog.Mutation, to *batch.Position) (unfinished bool, err error) {
	request := stageRequest{asOf: asOf{e.store.Applied().Index}, Recording: r.ID}
	before, members := e.askToStage(ctx, e.raft.Servers(), 2*peerTimeout, request)
	if !e.withMajority(func(id catalog.MemberID) bool { _, up := before[id]; return up }) {
		return false, fault.New(fault.Unavailable, "a majority has not said which segments of recording %d it has", r.ID)
	}
	lowest := r.DeletedBelow
	for id, report := range before {
		if lowest = min(lowest, report.Lowest); len(report.Staged) > len(request.Held) {
			request.Holder, request.Held = id, report.Staged
		}
	}
	switch request.To = cmp.Or(to, &lowest); {
	case to == nil && lowest == r.Start:
		return false, fault.New(fault.NotFound, "recording %d has no detached segment, so the files to attach are missing; "+
			"copy them into recordings/%[1]d/staging in any member's data directory", r.ID)
	case *request.To >= r.Start:
		return false, fault.New(fault.OutOfRange, "position %d is not below the start of recording %d, which is %d", *to, r.ID, r.Start).At(r.Start)
	}

	after, _ := e.askToStage(ctx, members, stageLimit, request)
	ready := func(id catalog.MemberID) bool { report, up := after[id]; return up && report.Reached <= *request.To }
	for id, report := range after {
		// A member that gets there now spares itself a repair later, so it is waited for.
		unfinished = unfinished || report.Reached < before[id].Reached
	}
	var refusal error
	switch {
	case unfinished && slices.ContainsFunc(members, func(s raftstate.Server) bool { return !ready(s.ID) }):
		return true, nil
	case e.withMajority(ready):
		start, _ := find(after[e.id()].Staged, func(first batch.Position) bool { return first <= *request.To })
		if refusal = e.checkOutlastsLimits(ctx, r, start); refusal == nil {
			mutation.Attach = &catalog.Attach{To: start, Checked: r.Extent()}
			return false, e.commit(ctx, mutation)
		}
	default:
		refusal = after.refusal(r, len(members))
	}
	if !errors.Is(refusal, fault.Unavailable) {
		e.askToStage(ctx, members, 2*peerTimeout, stageRequest{asOf: request.asOf, Recording: r.ID, Discard: true})
	}
	return false, refusal
}

// refusal explains why an attach gets no further. A bad file says more than one that is not there.
func (found stageReports) refusal(r *catalog.Recording, asked int) error {
	var telling *fault.Error
	reached := r.Start
	for _, report := range found {
		if reached = min(reached, report.Reached); report.Problem != nil && (telling == nil || telling.Code == fault.NotFound) {
			telling = report.Problem
		}
	}
	switch {
	case telling == nil || len(found) < asked:
		return fault.New(fault.Unavailable, "a majority has not finished checking the segments of recording %d", r.ID)
	case reached < r.Start:
		return fmt.Errorf("%w, or attach only from position %d on", telling, reached)
	}
	return telling
}
