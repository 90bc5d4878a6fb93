package client

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

func TestReadersSpareTheLeader(t *testing.T) {
	member := func(id catalog.MemberID, address string) transport.Target {
		return transport.Target{Address: address, Identity: transport.Identity{Member: id}}
	}
	silent, leading := member("n1.a", "h:1"), member("n2.a", "h:2")
	follower, local := member("n3.a", "h:3"), member("n4.a", "unix:socket")
	all := []transport.Target{silent, leading, follower, local}
	sortForReading(all, []transport.Target{leading, follower, local}, leading.Member)
	if want := []transport.Target{local, follower, leading, silent}; !slices.Equal(all, want) {
		t.Errorf("the order is %v, want %v", all, want)
	}
}

// The bubble's clock moves only while every goroutine waits, so a watcher that spins holds up the sleep.
func TestAClosedDirectoryStopsWatchingTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(nil, nil, false)
		watched, stop := d.untilReplaced(t.Context(), leader{term: 1, stay: d.stay}, 0)
		defer stop()
		d.close()
		time.Sleep(2 * silence)
		if _, err := d.askAll(t.Context(), 0); !errors.Is(err, errClientClosed) || watched.Err() != nil {
			t.Errorf("asking gives %v, and the watch %v", err, watched.Err())
		}
	})
}
