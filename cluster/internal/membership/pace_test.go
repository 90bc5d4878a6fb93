package membership

import (
	"testing"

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
