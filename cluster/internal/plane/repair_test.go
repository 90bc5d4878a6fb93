package plane

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// asPeer serves the rig's batches to other members.
func (r *rig) asPeer() transport.Target {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		conn, err := transport.Upgrade(w, request)
		if err != nil {
			return
		}
		defer conn.Finish()
		open, err := wire.Accept[wire.ReplayOpen](conn)
		if err == nil && wire.Send(conn, wire.Opened, wire.ReplayOpened{}) == nil {
			_ = r.replica().ReplayToMember(request.Context(), conn, *open.Resume, open.Verify)
		}
	}))
	r.t.Cleanup(server.Close)
	return transport.Target{Address: server.Listener.Addr().String()}
}

// findFirstBatchDamaged flips a bit, and has the log read it.
func (r *rig) findFirstBatchDamaged() {
	r.t.Helper()
	data, err := os.ReadFile(r.firstSegment())
	must(r.t, err)
	data[batch.HeaderSize+1] ^= 1
	must(r.t, os.WriteFile(r.firstSegment(), data, 0o600))
	log := r.replica().log
	reader := log.NewReader(catalog.Cursor{})
	defer reader.Close()
	if _, err := reader.Next(log.End()); !errors.Is(err, fault.Damaged) {
		r.t.Fatal(err)
	}
}

// damagedLeader has two messages, of which the first is damaged beyond repair. The channel tells when it gives way.
func damagedLeader(t *testing.T, commit batch.Position) (*Replica, <-chan time.Time) {
	r := newRig(t, other)
	r.halt(true)
	gaveWay := make(chan time.Time, 1)
	r.config.WriteFailed = func(error) { gaveWay <- time.Now() }
	r.start(false)
	r.openEpoch(self)
	r.startSpan(0)
	producer := r.connect(wire.PublishOpen{Producer: anonymous})
	must(t, errors.Join(producer.send(0), producer.send(1)))
	replica := r.replica()
	replica.mu.Lock()
	replica.commit = commit
	replica.mu.Unlock()
	r.findFirstBatchDamaged()
	return replica, gaveWay
}

func TestALeaderGivesWayAfterASecondFailureToRepairWhatIsUncommitted(t *testing.T) {
	began := time.Now()
	replica, gaveWay := damagedLeader(t, 0)
	replica.lockAndNoticeDamage()
	if waited := (<-gaveWay).Sub(began); waited < retryRepairAfter {
		t.Errorf("it has given way after %v", waited)
	}
	replica.mu.Lock()
	defer replica.mu.Unlock()
	if replica.lead != nil {
		t.Error("it still leads the span")
	}
}

func TestALeaderStaysWithDamageInWhatIsCommitted(t *testing.T) {
	replica, _ := damagedLeader(t, 1)
	if err := replica.repairAll(t.Context()); err == nil {
		t.Fatal("it has repaired the damage with no peer")
	}
	replica.mu.Lock()
	defer replica.mu.Unlock()
	if replica.lead == nil || replica.lead.unrepaired != nil {
		t.Error("it has given way, or is about to")
	}
}

func TestAMemberRepairsWhatALeaderIsAboutToCountOn(t *testing.T) {
	good, _ := followerAt(t, 3)
	cases := map[string][]transport.Target{"from a peer": {good.asPeer()}, "unless no peer can help": nil}
	for name, peers := range cases {
		t.Run(name, func(t *testing.T) {
			r, _ := followerAt(t, 3)
			r.halt(true)
			r.config.Dialer, r.config.Peers = &transport.Dialer{}, func() []transport.Target { return peers }
			r.start(false)
			r.findFirstBatchDamaged()
			tail := rules.Tail{End: 3, Damage: []batch.Position{0}}
			if end := tail.IntactEnd(r.replica().View().Recording); end != 0 {
				t.Errorf("a new leader would count on it up to %d without asking", end)
			}

			reached := r.CopyUpTo(t.Context(), []api.Want{{Recording: orders, End: 3, Synced: true}}, time.Minute)
			if damage := r.replica().log.Damage(); reached[0] != 3 || (len(damage) == 0) != (peers != nil) {
				t.Errorf("it holds up to %d, with the damage %v", reached[0], damage)
			}
		})
	}
}
