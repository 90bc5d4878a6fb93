package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	surveyLimit = 2 * time.Second
	// surveyGrace is how long recordings that could start wait for the answers that others need.
	surveyGrace = 500 * time.Millisecond
	// holdTurn is how long a member copies before it says how far it has got.
	holdTurn = 2 * time.Second
)

// asOf makes a member wait until its files reflect a catalog entry.
type asOf struct {
	Index catalog.Index `json:"index"`
}

func (m *member) survey(ctx context.Context, request asOf) ([]api.Holding, error) {
	c, err := m.plane.Await(ctx, request.Index)
	if err != nil {
		return nil, err
	}
	return m.plane.Survey(c)
}

// findings is what each member that answered a survey holds.
type findings map[catalog.MemberID]map[catalog.RecordingID]api.Holding

func (f findings) tails(id catalog.RecordingID) (tails []rules.Tail) {
	for member, holdings := range f {
		if h, reported := holdings[id]; reported {
			tails = append(tails, rules.Tail{Member: member, End: h.Held, Suspect: h.Suspect, Unsure: h.Unsure, Damage: h.Damage})
		}
	}
	return tails
}

// cover reports whether the leader and a majority of the voters have answered.
func (f findings) cover(leader catalog.MemberID, voters []raftstate.Server) bool {
	answered := 0
	for _, s := range voters {
		if f[s.ID] != nil {
			answered++
		}
	}
	return f[leader] != nil && answered >= rules.Majority(len(voters))
}

// surveyMembers returns as soon as the answers settle every recording and nobody has to copy much,
// so that a silent member costs no time.
func (e *epoch) surveyMembers(pending []*catalog.Recording) findings {
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	found := findings{}
	for a := range poll(ctx, e.member, e.raft.Servers(), surveyLimit, api.SurveyPath, e.survey, asOf{e.store.Applied().Index}) {
		if a.err != nil {
			continue
		}
		found[a.from.ID] = map[catalog.RecordingID]api.Holding{}
		for _, h := range a.out {
			found[a.from.ID][h.Recording] = h
		}
		if !found.cover(e.id(), e.quorum) {
			continue
		}
		if !slices.ContainsFunc(pending, found.inDoubt) {
			break
		}
		defer time.AfterFunc(surveyGrace, cancel).Stop()
	}
	return found
}

// inDoubt reports whether more answers could help a recording to start.
func (f findings) inDoubt(r *catalog.Recording) bool {
	target, certain := rules.Target(r, f.tails(r.ID))
	least, most, held := int64(1<<62), int64(0), false
	for _, holdings := range f {
		h := holdings[r.ID]
		least, most, held = min(least, h.Bytes), max(most, h.Bytes), held || h.Held >= target && len(h.Damage) == 0
	}
	return !certain || !held || most-least > farBehind
}

type holdRequest struct {
	asOf
	Wants []api.Want `json:"wants"`
}

func (m *member) hold(ctx context.Context, request holdRequest) ([]batch.Position, error) {
	waiting, cancel := context.WithTimeout(ctx, holdTurn)
	defer cancel()
	if _, err := m.plane.Await(waiting, request.Index); err != nil {
		return nil, err
	}
	return m.plane.CopyUpTo(ctx, request.Wants, holdTurn), nil
}

// bringToMajority gives the members one turn to meet the wants. reached is how far each is known to
// be for each want, and is updated. A want is met once this member and a majority have reached it.
func (e *epoch) bringToMajority(ctx context.Context, members []raftstate.Server, wants []api.Want, reached []map[catalog.MemberID]batch.Position) (met []bool, progressed bool) {
	met = make([]bool, len(wants))
	allMet := func() bool {
		for i, want := range wants {
			holders := 0
			for _, s := range e.quorum {
				if end, known := reached[i][s.ID]; known && end >= want.End {
					holders++
				}
			}
			own, known := reached[i][e.id()]
			met[i] = known && own >= want.End && holders >= rules.Majority(len(e.quorum))
		}
		return !slices.Contains(met, false)
	}
	if allMet() {
		return met, false
	}
	request := holdRequest{asOf: asOf{e.store.Applied().Index}}
	var open []int
	for i, want := range wants {
		if !met[i] {
			request.Wants, open = append(request.Wants, want), append(open, i)
		}
	}
	for a := range poll(ctx, e.member, members, 3*holdTurn, api.CopyUpToPath, e.hold, request) {
		if a.err != nil || len(a.out) != len(open) {
			continue
		}
		for j, i := range open {
			progressed = progressed || a.out[j] > reached[i][a.from.ID]
			reached[i][a.from.ID] = a.out[j]
		}
		if allMet() {
			break
		}
	}
	return met, progressed
}

// secure returns once this member and a majority have synced a recording up to end.
func (e *epoch) secure(ctx context.Context, id catalog.RecordingID, end batch.Position) error {
	wants, reached := []api.Want{{Recording: id, End: end, Synced: true}}, []map[catalog.MemberID]batch.Position{{}}
	for {
		met, progressed := e.bringToMajority(ctx, e.quorum, wants, reached)
		if met[0] {
			return nil
		}
		if !progressed {
			return fault.New(fault.Unavailable, "a majority has not synced recording %d up to position %d", id, end)
		}
	}
}
