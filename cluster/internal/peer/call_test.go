package peer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func TestAShortPollEndsOnTimeAndLetsItsQuestionsRunOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = Timeout / 20
		self := &Self{Life: wait.NewLife(t.Context())}
		self.SetIdentity(transport.Identity{Member: "n1.a"})
		call := &newRoute[api.Ping, api.Pong](self, api.PingPath).call
		cancelled := make(chan time.Time, 1)
		call.Answer = func(ctx context.Context, _ api.Ping) (api.Pong, error) {
			<-ctx.Done()
			cancelled <- time.Now()
			return api.Pong{}, ctx.Err()
		}

		began := time.Now()
		for reply := range call.Poll(t.Context(), raftstate.Servers{{ID: self.ID()}}, limit, api.Ping{}) {
			t.Errorf("a silent member has replied %+v", reply)
		}
		if took := time.Since(began); took != limit {
			t.Errorf("the poll took %v, want %v", took, limit)
		}
		if open := (<-cancelled).Sub(began); open != Timeout {
			t.Errorf("the question stayed open for %v, want %v", open, Timeout)
		}
	})
}
