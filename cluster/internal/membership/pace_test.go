package membership

import (
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

func TestAPaceOutlastsAnEpochButNotATerm(t *testing.T) {
	var m Membership
	p := &m.pacer
	p.enter(3)
	p.chases = map[catalog.MemberID]rules.Chase{"c": {Member: "c", Arriving: true}}
	p.pace = rules.Pace{For: "c", Rate: 1 << 20}
	p.shown.Store(&api.PaceReport{PacedFor: "c", Pace: 1 << 20})

	if p.enter(3) || p.pace.For != "c" || m.PaceReport().PacedFor != "c" {
		t.Errorf("in the term's next epoch the pace is %+v, and the report %+v", p.pace, m.PaceReport())
	}
	if !p.enter(5) || p.pace.For != "" || len(p.chases) > 0 || m.PaceReport().PacedFor != "" {
		t.Errorf("in a later term the pace is %+v, and the report %+v", p.pace, m.PaceReport())
	}
}

func TestAMemberThatFallsBehindJustAfterItsArrivalIsStillArriving(t *testing.T) {
	var p pacer
	promoted := time.Now()
	p.noteArrival("c", true, promoted)
	if !p.noteArrival("c", false, promoted.Add(settleTime)) || p.noteArrival("b", false, promoted) {
		t.Error("c, and only c, has just arrived")
	}
	if p.noteArrival("c", false, promoted.Add(settleTime+time.Second)) {
		t.Error("c is taken for an arrival for ever")
	}
}
