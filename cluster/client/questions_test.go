package client

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func TestAMemberThatIsSlowToAnswerIsAskedLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		addresses := []string{"127.0.0.1:1"}
		d := newDirectory(&transport.Dialer{}, addresses, false)
		defer d.close()
		d.here.routes.members = raftstate.Servers{{ID: "n1.a", Address: addresses[0]}}
		d.here.routes.answers[addresses[0]] = "n1.a"
		asked := 0
		for began := time.Now(); time.Since(began) < roundLimit; time.Sleep(roundFloor) {
			asked += len(d.toAsk(addresses))
		}
		if asked != manyQuestions+4 {
			t.Errorf("50 rounds asked it %d times", asked)
		}
	})
}
