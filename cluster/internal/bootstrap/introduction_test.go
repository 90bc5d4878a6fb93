package bootstrap

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// seatAfterOneStart is as much of a seat as a dial needs.
func seatAfterOneStart(t *testing.T) *Seat {
	dir := t.TempDir()
	files, err := store.OpenStore(dir, store.StoreOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, files.Close()) })
	self := &peer.Self{Dialer: &transport.Dialer{}, Life: wait.NewLife(t.Context())}
	self.SetIdentity(transport.Identity{Member: "n1.1"})
	lineage, err := ledger.OpenLineage(vfs.OS(), ids.Source{}, dir, self.ID())
	must(t, err)
	must(t, lineage.CountStart())
	return &Seat{Self: self, Store: files, lineage: lineage}
}

func TestARefusalProvesNothingIfTheMissedStartWasCountedDuringTheDial(t *testing.T) {
	for countedMeanwhile, want := range map[bool]ledger.Standing{false: ledger.Suspect, true: ledger.Trusted} {
		seat := seatAfterOneStart(t)
		callee := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if countedMeanwhile {
				if err := seat.lineage.CountStart(); err != nil {
					t.Error(err)
				}
			}
			transport.WriteError(w, fault.New(fault.Lost, "gone back in time").At(2))
		}))
		_, err := seat.DialRaft(t.Context(), raftstate.Server{Address: callee.Listener.Addr().String()})
		callee.Close()

		standing, stopped := seat.lineage.Standing(), seat.Self.Life.Ended()
		if !errors.Is(err, fault.Lost) || standing != want || stopped == countedMeanwhile {
			t.Errorf("counted meanwhile %t: standing %v, stopped %t, after %v", countedMeanwhile, standing, stopped, err)
		}
	}
}
